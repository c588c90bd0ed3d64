"""How well and how fast `semantic_search` finds code.

code_search.py recall FOLDER DATA   FOLDER is the package that the question file names; DATA has or gets the model
code_search.py speed FOLDER         copies the Python files under FOLDER until there are 10,000
"""

import ast
import itertools
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import anyio

from octomind_acp.config.settings import Settings
from octomind_acp.core.redaction import Redactor
from octomind_acp.features.search.chunks import Chunk
from octomind_acp.features.search.index import Index
from octomind_acp.features.search.scan import Scanner
from octomind_acp.host.workspace import Workspace
from octomind_acp.semantic.embedder import Embedder, EmbedderConfig, Embedders

QUESTIONS = json.loads(Path(__file__).with_name("code_search_questions.json").read_text())["questions"]
FILES = 10_000


class Bench:
    """An index whose background work runs only when `catch_up` is awaited."""

    def __init__(self, root: Path, cache: Path, embedder: Embedder) -> None:
        workspace, self._work = Workspace(cwd=root, seen=None, link=None), []
        ctx = SimpleNamespace(env=dict(os.environ), embedder=embedder, redact=Redactor(()), start=self._work.append)
        ctx.config = SimpleNamespace(data_dir=cache)
        self.index = Index(ctx, root, Scanner(workspace, root))

    async def search(self, query: str) -> list[Chunk]:
        return await self.index.search([query], "", bool, 5)

    async def by_meaning(self, query: str) -> list[Chunk]:
        return self.index.chunks([await self.index.by_meaning(query, "")], bool, 5)

    async def timed(self, query: str) -> float:
        began = time.perf_counter()
        await self.search(query)
        return (time.perf_counter() - began) * 1000

    async def catch_up(self) -> None:
        await self._work[-1]()


def answers(root: Path, question: dict, chunk: Chunk) -> bool:
    """Whether the chunk overlaps a definition that the question names."""
    return chunk.file == question["file"] and any(
        getattr(node, "name", "") in question["symbols"]
        and node.lineno <= chunk.last
        and chunk.first <= node.end_lineno
        for node in ast.walk(ast.parse((root / chunk.file).read_bytes()))
    )


async def report(label: str, root: Path, search) -> None:
    hits = [[answers(root, each, chunk) for chunk in await search(each["question"])] for each in QUESTIONS]
    five, one = sum(map(any, hits)), sum(any(each[:1]) for each in hits)
    print(f"{label:8} recall@5 {five}/{len(hits)} ({five / len(hits):.0%}), first {one}/{len(hits)}")


async def recall(root: Path, scratch: Path, embedder: Embedder) -> None:
    bench = Bench(root, scratch, embedder)
    await report("words", root, bench.search)
    await bench.catch_up()
    if not embedder.ready:
        sys.exit(f"No model: {embedder.state}")
    await report("vectors", root, bench.by_meaning)
    await report("hybrid", root, bench.search)


async def speed(source: Path, scratch: Path, embedder: Embedder) -> None:
    root = scratch / "tree"
    for number, file in zip(range(FILES), itertools.cycle(sorted(source.rglob("*.py")))):
        (folder := root / f"part{number // 200}" / f"unit{number // 10}").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, last := folder / f"{number}{file.name}")
    (root / ".gitignore").write_text("".join(f"*.out{number}\n" for number in range(50)))
    bench = Bench(root, scratch / "cache", embedder)
    print(f"{sum(file.stat().st_size for file in root.rglob('*.py')) / 2**20:.0f} MiB in {FILES:,} files")
    print(f"first search {await bench.timed(QUESTIONS[0]['question']):.0f} ms")
    began = time.perf_counter()
    await bench.catch_up()
    size = sum(file.stat().st_size for file in (scratch / "cache").rglob("*.sqlite"))
    print(f"indexed after {time.perf_counter() - began:.0f} s more, in {size / 2**20:.0f} MiB")
    cpu, times = time.process_time(), [await bench.timed(each["question"]) for each in QUESTIONS]
    cpu = (time.process_time() - cpu) / len(times) * 1000
    print(f"search: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms, mean CPU {cpu:.0f} ms")
    last.write_text("edited = True\n")
    print(f"after an edit {await bench.timed('edited'):.0f} ms")
    print(f"in a new session {await Bench(root, scratch / 'cache', embedder).timed('edited'):.0f} ms")


async def main(what: str, folder: str, data: str = "") -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        async with anyio.create_task_group() as group:
            source = EmbedderConfig(Settings().matcher.model, Path(data or scratch), dict(os.environ))
            embedder = Embedders(group.start_soon).get(source, print)
            await {"recall": recall, "speed": speed}[what](Path(folder).resolve(), scratch, embedder)
            group.cancel_scope.cancel()


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
