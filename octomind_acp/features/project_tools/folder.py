"""Keeps a current list of the scripts in `.agents/tools/`. It runs nothing, and is safe in an untrusted clone."""

import os
import re
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from octomind_acp.core.errors import ToolError
from octomind_acp.features.project_tools import FOLDER
from octomind_acp.features.project_tools.header import HEADER_BYTES, Header, parse_header
from octomind_acp.host.scripts import has_run_bit, read_start, script_argv
from octomind_acp.host.signatures import FileSignature, settled, signature_of, signatures_in

_LONGEST_NAME = 64  # what providers allow
# Editors and file managers leave these behind.
_IGNORED_PREFIXES = (".", "#", "__pycache__")
_IGNORED_SUFFIXES = ("~", ".swp", ".swo", ".swx", ".tmp", ".bak", ".orig", "___jb_tmp___", "___jb_old___")
_IGNORED_NAMES = ("4913", "Thumbs.db", "desktop.ini")  # Vim makes the first to see whether it may write


class Contents(NamedTuple):
    """What the folder holds, by file name and in order."""

    headers: Mapping[str, Header]
    skipped: Mapping[str, str]  # why each is skipped; the empty name stands for the folder itself
    links: frozenset[Path] = frozenset()  # the real paths of the files that are links


class _Entry(NamedTuple):
    """What is known of one file while its signature stays the same."""

    signature: FileSignature
    found: Header | str  # or why the file is skipped
    link: Path | None


class ScriptFolder:
    """The `.agents/tools/` of one project. It reads a file again only when its signature has changed."""

    def __init__(self, cwd: Path, holds_secrets: Callable[[Path], bool], env: Mapping[str, str]) -> None:
        self.path = cwd / FOLDER
        self._cwd, self._holds_secrets, self._env, self._name = cwd, holds_secrets, env, str(self.path)
        self._signature: FileSignature = ()
        self._signatures: list[FileSignature] = []
        self._entries: dict[str, _Entry] = {}
        self._contents = Contents({}, {})

    def contents(self) -> Contents:
        """Return what the folder holds now. It is the same object until something in it differs."""
        signature = signature_of(self._name)
        if signature != self._signature or (
            self._entries and signatures_in(self._name, self._entries) != self._signatures
        ):
            self._signature = settled(signature)
            if (contents := self._scan(signature)) != self._contents:
                self._contents = contents
        return self._contents

    def argv(self, name: str) -> list[str]:
        """Return the argv that runs a script. Raises ToolError, as when it has since become a link to elsewhere."""
        self._resolve(self.path)
        if os.path.islink(path := self.path / name):
            self._resolve(path)
        return script_argv(path, self._env)

    def _scan(self, signature: FileSignature) -> Contents:
        former, self._entries, self._signatures = self._entries, {}, []
        if not signature:
            return Contents({}, {})
        try:
            self._resolve(self.path)
            names = sorted(name for name in os.listdir(self._name) if not _is_ignored(name))
        except (ToolError, OSError) as error:
            return Contents({}, {"": _reason(error)})
        for name, now in zip(names, signatures_in(self._name, names), strict=True):
            known = former.get(name)
            self._entries[name] = known if known and known.signature == now else self._examine(name, now)
        entries = self._entries.items()
        self._signatures = [entry.signature for _, entry in entries]
        return Contents(
            {name: entry.found for name, entry in entries if isinstance(entry.found, Header)},
            {name: entry.found for name, entry in entries if isinstance(entry.found, str)},
            frozenset(entry.link for _, entry in entries if entry.link),
        )

    def _examine(self, name: str, signature: FileSignature) -> _Entry:
        path, link = self._name + os.sep + name, None
        remembered = settled(signature)
        try:
            if os.path.islink(path):
                link = self._resolve(Path(path))
            _require_script(name, path, signature)
            return _Entry(remembered, self._header(path), link)
        except (ToolError, OSError) as error:
            return _Entry(remembered, _reason(error), link)

    def _header(self, path: str) -> Header:
        try:
            return parse_header(read_start(path, HEADER_BYTES))
        except ToolError:
            script_argv(Path(path), self._env)  # a cause such as UTF-16 is the better one to name
            raise

    def _resolve(self, path: Path) -> Path:
        """Return a path's real path. Raises ToolError if that is outside the project or may hold secrets."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(os.path.realpath(self._cwd)):
            raise ToolError("It is a link that leads out of the project.")
        if self._holds_secrets(real):
            raise ToolError("It leads to a place that may hold secrets.")
        return real


def _require_script(name: str, path: str, signature: FileSignature) -> None:
    if not signature:
        raise ToolError("It is a link to nothing, or cannot be reached.")
    if not stat.S_ISREG(signature[-1]):
        raise ToolError("It is a folder." if stat.S_ISDIR(signature[-1]) else "It is not a regular file.")
    if "." in name:
        raise ToolError("Its name has an extension. Rename it without one.")
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]*", name) or len(name) > _LONGEST_NAME:
        raise ToolError(f"A name takes up to {_LONGEST_NAME} ASCII letters, digits, _ and -, and cannot start with -.")
    if not has_run_bit(path):
        raise ToolError("It has no run bit. Give it one with chmod +x.")


def _reason(error: ToolError | OSError) -> str:
    return f"It cannot be read: {error.strerror}." if isinstance(error, OSError) else str(error)


def _is_ignored(name: str) -> bool:
    return name.startswith(_IGNORED_PREFIXES) or name.endswith(_IGNORED_SUFFIXES) or name in _IGNORED_NAMES
