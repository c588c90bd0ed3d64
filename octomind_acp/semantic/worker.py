"""Answers the requests that the embedding process receives."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octomind_acp.semantic.encoder import Encoder
from octomind_acp.semantic.vector_cache import VectorCache
from octomind_acp.semantic.vectors import Rows, VectorStore, centroid, row_type, to_rows

_BATCH_SECONDS = 0.05  # after which another collection may have its turn
_RUN_CHARACTERS = 256  # with padding, that the model takes in one run
_CACHED_QUERIES = 16


class Worker:
    """Answers queries at once, while a thread of low priority embeds the collections."""

    def __init__(self, encoder: Encoder, revision: str, cache: Path, answer: Callable[[int, object], None]) -> None:
        self._encoder, self._answer = encoder, answer
        self._row = row_type(encoder.width)
        self._cache, self._vectors = VectorCache(cache, revision), VectorStore()
        self._changes = SimpleQueue[tuple[int, str, list[Any]]]()
        self._queries: dict[tuple[int, ...], NDArray[np.float32]] = {}

    def serve(self, requests: Iterable[bytes]) -> None:
        """Answer requests until the parent closes the pipe."""
        threading.Thread(target=self._apply_changes, daemon=True).start()
        self._answer(0, None)
        for line in requests:
            number, method, *arguments = json.loads(line)
            if method == "ask":
                collection, pool, query, *choice = arguments
                best = 3 if pool == "top3" else 1
                self._answer(number, self._vectors.cosines(collection, self._query(query), best, *choice))
            else:
                self._changes.put((number, method, arguments))

    def _query(self, text: str) -> NDArray[np.float32]:
        """Return a query's vector. It is cached by tokens, since one message is asked about in several spellings."""
        if (tokens := self._encoder.tokens(text)) not in self._queries:
            if len(self._queries) == _CACHED_QUERIES:
                del self._queries[next(iter(self._queries))]
            self._queries[tokens] = self._encoder.encode([text])[0]
        return self._queries[tokens]

    def _apply_changes(self) -> None:
        if sys.platform == "linux":  # elsewhere a priority is the whole process's, and queries would have it too
            with suppress(OSError):
                os.nice(10)
        try:
            while True:
                number, method, arguments = self._changes.get()
                if method == "put":
                    self._answer(number, self._put(*arguments))
                else:
                    self._vectors.drop(*arguments)
                    self._answer(number, None)
        finally:
            os._exit(1)  # the parent would otherwise wait for ever

    def _put(self, collection: int, pool: str, entries: list[tuple[int, list[str]]]) -> int:
        """Embed entries for a short time, and return how many were done."""
        deadline, done, fresh = time.monotonic() + _BATCH_SECONDS, list[Rows](), dict[str, bytes]()
        for slot, texts in entries:
            rows = self._rows(texts, fresh)
            done.append(centroid(rows) if pool == "centroid" else rows)
            done[-1]["slot"] = slot
            if time.monotonic() > deadline:
                break
        if fresh:
            self._cache.add(fresh)
        self._vectors.add(collection, np.concatenate(done))
        return len(done)

    def _rows(self, texts: list[str], fresh: dict[str, bytes]) -> Rows:
        known = {text: fresh.get(text) or self._cache.get(text) for text in texts}
        missing = sorted((text for text, row in known.items() if not row), key=len, reverse=True)
        while missing:
            size = max(1, _RUN_CHARACTERS // (len(missing[0]) + 8))
            batch, missing = missing[:size], missing[size:]
            fresh.update(zip(batch, (row.tobytes() for row in to_rows(self._encoder.encode(batch))), strict=True))
        return np.frombuffer(bytearray().join(known[text] or fresh[text] for text in texts), self._row)
