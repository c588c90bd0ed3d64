"""What a command pays for its diffs and undo in a large repository, as a multiple of `git status`."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from client import Agent

COMMANDS = {"no change": "true", "one clean file changed": "echo more >> tracked0/{round}.txt"}


def fill(folder: Path, name: str, count: int) -> None:
    for number in range(count):
        path = folder / f"{name}{number // 100}" / f"{number % 100}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{name} {number % 100}\n")


def git(folder: Path, *args: str) -> float:
    began = time.perf_counter()
    identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *identity, *args], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - began) * 1000


def measure(scratch: Path, repository: Path, command: str, rounds: int) -> str:
    """The same turns in an empty folder outside git give the cost of all else."""
    data = Path(tempfile.mkdtemp(dir=scratch))
    reply = "[[reply]]\n[[reply.call]]\nname = 'shell'\narguments.command = '{}'\n[[reply]]\ntext = 'Done.'\n"
    script = data / "script.toml"
    script.write_text("version = 1\n" + "".join(reply.format(command.format(round=n)) for n in range(rounds)))
    (data / "config").mkdir()
    (data / "config" / "config.toml").write_text(f"[model]\nname = 'replay:{script}'\n[supervisor]\nenabled = false\n")
    with Agent(data) as agent:
        plain, inside = agent.new_session(scratch / "plain"), agent.new_session(repository)
        rows = [
            (agent.prompt(plain, "Go"), agent.prompt(inside, "Go"), git(repository, "status")) for _ in range(rounds)
        ]
    rest, turn, status = map(statistics.median, zip(*rows[1:], strict=True))
    cost = turn - rest
    return f"{cost:.0f} ms, {cost / status:.1f}x status ({status:.0f} ms); first command {rows[0][1] - rest:.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--untracked", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, repository = Path(name), Path(name, "repository")
        (scratch / "plain" / "tracked0").mkdir(parents=True)
        fill(repository, "tracked", options.files)
        time.sleep(1)  # git reads every file that is as new as its index
        for args in (("init", "-q"), ("add", "."), ("commit", "-qm", "Start")):
            git(repository, *args)
        for state in ("clean", f"{options.untracked} untracked files and one of 200 MiB"):
            if state != "clean":
                git(repository, "checkout", "-q", "tracked0")
                fill(repository, "untracked", options.untracked)
                (repository / "big.bin").write_bytes(bytes(200 * 2**20))
            for title, command in COMMANDS.items():
                print(f"{state}, {title}: {measure(scratch, repository, command, options.rounds)}", flush=True)


if __name__ == "__main__":
    main()
