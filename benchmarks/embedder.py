"""The embedding child's start, memory and query times: `python benchmarks/embedder.py [ENTRIES]`."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import anyio
import psutil

from octomind_acp.semantic.embedder import EmbedderConfig, Embedders, VectorCollection


def passages(count: int) -> list[str]:
    code = "".join(path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].glob("octomind_acp/*/*.py")))
    return [code[start : start + 1200] for start in range(0, count * 1200, 1200)]


def peak_megabytes() -> float:
    (child,) = psutil.Process().children()
    if sys.platform != "linux":
        return child.memory_info().rss / 1e6
    return int(Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


async def queries(label: str, collection: VectorCollection, limit: int = 0) -> None:
    times = []
    for number in range(30):
        began = time.perf_counter()
        assert await collection.cosines(f"why does test {number} of {label} fail on my branch", 5, limit=limit)
        times.append((time.perf_counter() - began) * 1000)
        await anyio.sleep(0.01)
    print(f"query, {label}: median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms")


async def fill(label: str, collection: VectorCollection) -> None:
    began = time.perf_counter()
    assert await collection.filled(), "There is no model."
    print(f"{label}: {time.perf_counter() - began:.2f} s, child's peak {peak_megabytes():.0f} MB")


async def main(entries: int, data: Path) -> None:
    async with anyio.create_task_group() as tasks:
        embedder = Embedders(tasks.start_soon).get(EmbedderConfig("", data, dict(os.environ)), print)
        small, again, large = embedder.collection("top3"), embedder.collection("top3"), embedder.collection("best")
        await fill("start", small)
        for label, collection in (("300 phrases", small), ("the same from the cache", again)):
            for number in range(60):
                collection.put(str(number), [f"do task {number} in way {way}" for way in range(5)])
            await fill(label, collection)
        await queries("small collection", small)
        texts = passages(150)  # repeated, since the model would take most of an hour over 60,000
        for number in range(entries):
            large.put(str(number), [texts[number % 100]])
        await queries("small collection while indexing", small)
        await fill(f"{entries} passages", large)
        await queries("large collection", large, 50)
        for text in texts[100:]:
            large.put(text, [text])
        await fill("50 new passages", large)
        print(f"child's peak {peak_megabytes():.0f} MB, parent {psutil.Process().memory_info().rss / 1e6:.0f} MB")
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, int(sys.argv[1]) if sys.argv[1:] else 60_000, Path(folder))
