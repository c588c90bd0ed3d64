"""Saves what each turn changed, and the bytes to take it back with, in the session's side folder."""

import io
import json
import os
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

import anyio.to_thread
from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, to_json

from octomind_acp.core.errors import UserError
from octomind_acp.core.redaction import Redactor
from octomind_acp.host.undo.rescue import Rescues, holds_key
from octomind_acp.host.undo.versions import Version

FORMAT_VERSION = 1
MOST_TURNS = 20
_MOST_BYTES = 512 * 2**20  # beyond this, all but the newest turn may be dropped
_MEMORY_BUDGET = 16 * 2**20
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE copies (digest TEXT PRIMARY KEY, data BLOB);
CREATE TABLE turns (id INTEGER PRIMARY KEY, record TEXT);
CREATE TABLE watches (name TEXT PRIMARY KEY, record TEXT);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

# Copies that hold a provider key, oldest first. They belong to the process, since a new config makes a new store.
_IN_MEMORY: dict[str, bytes] = {}

T = TypeVar("T")


@dataclass
class TurnRecord:
    """The sum of one turn's changes, by real path."""

    id: int
    files: dict[str, tuple[Version, Version]] = field(default_factory=dict)  # before the first and after the last
    interleaved: list[str] = field(default_factory=list)  # someone else changed these between two calls
    scripted: list[str] = field(default_factory=list)  # these changed while a hook or a validator ran
    folders: list[str] = field(default_factory=list)  # made for its files
    seen: dict[str, str | None] = field(default_factory=dict)  # what the model knew of a file before it edited it
    limits: list[str] = field(default_factory=list)  # sentences on what cannot be undone
    ran_commands: bool = False

    @property
    def changed(self) -> dict[str, tuple[Version, Version]]:
        return {path: pair for path, pair in self.files.items() if not pair[0].same(pair[1])}

    def note(self, limits: Iterable[str]) -> None:
        self.limits = list(dict.fromkeys([*self.limits, *limits]))


def dump(record: object) -> str:
    """The standard encoder is several times slower, but keeps a file name that is not UTF-8."""
    try:
        return to_json(record).decode()
    except (PydanticSerializationError, UnicodeEncodeError):
        return json.dumps(record, default=vars)


class Records:
    """The store during one transaction."""

    def __init__(self, db: sqlite3.Connection, redact: Redactor) -> None:
        self._db, self._redact = db, redact

    def keep(self, digest: str, data: bytes) -> bool:
        if not holds_key(io.BytesIO(data), self._redact):
            added = self._db.execute("INSERT OR IGNORE INTO copies VALUES (?, zeroblob(?))", (digest, len(data)))
            if added.rowcount:
                # Other threads run while a blob is copied, but not while a parameter or a column is.
                with self._db.blobopen("copies", "data", added.lastrowid or 0) as blob:
                    blob.write(data)
            return True
        _IN_MEMORY[digest] = _IN_MEMORY.pop(digest, data)
        while sum(map(len, list(_IN_MEMORY.values()))) > _MEMORY_BUDGET:
            _IN_MEMORY.pop(next(iter(_IN_MEMORY)), None)
        return False

    def has(self, version: Version) -> bool:
        row = self._db.execute("SELECT 1 FROM copies WHERE digest = ?", (version.digest,)).fetchone()
        return bool(row) or version.kind == "missing" or version.digest in _IN_MEMORY

    def content(self, version: Version) -> bytes | None:
        if not (row := self._db.execute("SELECT rowid FROM copies WHERE digest = ?", (version.digest,)).fetchone()):
            return _IN_MEMORY.get(version.digest)
        with self._db.blobopen("copies", "data", row[0], readonly=True) as blob:
            return blob.read()

    def turns(self, only: int | None = None) -> list[TurnRecord]:
        """The newest first."""
        rows = self._db.execute("SELECT record FROM turns WHERE id = coalesce(?, id) ORDER BY id DESC", (only,))
        return [_turn_reader().validate_python(json.loads(record)) for (record,) in rows]

    def turn(self, turn_id: int) -> TurnRecord:
        return next(iter(self.turns(turn_id)), TurnRecord(turn_id))

    def save(self, turn: TurnRecord) -> None:
        self._db.execute("REPLACE INTO turns VALUES (?, ?)", (turn.id, dump(turn)))

    def drop_from(self, turn_id: int) -> None:
        self._db.execute("DELETE FROM turns WHERE id >= ?", (turn_id,))

    def watches(self) -> list[str]:
        return [record for (record,) in self._db.execute("SELECT record FROM watches")]

    def open_watch(self, name: str, record: object) -> None:
        self._db.execute("REPLACE INTO watches VALUES (?, ?)", (dump(name), dump(record)))

    def close_watch(self, name: str) -> None:
        self._db.execute("DELETE FROM watches WHERE name = ?", (dump(name),))

    def prune(self, in_use: Iterable[Version]) -> list[int]:
        """Make room for one more turn, and drop each copy that neither a remaining turn nor `in_use` needs.

        Returns the turns that can still be undone.
        """
        needed, size = {version.digest for version in in_use}, 0
        kept: list[int] = []
        for turn in self.turns():
            olds = [before for before, _ in turn.changed.values()]
            size += sum(old.size for old in olds if old.was_read)
            if len(kept) + 1 >= MOST_TURNS or (kept and size > _MOST_BYTES):
                self._db.execute("DELETE FROM turns WHERE id <= ?", (turn.id,))
                break
            kept += [turn.id] if olds else []
            needed.update(old.digest for old in olds)
        unused = [row for row in self._db.execute("SELECT digest FROM copies") if row[0] not in needed]
        self._db.executemany("DELETE FROM copies WHERE digest = ?", unused)
        return kept


class UndoStore:
    """One SQLite file, so that a kill leaves no half record and thousands of small copies cost one write."""

    def __init__(self, side_folder: Path, redact: Redactor) -> None:
        self.folder = side_folder / "undo"
        self.rescues = Rescues(self.folder / "rescued", redact)
        self._redact = redact

    async def use(self, work: Callable[[Records], T]) -> T:
        """Run `work` in a thread, as one transaction. Raises OSError or UserError."""
        return await anyio.to_thread.run_sync(self._transact, work)

    async def prune(self, in_use: Iterable[Version]) -> None:
        def prune(records: Records) -> None:
            self.rescues.prune(records.prune(in_use), MOST_TURNS)

        await self.use(prune)

    def beat(self) -> None:
        """Leave the time on disk, so that after a kill it is known when the process last lived."""
        with suppress(OSError):
            (self.folder / "alive").touch(0o600)

    def last_beat(self) -> float:
        return os.stat(self.folder / "alive").st_mtime

    def _transact(self, work: Callable[[Records], T]) -> T:
        path = self.folder / "undo.db"
        if not path.exists():
            self.folder.parent.mkdir(0o700, exist_ok=True)
            self.folder.mkdir(0o700, exist_ok=True)
            path.touch(0o600)
        try:
            # Never left open, since Windows could not delete the session.
            with closing(sqlite3.connect(path)) as db, db:
                db.execute("PRAGMA synchronous = OFF")
                found = db.execute("PRAGMA user_version").fetchone()[0]
                if not found:
                    db.executescript(_SCHEMA)
                elif found != FORMAT_VERSION:
                    raise UserError(f"{path} has format version {found}, and this program reads {FORMAT_VERSION}")
                return work(Records(db, self._redact))
        except (sqlite3.Error, ValueError) as error:
            raise UserError(f"{path} cannot be used: {str(error).splitlines()[0]}") from error


@cache
def _turn_reader() -> TypeAdapter[TurnRecord]:
    """Built in the store's thread, since that takes 5 ms."""
    return TypeAdapter(TurnRecord)
