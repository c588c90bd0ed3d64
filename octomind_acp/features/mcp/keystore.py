"""Stores the tokens and client registrations of MCP servers in an owner-only SQLite file."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from octomind_acp.core.errors import UserError

_FORMAT = 1
_BUSY_SECONDS = 8.0
_TABLE = """CREATE TABLE entries (
    server TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, expires REAL, PRIMARY KEY (server, name))"""
# Closing any descriptor of a file drops the process's POSIX locks on it, so none is open while another creates it.
_CREATING = threading.Lock()


class KeystoreError(UserError):
    """The file cannot be used. It is left as it is."""


class Keystore:
    """Reads and writes one server's entries.

    Each call blocks, and is one transaction, so that several agents can share the file.
    """

    def __init__(self, data_dir: Path, server: str) -> None:
        self._path, self._server = data_dir / "keystore.sqlite3", server

    def get(self, name: str) -> str | None:
        if not os.path.lexists(self._path):
            return None
        with self._transaction() as db:
            return self._value(db, name)

    def swap(self, name: str, expected: str | None, value: str | None, seconds: float | None) -> bool:
        """Store `value`, for `seconds` or for good, unless another writer came first. None stands for no entry."""
        with self._transaction() as db:
            if self._value(db, name) != expected:
                return False
            now = time.time()
            db.execute("DELETE FROM entries WHERE (server = ? AND name = ?) OR expires <= ?", (self._server, name, now))
            if value is not None:
                expires = None if seconds is None else now + seconds
                db.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", (self._server, name, value, expires))
            return True

    def clear(self) -> bool:
        """Delete all of the server's entries, and say whether one of them was meant to last."""
        if not os.path.lexists(self._path):
            return False
        with self._transaction() as db:
            lasting = db.execute("DELETE FROM entries WHERE server = ? AND expires IS NULL", (self._server,)).rowcount
            db.execute("DELETE FROM entries WHERE server = ?", (self._server,))
            return lasting > 0

    def _value(self, db: sqlite3.Connection, name: str) -> str | None:
        query = "SELECT value FROM entries WHERE server = ? AND name = ? AND (expires IS NULL OR expires > ?)"
        row = db.execute(query, (self._server, name, time.time())).fetchone()
        return str(row[0]) if row else None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._make_private()
            with closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)) as db:
                db.execute("PRAGMA secure_delete = ON")  # or a deleted token would stay in a free page
                db.execute("BEGIN IMMEDIATE")
                self._require_format(db)
                yield db
                db.execute("COMMIT")
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR"):
                raise self._damaged(str(error)) from None
            raise KeystoreError(f"The keystore {self._path} cannot be used: {error}.") from None
        except OSError as error:
            raise KeystoreError(f"The keystore {self._path} cannot be used: {error.strerror}.") from None

    def _make_private(self) -> None:
        """Create the file for its owner only, as SQLite would not. Its journal takes the file's mode."""
        with _CREATING, suppress(FileExistsError):
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600, exist_ok=False)
        if os.name == "posix" and self._path.stat().st_mode & 0o077:
            self._path.chmod(0o600)

    def _require_format(self, db: sqlite3.Connection) -> None:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > _FORMAT:
            raise KeystoreError(f"The keystore {self._path} was written by a newer Octomind. Upgrade to use it.")
        if version < _FORMAT:
            if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise self._damaged("it has no format version")
            db.execute(_TABLE)
            db.execute(f"PRAGMA user_version = {_FORMAT}")

    def _damaged(self, cause: str) -> KeystoreError:
        return KeystoreError(f"The keystore {self._path} is damaged ({cause}). Move it away, then sign in again.")
