"""Searches one folder by words and by meaning, and keeps its index up with the disk."""

import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.from_thread
from anyio.to_thread import run_sync

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import ToolError
from octomind_acp.features.search.chunks import Chunk, read_chunks
from octomind_acp.features.search.scan import Scan, Scanner
from octomind_acp.features.search.store import ChunkId, WordStore
from octomind_acp.features.search.vectors import MAX_CHUNKS, VectorIndex
from octomind_acp.host.grep import Grep
from octomind_acp.host.tree import Tree
from octomind_acp.semantic.ranking import fuse
from octomind_acp.semantic.words import terms

_ANSWER_SECONDS = 1.7
_SCAN_SECONDS = 0.7
_SLICE_SECONDS = 0.15  # of indexing in one go, and so the longest that a search or an exit waits for it
_FEW_FILES = 200  # so few are indexed in less time than it takes to sort them by relevance
_CANDIDATES = 300
_MAX_TERMS = 32
_MAX_WORDS = 5
_GREP_SECONDS = 0.6

T = TypeVar("T")


class Index:
    """The index of one folder. Indexing goes on in the background after a search, until it has caught up."""

    def __init__(self, ctx: FeatureContext, root: Path, scanner: Scanner) -> None:
        self.scan = Scan({}, False)
        self.pending: list[str] = []  # the most urgent last
        self._ctx, self._root, self._scanner = ctx, root, scanner
        self._store = WordStore(ctx.config.data_dir / "cache" / "search", root)
        self._vectors = VectorIndex(ctx.embedder, self._read)
        self._lock = anyio.Lock()  # for the scanner, the store and `pending`
        self._background = anyio.CancelScope()
        self._closed = False

    async def search(
        self,
        queries: Sequence[str],
        prefix: str,
        shows: Callable[[str], bool],
        limit: int,
        refused: Callable[[Collection[str]], Awaitable[set[str]]] | None = None,
    ) -> list[Chunk]:
        """Return the best chunks, as they are on disk now, of the files under `prefix` that `shows` accepts.

        `refused` picks out more files to leave out. It is slow, so it is given only those that would be returned.
        """
        self._background.cancel()
        deadline = time.monotonic() + _ANSWER_SECONDS
        async with self._lock:
            resets = self._store.resets
            rankings = await self._by_words(queries, prefix, deadline)
            if self._store.resets != resets:
                rankings = await self._by_words(queries, prefix, deadline)
        rankings += [await self.by_meaning(query, prefix) for query in queries]
        self._background.cancel()  # a search that ran beside this one may have started more
        self._background = scope = anyio.CancelScope()
        self._ctx.start(lambda: self._catch_up(scope, prefix))
        hidden: set[str] = set()
        while True:
            chunks = await run_sync(self.chunks, rankings, lambda name: name not in hidden and shows(name), limit)
            if not refused or not (more := await refused({chunk.file for chunk in chunks})):
                return chunks
            hidden.update(more)

    async def by_meaning(self, query: str, prefix: str) -> list[ChunkId]:
        return await self._vectors.best(query, prefix, _CANDIDATES)

    def chunks(self, rankings: Iterable[list[ChunkId]], shows: Callable[[str], bool], limit: int) -> list[Chunk]:
        """Fuse the rankings, and read the best chunks of the files that are unchanged. This blocks."""
        signatures, read, shown = self.scan.signatures, cache(self._read), cache(shows)
        current = (
            [s.key for s in ranking if signatures.get(s.file) == s.signature and shown(s.file)] for ranking in rankings
        )
        found: list[Chunk] = []
        # With longer lists, a chunk that is middling in both pushes out the best of either.
        for match in fuse(*(keys[:limit] for keys in current)):
            file, signature, number = ChunkId.of(match.key)
            found += read(file, signature)[number : number + 1]
            if len(found) == limit:
                break
        return found

    async def aclose(self) -> None:
        self._closed = True
        self._background.cancel()
        self._vectors.close()
        with anyio.CancelScope(shield=True):
            await self._locked(self._store.close)

    async def _by_words(self, queries: Sequence[str], prefix: str, deadline: float) -> list[list[ChunkId]]:
        stems = [list(dict.fromkeys(terms(query)))[:_MAX_TERMS] for query in queries]
        await run_sync(self._rescan)
        likely: Mapping[str, float] = {}
        if len(self.pending) > _FEW_FILES:
            likely = await _likelihoods(set().union(*stems), self.pending, self._scanner.tree, self._ctx.env)

        def answer() -> list[list[ChunkId]]:
            self.pending.sort(key=lambda name: (name.startswith(prefix), likely.get(name, 0)))
            while self._index_some() and time.monotonic() < deadline:
                anyio.from_thread.check_cancelled()
            return [self._store.best(each, prefix, _CANDIDATES) for each in stems]

        return await run_sync(answer)

    async def _catch_up(self, scope: anyio.CancelScope, prefix: str) -> None:
        with scope:
            if self._closed:
                return
            while not self.scan.finished:
                await self._locked(self._rescan)
            while self.pending:
                await self._locked(self._index_some)
            for part in ("", prefix):
                if await self._locked(self._store.chunks_under, part) <= MAX_CHUNKS:
                    signatures = {
                        name: signature for name, signature in self.scan.signatures.items() if name.startswith(part)
                    }
                    await self._vectors.embed(signatures, part)
                    return

    async def _locked(self, work: Callable[..., T], *arguments: str) -> T:
        async with self._lock:
            return await run_sync(work, *arguments)

    def _rescan(self) -> None:
        scan, known = self._scanner.scan(_SCAN_SECONDS), self._store.signatures()
        if scan.finished and (gone := known.keys() - scan.signatures.keys()):
            self._store.drop(gone)
        self.scan = scan
        self.pending = [name for name, signature in reversed(scan.signatures.items()) if known.get(name) != signature]

    def _index_some(self) -> bool:
        """Index pending files for one slice of time, and say whether more are pending."""
        deadline, files = time.monotonic() + _SLICE_SECONDS, []
        while self.pending and time.monotonic() < deadline:
            name = self.pending.pop()
            signature = self.scan.signatures[name]
            if not self._store.has(name, signature):  # another session may have got there first
                files.append((name, signature, [_sorted_terms(chunk) for chunk in self._read(name, signature)]))
        if files:
            self._store.put(files)
        return bool(self.pending)

    def _read(self, name: str, signature: str) -> list[Chunk]:
        return read_chunks(self._root, name, signature, self._ctx.redact)


def _sorted_terms(chunk: Chunk) -> str:
    return " ".join(sorted(terms(chunk.text)))


async def _likelihoods(
    stems: Collection[str], names: Sequence[str], tree: Tree, env: Mapping[str, str]
) -> dict[str, float]:
    """Score files by the query's words in their paths and text, so that a large tree's likeliest are indexed first."""
    # The stem of "query" is "queri".
    words = [stem.removesuffix("i") for stem in sorted(stems, key=len, reverse=True)[:_MAX_WORDS] if len(stem) > 2]
    groups: list[list[str]] = []
    with anyio.move_on_after(_GREP_SECONDS):
        for word in words:  # one by one, since each takes every core
            with suppress(ToolError, OSError):  # paths alone still give an order
                groups.append(await Grep(f"(?i){word}", True, env).files(tree))

    def weigh() -> dict[str, float]:
        scores: defaultdict[str, float] = defaultdict(float)
        for found in groups + [[name for name in names if word in name.lower()] for word in words]:
            for name in found:
                scores[name] += math.log(1 + len(names) / len(found))
        return scores

    return await run_sync(weigh)
