"""Tells which of the files that a project ships may be the work of a confined command.

A note is saved before such a command starts, so it survives a kill. It stays only if one of those files changes.
"""

import hashlib
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.core.codec import decode, encode, printable
from octomind_acp.host.files import write_private
from octomind_acp.host.stamps import Stamp, stamp

_SHIPPED = (".env", GUARDRAILS, ".agents/tools/*", ".agents/skills/*/validate")
_UNKNOWN = "a file that can no longer be told"


class _Note(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: Literal[1] = 1
    pid: int
    before: dict[str, Stamp]
    locked: dict[str, int]  # the inodes of what was mounted read-only; a file that is saved anew sheds its mount
    planted: dict[str, Stamp] | None = None  # set once the commands have ended


class Notes:
    """Those about one folder, which is given by its real path."""

    def __init__(self, data_dir: Path, project: Path) -> None:
        self._project = project
        self._folder = data_dir / "sandbox" / hashlib.sha256(os.fsencode(project)).hexdigest()[:32]

    def begin(self, locked: Collection[Path]) -> Path:
        """Raises OSError."""
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        inodes = {printable(str(path)): _inode(path) for path in locked}
        path = self._folder / f"{os.urandom(8).hex()}.json"
        _save(path, _Note(pid=os.getpid(), before=self._look(), locked=inodes))
        return path

    def end(self, path: Path) -> None:
        """No confined process is left. A note that cannot be settled goes on counting."""
        with suppress(OSError):
            if note := _load(path):
                note.planted = self._changed(note)
                _save(path, note) if note.planted else path.unlink()

    def planted(self) -> dict[str, Stamp]:
        """By their paths in the project."""
        found: dict[str, Stamp] = {}
        for _, note in self._read():
            if note is None:
                found[_UNKNOWN] = ()
            elif note.planted is None:
                found |= self._changed(note)
            else:
                found |= {name: now for name in note.planted if (now := stamp(f"{self._project}/{name}"))}
        return found

    def accept(self) -> None:
        """The user has agreed to the files as they are now. Raises OSError."""
        for path, note in self._read():
            if note and note.planted is None and _lives(note.pid):
                note.before = self._look()
                _save(path, note)
            else:
                path.unlink(missing_ok=True)

    def _read(self) -> Iterator[tuple[Path, _Note | None]]:
        """None for one that is damaged, or of another version."""
        with suppress(FileNotFoundError, NotADirectoryError):
            for path in [self._folder / name for name in os.listdir(self._folder) if name.endswith(".json")]:
                if (note := _load(path)) or path.exists():
                    yield path, note

    def _changed(self, note: _Note) -> dict[str, Stamp]:
        locked = [path for path, inode in note.locked.items() if _inode(Path(path)) == inode]

        def is_locked(path: Path) -> bool:
            return os.path.realpath(path) == str(path) and any(map(path.is_relative_to, locked))

        news = ((name, now) for name, now in self._look().items() if now != note.before.get(name))
        return {name: now for name, now in news if not is_locked(self._project / name)}

    def _look(self) -> dict[str, Stamp]:
        import glob  # only a project in which a sandbox has run gets here

        names = [name for pattern in _SHIPPED for name in glob.glob(pattern, root_dir=self._project)]
        names += guardrail_scripts(self._project)
        paths = {printable(name): os.path.join(self._project, name) for name in names}
        return {name: stamp(path) for name, path in paths.items() if os.path.lexists(path) and not os.path.isdir(path)}


def guardrail_scripts(project: Path) -> list[str]:
    """By the paths that the project's rules give."""
    if not os.path.exists(rules := project / GUARDRAILS):
        return []
    from octomind_acp.config.guardrails import read_rules  # saves most projects its pydantic models

    return [rule.script for rule in read_rules(rules).scripted]


def _load(path: Path) -> _Note | None:
    with suppress(OSError, ValueError):
        return _Note.model_validate(decode(path.read_bytes()))
    return None


def _save(path: Path, note: _Note) -> None:
    """Not synced, since a command waits for this, and a torn note counts against trust."""
    write_private(path, encode(note.model_dump()), sync=False)


def _inode(path: Path) -> int:
    with suppress(OSError):
        return path.lstat().st_ino
    return 0


def _lives(pid: int) -> bool:
    import psutil  # 25 ms, for the rare answer that comes while a note is open

    return psutil.pid_exists(pid)
