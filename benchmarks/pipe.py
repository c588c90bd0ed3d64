"""From start to exit of `octomind` on a piped prompt, with a scripted model that answers at once."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LINE = b"+    total = sum(item.price * item.count for item in order.items)\n"
PROMPTS = {"small prompt": b"What does this project do?", "1 MB": b"Review:\n" + LINE * (1_000_000 // len(LINE))}


def measure(folder: Path, prompt: bytes) -> float:
    env = os.environ | {"OCTOMIND_DATA_DIR": str(folder / "data"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "octomind_acp", "--model", f"replay:{folder / 'script.toml'}"]
    began = time.perf_counter()
    done = subprocess.run(command, input=prompt, cwd=folder / "project", env=env, capture_output=True)
    if (done.returncode, done.stdout) != (0, b"Done.\n"):
        raise SystemExit(done.stderr.decode())
    return (time.perf_counter() - began) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("project").mkdir()
        (folder / "script.toml").write_text("version = 1\n[[reply]]\ntext = 'Done.'\n")
        for label, prompt in PROMPTS.items():
            times = [measure(folder, prompt) for _ in range(rounds)]
            print(f"{label}: median {statistics.median(times):.0f} ms, best {min(times):.0f} ms")


if __name__ == "__main__":
    main()
