"""Searches the chunks of a bounded set of files by meaning."""

from collections.abc import Callable, Mapping

import anyio.to_thread

from octomind_acp.features.search.chunks import Chunk
from octomind_acp.features.search.store import ChunkId
from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.ranking import ranked

MAX_CHUNKS = 5000
_WAIT = 0.5  # seconds for a query's vector
_MIN_EMBEDDED = 0.9  # the share of the chunks that must have a vector


class VectorIndex:
    """Keeps a collection of the embedder in step with the chunks of some files."""

    def __init__(self, embedder: Embedder, read: Callable[[str, str], list[Chunk]]) -> None:
        self._collection, self._read = embedder.collection("best"), read
        self._keys: dict[tuple[str, str], list[str]] = {}  # by name and signature
        self._prefix: str | None = None  # what the names of the embedded files start with

    async def embed(self, signatures: Mapping[str, str], prefix: str) -> None:
        """Make the collection hold exactly these files, and wait until they are embedded."""
        if prefix != self._prefix:
            self._prefix = None
        for gone in self._keys.keys() - signatures.items():
            for key in self._keys.pop(gone):
                self._collection.drop(key)
        for name, signature in signatures.items():
            if (name, signature) not in self._keys:
                chunks = await anyio.to_thread.run_sync(self._read, name, signature)
                keys = self._keys[name, signature] = [
                    ChunkId(name, signature, number).key for number in range(len(chunks))
                ]
                for key, chunk in zip(keys, chunks, strict=True):
                    self._collection.put(key, [" ".join(chunk.text.split())], compress=True)
        self._prefix = prefix
        if any(self._keys.values()):
            await self._collection.filled()

    async def best(self, query: str, prefix: str, limit: int) -> list[ChunkId]:
        """Return the nearest chunks, but none until nearly all are embedded, or the first ones would be favoured."""
        done, total = self._collection.progress
        if done < _MIN_EMBEDDED * total or self._prefix is None or not prefix.startswith(self._prefix):
            return []
        among = [key for (name, _), keys in self._keys.items() if name.startswith(prefix) for key in keys]
        cosines = await self._collection.cosines(query, _WAIT, among if prefix else None, limit, partial=True)
        return [ChunkId.of(match.key) for match in ranked(cosines or {})]

    def close(self) -> None:
        self._collection.close()
