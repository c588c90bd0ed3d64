"""What the supervisor costs when it has nothing to say: detectors for each round, and tag stripping for a stream."""

import json
import statistics
import time

from octomind_acp.core.messages import ToolCall, ToolMessage
from octomind_acp.core.tags import TagStripper
from octomind_acp.features.supervisor.detectors import LoopDetector, steering_note
from octomind_acp.features.supervisor.feature import REPORT

STEPS, RESULT, DELTAS = 1000, 80_000, 5000


def detectors(calls: int, repeating: bool) -> None:
    rounds, times = LoopDetector(), []
    for step in range(STEPS):
        mark = 0 if repeating else step
        results = [
            ToolMessage(ToolCall("id", "view", json.dumps({"path": f"{mark}/{n}"})), f"{'x' * RESULT}{mark}")
            for n in range(calls)
        ]
        began = time.perf_counter()
        steering_note(rounds.add(results), 3, 5)
        times.append((time.perf_counter() - began) * 1000)
    early, late = statistics.median(times[5:25]), statistics.median(times[-20:])
    kind = "repeated" if repeating else "new"
    print(f"{calls} {kind} results of {RESULT:,} characters: {early:.3f} ms at step 10, {late:.3f} ms at {STEPS:,}")


def stream(name: str, words: list[str]) -> None:
    pieces, times = [*words * (DELTAS // len(words)), "<sup>done", " · ok</sup>"], []
    for _ in range(21):
        stripper, began = TagStripper(REPORT), time.perf_counter()
        for piece in pieces:
            stripper.feed(piece)
        times.append((time.perf_counter() - began) * 1000)
    print(f"{DELTAS:,} deltas of {name}: {statistics.median(times):.2f} ms")


def main() -> None:
    for calls in (1, 8):
        for repeating in (False, True):
            detectors(calls, repeating)
    stream("prose", ["some ", "plain ", "words", ".\n"])
    stream("HTML", ["<", "div>", "words", "</div>\n"])


if __name__ == "__main__":
    main()
