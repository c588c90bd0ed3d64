"""Caches vectors on disk by model revision and text, for the embedding process. An error only costs a cache miss."""

import hashlib
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_MOST = 250_000  # vectors, about 120 MB; the oldest go first
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class VectorCache:
    def __init__(self, folder: Path, revision: str) -> None:
        self._path, self._revision = folder / "vectors-v1.sqlite", revision
        self._database: sqlite3.Connection | None = None

    def get(self, text: str) -> bytes | None:
        key = self._key(text)
        with self._tolerant():
            found = self._open().execute("SELECT vector, crc FROM vectors WHERE key = ?", (key,)).fetchone()
            if found and isinstance(found[0], bytes) and zlib.crc32(key + found[0]) == found[1]:
                return found[0]
        return None

    def add(self, vectors: Mapping[str, bytes]) -> None:
        keyed = {self._key(text): vector for text, vector in vectors.items()}
        rows = [(key, vector, zlib.crc32(key + vector)) for key, vector in keyed.items()]
        with self._tolerant(), self._open() as database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
            database.execute("DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", (_MOST,))

    def _key(self, text: str) -> bytes:
        return hashlib.sha256(f"{self._revision}\0{text}".encode(errors="replace")).digest()[:16]

    def _open(self) -> sqlite3.Connection:
        if not self._database:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(0o600)
            # Kept at once, so that a damaged file is closed before it is deleted, which Windows requires.
            self._database = sqlite3.connect(self._path, timeout=0.5)
            self._database.executescript(
                "PRAGMA synchronous = OFF; PRAGMA cache_size = -500;"
                "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, crc INTEGER)"
            )
        return self._database

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if self._database:
                self._database.close()  # another agent may have replaced the file
                self._database = None
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                with suppress(OSError):
                    self._path.unlink()
