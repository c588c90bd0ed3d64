"""Keeps the chunks of a bounded set of files on the embedder's shelf."""

from collections.abc import Callable, Mapping

import anyio.to_thread

from octomind_acp.features.search.chunks import Chunk
from octomind_acp.features.search.store import Spot
from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.ranking import ranked

MOST_CHUNKS = 5000
_WAIT = 0.5
_ENOUGH = 0.9


class Meanings:
    def __init__(self, embedder: Embedder, read: Callable[[str, str], list[Chunk]]) -> None:
        self._shelf, self._read = embedder.shelf("best"), read
        self._keys: dict[tuple[str, str], list[str]] = {}  # by name and stamp
        self._start: str | None = None  # what the names on the shelf start with

    async def hold(self, stamps: Mapping[str, str], start: str) -> None:
        """Have exactly these files embedded. Waits for that."""
        if start != self._start:
            self._start = None
        for gone in self._keys.keys() - stamps.items():
            for key in self._keys.pop(gone):
                self._shelf.drop(key)
        for name, stamp in stamps.items():
            if (name, stamp) not in self._keys:
                chunks = await anyio.to_thread.run_sync(self._read, name, stamp)
                keys = self._keys[name, stamp] = [Spot(name, stamp, number).key for number in range(len(chunks))]
                for key, chunk in zip(keys, chunks, strict=True):
                    self._shelf.put(key, [" ".join(chunk.text.split())], compress=True)
        self._start = start
        if any(self._keys.values()):
            await self._shelf.filled()

    async def best(self, query: str, start: str, limit: int) -> list[Spot]:
        """Nothing until nearly all is embedded, since fusion would favour whatever was embedded first."""
        done, total = self._shelf.progress
        if done < _ENOUGH * total or self._start is None or not start.startswith(self._start):
            return []
        among = [key for (name, _), keys in self._keys.items() if name.startswith(start) for key in keys]
        cosines = await self._shelf.cosines(query, _WAIT, among if start else None, limit, partial=True)
        return [Spot.of(match.key) for match in ranked(cosines or {})]

    def close(self) -> None:
        self._shelf.close()
