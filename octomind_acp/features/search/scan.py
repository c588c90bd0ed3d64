"""Lists the files that a search covers, with their signatures, quickly enough to do before every search."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio.from_thread

from octomind_acp.core.codec import printable
from octomind_acp.features.search.chunks import LARGEST_FILE
from octomind_acp.host.signatures import any_changed, settled, signature_of, signature_text
from octomind_acp.host.tree import Tree
from octomind_acp.host.workspace import Workspace

MAX_FILES = 50_000
_GENERATED = (".lock", "-lock.json", "-lock.yaml", ".min.js", ".min.css", ".map", ".svg", ".pyc", "go.sum")


class Scan(NamedTuple):
    """The files that a scan found, and whether it reached all of them."""

    signatures: dict[str, str]  # by name, shallowest first
    finished: bool


class Scanner:
    """Lists a folder's files, in a worker thread.

    Matching ignore rules is most of a walk, so the results are kept until an ignore file changes.
    """

    def __init__(self, workspace: Workspace, root: Path) -> None:
        self._workspace, self._root = workspace, root
        self._prefix = os.path.join(root, "")
        self._reset()

    def _reset(self) -> None:
        above = (self._root, *self._root.parents)
        sources = (str(folder / name) for folder in above for name in (".gitignore", ".git/info/exclude"))
        self._sources = {source: settled(signature_of(source)) for source in sources}
        self._included: dict[str, bool] = {}
        self.tree = Tree(self._workspace, self._root, None, False, None)

    def scan(self, seconds: float) -> Scan:
        """List the files, spending at most `seconds` on names that are new. The next scan gets further."""
        if any_changed(self._sources):
            self._reset()
        signatures, folders, finished = dict[str, str](), deque([""]), True
        for name in self._names(folders):
            if len(signatures) == MAX_FILES:
                break
            if name not in self._included:
                if seconds <= 0:
                    finished = False
                    continue
                began = time.monotonic()
                self._included[name] = self._includes(name)
                seconds -= time.monotonic() - began
            if not self._included[name]:
                continue
            if name[-1] == "/":
                folders.append(name)
                continue
            try:
                status = os.lstat(self._prefix + name)
            except OSError:
                continue
            if status.st_size <= LARGEST_FILE:
                signatures[name] = signature_text(status)
        return Scan(signatures, finished)

    def _names(self, folders: deque[str]) -> Iterator[str]:
        """Yield the names in each folder of a queue, which may grow meanwhile."""
        while folders:
            anyio.from_thread.check_cancelled()
            yield from self._entries(folders.popleft())

    def _entries(self, folder: str) -> list[str]:
        """List the regular files of a folder, and its subfolders with a slash at the end. Links are left out."""
        with suppress(OSError), os.scandir(self._prefix + folder) as entries:
            return [
                folder + entry.name if is_file else f"{folder}{entry.name}/"
                for entry in entries
                if (is_file := entry.is_file(follow_symlinks=False)) or entry.is_dir(follow_symlinks=False)
            ]
        return []

    def _includes(self, name: str) -> bool:
        if printable(name) != name or name.lower().endswith(_GENERATED):
            return False
        if name[-1] != "/":
            return self.tree.admits(name)
        folder = self._root / name
        self._sources[str(folder / ".gitignore")] = settled(signature_of(str(folder / ".gitignore")))
        return self.tree.admits(name) and os.path.realpath(folder) == str(folder)  # a junction passes for a folder
