"""Asks git which files of a repository differ from its index, and keeps that index to look the others up in."""

import os
import re
import shutil
import stat
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import anyio.to_thread

from octomind_acp.core.errors import UserError
from octomind_acp.core.record import record
from octomind_acp.host.git import git
from octomind_acp.host.undo.versions import digest_of, stamp_of

_STATUS = ("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "-uall")
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1, "!": 1}
_MOST_CHECKED = 5000  # tracked files whose modes are looked at, or that are watched because git does not look at them
_SAMPLE = 50
_LARGEST_OUTPUT = 512 * 2**20
_ATTEMPTS = 3


@dataclass
class Survey:
    """A repository at one moment. Paths are real and absolute."""

    root: str
    head: str = ""  # empty before the first commit
    index: str = ""  # our copy, when there is an index
    opaque: list[str] = field(default_factory=list)  # ignored, or another repository: git says nothing of what is there
    modes: tuple[int, int] = (0o644, 0o755)  # of the plain and the executable files that are as the index has them


@record
class _Tracked:
    index: str
    unwatched: list[str]  # marked assume-unchanged or skip-worktree
    submodules: list[str]
    paths: list[str]
    complete: bool = True  # otherwise `paths` is a sample, since there are too many to look at each


class Repository:
    """Methods raise UserError when git fails. Copies of the index go in `folder`."""

    def __init__(self, root: str, env: Mapping[str, str], folder: Path) -> None:
        self.root = root
        self._env, self._folder = env, folder
        self._prefix = os.path.join(root, "")
        self._tracked = _Tracked("", [], [], [])

    async def ask(self, *args: str, stdin: bytes | None = None, index: str | None = None) -> bytes:
        output = await git(args, Path(self.root), self._env, stdin=stdin, index=index, limit=_LARGEST_OUTPUT)
        if output is None:
            raise UserError(f"git {args[0]} failed in {self.root}")
        return output

    def absolute(self, name: str) -> str:
        return self._prefix + name.removesuffix("/").replace("/", os.sep)

    def relative(self, path: str) -> str:
        return path.removeprefix(self._prefix).replace(os.sep, "/")

    async def survey(self) -> tuple[Survey, list[str]]:
        """With the paths that the index cannot stand in for."""
        for _ in range(_ATTEMPTS):
            source, copy = self._index_names()
            status = await self.ask(*_STATUS, "--ignored=matching")
            if copy != self._tracked.index:
                self._tracked = await self._read_index(source, copy)
            if self._index_names()[1] == copy:  # or else a command that runs beside us has staged something
                return await anyio.to_thread.run_sync(self._parse, status, self._tracked)
            self._tracked = _Tracked("", [], [], [])
        raise UserError(f"the index of {self.root} kept changing")

    async def committed_between(self, old: str, new: str) -> list[str]:
        if old == new:
            return []
        listing = ("diff-tree", "--no-renames", old, new) if old and new else ("ls-tree", old or new)
        output = await self.ask(listing[0], "-r", "-z", "--name-only", *listing[1:])
        return [self.absolute(name) for name in os.fsdecode(output).split("\0") if name]

    def _index_names(self) -> tuple[Path, str]:
        """The index, and a name for its copy that changes when it does."""
        folder = Path(self.root, ".git")
        if folder.is_file():
            folder = Path(self.root, os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip())
        try:
            with open(folder / "index", "rb") as file:
                status = os.fstat(file.fileno())
                file.seek(max(status.st_size - 32, 0))
                mark = digest_of(stamp_of(status).encode() + file.read())  # it ends in its checksum
        except FileNotFoundError:
            return folder / "index", ""
        return folder / "index", str(self._folder / f"index-{mark}")

    async def _read_index(self, source: Path, copy: str) -> _Tracked:
        if not copy:
            return _Tracked("", [], [], [])
        await anyio.to_thread.run_sync(shutil.copyfile, source, copy)
        listing = "\0" + os.fsdecode(await self.ask("ls-files", "-z", "-v", "--stage", index=copy))

        def paths(start: str, most: int | None = None) -> list[str]:
            matches = re.finditer(rf"\0{start}[^\t]*\t([^\0]*)", listing)
            return [self.absolute(match[1]) for match in islice(matches, most)]

        # A sparse checkout marks every file that it leaves out.
        unwatched = [path for path in paths("[a-zS] ") if os.path.lexists(path)][:_MOST_CHECKED]
        few = listing.count("\0") <= _MOST_CHECKED
        return _Tracked(copy, unwatched, paths("H 160000"), paths("H 100", None if few else _SAMPLE), few)

    def _parse(self, status: bytes, tracked: _Tracked) -> tuple[Survey, list[str]]:
        survey, differing = Survey(self.root, "", tracked.index, list(tracked.submodules)), list(tracked.unwatched)
        for line in os.fsdecode(status).split("\0"):
            if skipped := _FIELDS_BEFORE_PATH.get(line[:1]):
                is_opaque = line[0] == "!" or line[-1] == "/"
                (survey.opaque if is_opaque else differing).append(self.absolute(line.split(" ", skipped)[-1]))
            elif line.startswith("# branch.oid ") and not line.endswith("(initial)"):
                survey.head = line.rpartition(" ")[2]
        survey.modes, odd = _modes(tracked.paths)
        return survey, differing + odd if tracked.complete else differing


def _modes(paths: Sequence[str]) -> tuple[tuple[int, int], list[str]]:
    """The usual modes of files, and the files with another: git records only whether a file is executable."""
    found = {}
    for path in paths:
        try:
            found[path] = stat.S_IMODE(os.lstat(path).st_mode)
        except OSError:
            continue
    plain = next((mode for mode, _ in Counter(found.values()).most_common() if not mode & 0o111), 0o644)
    usual = plain, plain if sys.platform == "win32" else plain | (plain & 0o444) >> 2
    return usual, [path for path, mode in found.items() if mode not in usual]
