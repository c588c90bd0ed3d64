"""How soon the terminal is ready, and how rendering grows with a reply's length. Needs a POSIX pseudo-terminal."""

import os
import pty
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from client import OCTOMIND

from octomind_acp.tui.markdown_stream import MarkdownStream

ROUNDS = 11
TOKENS = (5_000, 10_000, 20_000, 40_000)
TOKEN, TOKENS_A_FRAME = 4, 50  # characters; and the open block is drawn again after so many tokens
SHAPES = {
    "mixed": ("", "## Step\n\nSome **bold** words and `code`.\n\n- one\n- two\n\n```py\nx = f(1)\n```\n\n"),
    "one fence": ("```python\n", "total = compute(first, second) + 1  # why\n"),
    "one list": ("", "- an item with `code` and a few words\n"),
    "one table": ("| a | b |\n|---|---|\n", "| some words | more words |\n"),
    "one paragraph": ("", "the words go on and *on* without an end "),
}


def start(data: Path) -> tuple[float, float]:
    """Milliseconds until the prompt takes keys, and until the session is open."""
    ours, theirs = pty.openpty()
    env = os.environ | {"OCTOMIND_DATA_DIR": str(data), "TERM": "xterm-256color"}
    began, shown, times = time.perf_counter(), b"", []
    with subprocess.Popen([OCTOMIND], stdin=theirs, stdout=theirs, stderr=theirs, env=env, cwd=data) as process:
        os.close(theirs)
        for mark in ("▌", "Tip:"):
            while mark.encode() not in shown:
                shown += os.read(ours, 65536)
            times.append((time.perf_counter() - began) * 1000)
        process.terminate()
    os.close(ours)
    return times[0], times[1]


def timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - began) * 1000


def render(text: str) -> None:
    prose = MarkdownStream()
    for count, place in enumerate(range(0, len(text), TOKEN)):
        prose.feed(text[place : place + TOKEN], 99)
        if count % TOKENS_A_FRAME == 0:
            prose.tail(99)
    prose.close(99)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        (config := Path(name, "config")).mkdir()
        (config / "config.toml").write_text("[model]\nname = 'replay:none.toml'\n")
        prompt, session = map(statistics.median, zip(*(start(Path(name)) for _ in range(ROUNDS)), strict=True))
    print(f"The prompt takes keys after {prompt:.0f} ms, and the session is open after {session:.0f} ms")
    for option in ("--help", "--version"):
        times = [timed(subprocess.check_output, [OCTOMIND, option]) for _ in range(ROUNDS)]
        print(f"{option}: {statistics.median(times):.0f} ms")
    print(f"Milliseconds to render {', '.join(f'{tokens:,}' for tokens in TOKENS)} tokens:")
    for shape, (head, unit) in SHAPES.items():
        render(head + unit)
        times = [timed(render, head + unit * (tokens * TOKEN // len(unit))) for tokens in TOKENS]
        print(f"  {shape:14}" + "".join(f"{each:8.0f}" for each in times))


if __name__ == "__main__":
    main()
