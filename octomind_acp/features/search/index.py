"""Searches one folder by words and by meaning, and keeps its index up with the disk."""

import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio
import anyio.from_thread
import anyio.to_thread

from octomind_acp.core.redaction import Redactor
from octomind_acp.features.search.chunks import Chunk, read_chunks
from octomind_acp.features.search.likely import likelihoods
from octomind_acp.features.search.meanings import MOST_CHUNKS, Meanings
from octomind_acp.features.search.scan import Scan, Scanner
from octomind_acp.features.search.store import Spot, Store
from octomind_acp.host.workspace import Workspace
from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.ranking import fuse
from octomind_acp.semantic.words import terms

_ANSWER_SECONDS = 1.7
_SCAN_SECONDS = 0.7
_SLICE_SECONDS = 0.15  # of indexing in one go, and so the longest that a search or an exit waits for it
_FEW_FILES = 200  # are indexed sooner than put in order
_CANDIDATES = 300
_MOST_TERMS = 32

T = TypeVar("T")


class Supplies(NamedTuple):
    workspace: Workspace
    env: Mapping[str, str]
    cache: Path
    embedder: Embedder
    redact: Redactor
    start: Callable[[Callable[[], Awaitable[None]]], None]


class Index:
    """Work in the background starts after a search, and ends when it has caught up."""

    def __init__(self, supplies: Supplies, root: Path, scanner: Scanner) -> None:
        self.root = root
        self.scan = Scan({}, False)
        self.pending: list[str] = []  # the most urgent last
        self._supplies, self._scanner = supplies, scanner
        self._store = Store(supplies.cache, root)
        self._meanings = Meanings(supplies.embedder, self._read)
        self._lock = anyio.Lock()  # for the scanner, the store and `pending`
        self._background = anyio.CancelScope()
        self._closed = False

    async def search(
        self,
        queries: Sequence[str],
        start: str,
        shows: Callable[[str], bool],
        most: int,
        refused: Callable[[Collection[str]], Awaitable[set[str]]] | None = None,
    ) -> list[Chunk]:
        """The best chunks, as they are on disk now, of the files whose names have that start and that it `shows`.

        `refused` picks out more files to leave out. It is slow, so it is given only those that would be returned.
        """
        self._background.cancel()
        deadline = time.monotonic() + _ANSWER_SECONDS
        async with self._lock:
            losses = self._store.losses
            orders = await self._by_words(queries, start, deadline)
            if self._store.losses != losses:
                orders = await self._by_words(queries, start, deadline)
        orders += [await self.by_meaning(query, start) for query in queries]
        self._background.cancel()  # that of a search which ran beside this one
        self._background = scope = anyio.CancelScope()
        self._supplies.start(lambda: self._go_on(scope, start))
        hidden: set[str] = set()
        while True:
            chunks = await anyio.to_thread.run_sync(self.chunks, orders, lambda n: n not in hidden and shows(n), most)
            if not refused or not (more := await refused({chunk.file for chunk in chunks})):
                return chunks
            hidden.update(more)

    async def by_meaning(self, query: str, start: str) -> list[Spot]:
        return await self._meanings.best(query, start, _CANDIDATES)

    def chunks(self, orders: Iterable[list[Spot]], shows: Callable[[str], bool], most: int) -> list[Chunk]:
        stamps, read, shown = self.scan.stamps, cache(self._read), cache(shows)
        current = ([s.key for s in order if stamps.get(s.file) == s.stamp and shown(s.file)] for order in orders)
        found: list[Chunk] = []
        # With longer lists, a chunk that is middling in both pushes out the best of either.
        for match in fuse(*(keys[:most] for keys in current)):
            file, stamp, number = Spot.of(match.key)
            found += read(file, stamp)[number : number + 1]
            if len(found) == most:
                break
        return found

    async def aclose(self) -> None:
        self._closed = True
        self._background.cancel()
        self._meanings.close()
        with anyio.CancelScope(shield=True):
            await self._locked(self._store.close)

    async def _by_words(self, queries: Sequence[str], start: str, deadline: float) -> list[list[Spot]]:
        stems = [list(dict.fromkeys(terms(query)))[:_MOST_TERMS] for query in queries]
        await anyio.to_thread.run_sync(self._look)
        likely: Mapping[str, float] = {}
        if len(self.pending) > _FEW_FILES:
            likely = await likelihoods(set().union(*stems), self.pending, self._scanner.tree, self._supplies.env)

        def answer() -> list[list[Spot]]:
            self.pending.sort(key=lambda name: (name.startswith(start), likely.get(name, 0)))
            while self._index_some() and time.monotonic() < deadline:
                anyio.from_thread.check_cancelled()
            return [self._store.best(each, start, _CANDIDATES) for each in stems]

        return await anyio.to_thread.run_sync(answer)

    async def _go_on(self, scope: anyio.CancelScope, start: str) -> None:
        with scope:
            if self._closed:
                return
            while not self.scan.finished:
                await self._locked(self._look)
            while self.pending:
                await self._locked(self._index_some)
            for part in ("", start):
                if await self._locked(self._store.chunks_under, part) <= MOST_CHUNKS:
                    stamps = {name: stamp for name, stamp in self.scan.stamps.items() if name.startswith(part)}
                    await self._meanings.hold(stamps, part)
                    return

    async def _locked(self, work: Callable[..., T], *arguments: str) -> T:
        async with self._lock:
            return await anyio.to_thread.run_sync(work, *arguments)

    def _look(self) -> None:
        scan, known = self._scanner.scan(_SCAN_SECONDS), self._store.stamps()
        if scan.finished and (gone := known.keys() - scan.stamps.keys()):
            self._store.drop(gone)
        self.scan = scan
        self.pending = [name for name, stamp in reversed(scan.stamps.items()) if known.get(name) != stamp]

    def _index_some(self) -> bool:
        """True while more is pending."""
        deadline, files = time.monotonic() + _SLICE_SECONDS, []
        while self.pending and time.monotonic() < deadline:
            name = self.pending.pop()
            stamp = self.scan.stamps[name]
            if not self._store.has(name, stamp):  # another session may have got there first
                files.append((name, stamp, [_sorted_terms(chunk) for chunk in self._read(name, stamp)]))
        if files:
            self._store.put(files)
        return bool(self.pending)

    def _read(self, name: str, stamp: str) -> list[Chunk]:
        return read_chunks(self.root, name, stamp, self._supplies.redact)


def _sorted_terms(chunk: Chunk) -> str:
    return " ".join(sorted(terms(chunk.text)))
