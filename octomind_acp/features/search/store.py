"""The word index of one folder, in SQLite's FTS5. It holds stems, sorted within each chunk, and no source text."""

import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from octomind_acp.core.errors import ToolError
from octomind_acp.host.files import read_bytes
from octomind_acp.host.text import digest

_VERSION = 2  # also stands for how files are cut into chunks, and chunks into terms
_REVISION = 1  # SQLite's user_version. In revision 0, every file was read as UTF-8.
_BITS = 16  # a row of `words` has the id of its file, then this many bits for the number of its chunk
_KEPT_SECONDS = 30 * 86_400
_SPARE_ROWS = 5000
_SCHEMA = """
PRAGMA synchronous = OFF;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, stamp TEXT, chunks INT);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(terms, content='', tokenize='ascii');
COMMIT;
"""
_BEST = f"""
SELECT name, stamp, words.rowid & {2**_BITS - 1} FROM words CROSS JOIN files ON id = words.rowid >> {_BITS}
WHERE words MATCH :query AND name >= :prefix AND name < :prefix || char(1114111) ORDER BY bm25(words) LIMIT :limit
"""

T = TypeVar("T")


class ChunkId(NamedTuple):
    """Identifies a chunk of one version of a file."""

    file: str
    signature: str
    number: int

    @property
    def key(self) -> str:
        return f"{self.number} {self.signature} {self.file}"

    @classmethod
    def of(cls, key: str) -> "ChunkId":
        number, signature, file = key.split(" ", 2)
        return cls(file, signature, int(number))


class WordStore:
    """The word index's database, for one thread at a time. Other processes may use the same file."""

    def __init__(self, folder: Path, root: Path) -> None:
        self._path: Path | None = folder / f"{digest(str(root))}-v{_VERSION}.sqlite"
        self._root = root
        self._db: sqlite3.Connection | None = None
        self.resets = 0  # how often it had to start afresh

    def signatures(self) -> dict[str, str]:
        return self._run(lambda db: dict(db.execute("SELECT name, stamp FROM files")))

    def has(self, name: str, signature: str) -> bool:
        query = "SELECT 1 FROM files WHERE name = ? AND stamp = ?"
        return bool(self._run(lambda db: db.execute(query, (name, signature)).fetchall()))

    def chunks_under(self, prefix: str) -> int:
        query = "SELECT total(chunks) FROM files WHERE substr(name, 1, ?) = ?"
        return int(self._run(lambda db: db.execute(query, (len(prefix), prefix)).fetchall())[0][0])

    def put(self, files: Sequence[tuple[str, str, list[str]]]) -> None:
        """Index files, each given as its name, its signature and the terms of each chunk."""

        def write(db: sqlite3.Connection) -> None:
            for name, signature, chunks in files:
                added = db.execute("REPLACE INTO files VALUES (NULL, ?, ?, ?)", (name, signature, len(chunks)))
                rows = enumerate(chunks, (added.lastrowid or 0) << _BITS)
                db.executemany("INSERT INTO words (rowid, terms) VALUES (?, ?)", rows)

        self._run(write)

    def drop(self, names: Collection[str]) -> None:
        self._run(lambda db: db.executemany("DELETE FROM files WHERE name = ?", ((name,) for name in names)))

    def best(self, terms: Iterable[str], prefix: str, limit: int) -> list[ChunkId]:
        """Return the best chunks by BM25, among the files whose names start with `prefix`."""
        if not (query := " OR ".join(f'"{term}"' for term in terms)):
            return []
        values = {"query": query, "prefix": prefix, "limit": limit}
        return self._run(lambda db: [ChunkId(*row) for row in db.execute(_BEST, values)])

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _run(self, work: Callable[[sqlite3.Connection], T], rebuilt: bool = False) -> T:
        """Run `work` in one transaction. A damaged file is replaced, and memory stands in for an unusable one."""
        try:
            with self._db or self._open() as db:
                return work(db)
        except (sqlite3.DatabaseError, OSError) as error:
            if self._path is None:
                raise
            self.close()
            self.resets += 1
            if rebuilt or isinstance(error, sqlite3.OperationalError | OSError):
                self._path = None
            else:
                with suppress(OSError):
                    self._path.unlink()
            return self._run(work, True)

    def _open(self) -> sqlite3.Connection:
        if self._path:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
            for other in self._path.parent.iterdir():
                with suppress(OSError):
                    if os.stat(other).st_mtime < time.time() - _KEPT_SECONDS:
                        other.unlink()
        self._db = db = sqlite3.connect(self._path or ":memory:", timeout=2, check_same_thread=False)
        db.executescript(_SCHEMA)
        self._migrate(db)
        # Without their text, rows cannot be deleted one by one. Those of old versions stay until they are the most.
        surplus = "SELECT (SELECT count(*) FROM words_docsize) - 2 * total(chunks) FROM files"
        if db.execute(surplus).fetchall()[0][0] > _SPARE_ROWS:
            db.executescript("BEGIN; DELETE FROM files; INSERT INTO words (words) VALUES ('delete-all'); COMMIT;")
        return db

    def _migrate(self, db: sqlite3.Connection) -> None:
        """Have the files that revision 0 misread indexed again, and keep the rest."""
        if db.execute("PRAGMA user_version").fetchall()[0][0] < _REVISION:
            names = db.execute("SELECT name FROM files").fetchall()
            misread = [row for row in names if not _is_utf8(self._root / row[0])]
            db.executemany("DELETE FROM files WHERE name = ?", misread)
            db.execute(f"PRAGMA user_version = {_REVISION}")
            db.commit()


def _is_utf8(path: Path) -> bool:
    try:
        (read_bytes(path) or b"").decode()
    except (OSError, ToolError, UnicodeDecodeError):
        return False
    return True
