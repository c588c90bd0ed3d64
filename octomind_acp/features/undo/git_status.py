"""Asks git which files of a repository differ from its index, and keeps that index to look the others up in."""

import hashlib
import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio.to_thread

from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.features.undo.versions import ModeAndOwner, Owner, digest_of, folder_permissions, permissions_of
from octomind_acp.host.files import is_binary, read_bytes
from octomind_acp.host.git import git
from octomind_acp.host.secrets import is_secret
from octomind_acp.host.signatures import signature_text

REWRITING, ENDINGS = ("filter", "working-tree-encoding", "ident"), ("text", "eol", "crlf")
_STATUS = ("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames")
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1, "!": 1}
_MOST_CHECKED = 5000  # tracked files that are looked at for each command, or copied because git cannot give them back
_LARGEST_OUTPUT = 512 * 2**20
_LARGEST_TEXT = 2**20  # of a file whose line endings are looked at
_ATTEMPTS = 3
_DEBUG_ENTRY = rb"(\d+) (\w+) \d\t([^\0]*)\0(?:.*\n){4} *size: (\d+)\tflags: (\w+)"


@dataclass
class GitStatus:
    """A repository at one moment, with real and absolute paths. It is saved by field name."""

    root: str
    head: str = ""  # empty before the first commit
    index: str = ""  # our copy, when there is an index
    opaque: list[str] = field(default_factory=list)  # ignored, or another repository: git says nothing of what is there
    modes: tuple[int, int] = (0o644, 0o755)  # of the plain and the executable files that are as the index has them
    owner: Owner = None  # of the same files
    folders: dict[str, ModeAndOwner] = field(default_factory=dict)  # those of the tracked files
    nested: list[str] = field(default_factory=list)  # the submodules that are checked out, and other repositories
    git_dir: str = ""  # a submodule's, which outlasts its work tree


@dataclass
class _CommonPermissions:
    """The permissions that most tracked files have, and the files with others. Git records only the execute bit."""

    modes: tuple[int, int]
    owner: Owner
    exceptions: list[str]
    folders: dict[str, ModeAndOwner]


@dataclass
class _IndexContents:
    """What one version of the index says of the files in the workspace."""

    index: str = ""
    marked: list[str] = field(default_factory=list)  # assume-unchanged or skip-worktree, so git does not look at them
    submodules: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    converted: list[str] = field(default_factory=list)  # their bytes on disk cannot be worked out from git's
    common: _CommonPermissions | None = None


class Repository:
    """Runs git on the part of a repository that lies in `scopes`, which are workspace folders or its root.

    Methods raise UserError when git fails. Copies of the index go in `folder`. With `git_dir`, the work tree is gone.
    """

    def __init__(
        self, root: str, scopes: Sequence[str], env: Mapping[str, str], folder: Path, git_dir: str = ""
    ) -> None:
        self.root, self.scopes = root, scopes
        self._env, self._folder, self._git_dir = env, folder, git_dir
        self._prefix = os.path.join(root, "")
        self._pathspecs = [] if root in scopes else [f":(literal){self.relative(scope)}" for scope in scopes]
        # The untracked files of a home folder are all that the user has, and no project's.
        home = Path(os.path.realpath(os.path.expanduser("~")))
        self._tracked_only = any(home.is_relative_to(scope) for scope in scopes)
        self._tracked = _IndexContents()

    async def run_git(self, *args: str, stdin: bytes | None = None, index: str | None = None) -> bytes:
        """Run git and return its output. `index` is a copy to use in place of the repository's own."""
        # Without this setting, git would read the skip-worktree marks of an earlier index by what is on disk now.
        env = _with_setting(self._env, "sparse.expectFilesOutsideOfPatterns") if index else self._env
        cwd = self._folder if self._git_dir else Path(self.root)
        output = await git(args, cwd, env, stdin=stdin, index=index, limit=_LARGEST_OUTPUT, git_dir=self._git_dir)
        if output is None:
            raise UserError(f"git {args[0]} failed in {self.root}")
        return output

    def absolute(self, name: str) -> str:
        return self._prefix + name.removesuffix("/").replace("/", os.sep)

    def relative(self, path: str) -> str:
        return path.removeprefix(self._prefix).replace(os.sep, "/")

    async def status(self) -> tuple[GitStatus, list[str]]:
        """Return the status, and the paths whose bytes cannot be worked out from the index."""
        others = ("-uno",) if self._tracked_only else ("-uall", "--ignored=matching")
        for _ in range(_ATTEMPTS):
            source, copy = self._index_names()
            output = await self.run_git(*_STATUS, *others, "--", *self._pathspecs)
            if copy != self._tracked.index or not os.path.exists(copy):
                self._tracked = await self._read_index(source, copy)
            if self._index_names()[1] == copy:  # or else a command that runs beside us has staged something
                return await anyio.to_thread.run_sync(self._parse, output, self._tracked)
            self._tracked = _IndexContents()
        raise UserError(f"the index of {self.root} kept changing")

    async def tracked(self, index: str) -> list[str]:
        return await self._paths_from("ls-files", "-z", index=index)

    async def committed_between(self, old: str, new: str) -> list[str]:
        """Return the paths that differ between two commits, either of which may be "" for none."""
        if old == new:
            return []
        listing = ("diff-tree", "--no-renames", old, new) if old and new else ("ls-tree", old or new)
        return await self._paths_from(listing[0], "-r", "-z", "--name-only", *listing[1:], "--", *self._pathspecs)

    async def attributes(self, paths: Sequence[str], index: str | None = None) -> dict[str, dict[str, str]]:
        """Return the attributes of each file that git converts, by the `.gitattributes` on disk or else in `index`."""
        names = b"\0".join(os.fsencode(self.relative(path)) for path in paths)
        options = ("-z", "--stdin", "--all", *(["--cached"] if index else []))
        words = os.fsdecode(await self.run_git("check-attr", *options, stdin=names, index=index)).split("\0")
        found: dict[str, dict[str, str]] = {}
        for name, attribute, value in zip(words[::3], words[1::3], words[2::3], strict=False):
            if attribute in REWRITING + ENDINGS and value != "unset":
                found.setdefault(self.absolute(name), {})[attribute] = value
        return found

    async def converts_all_endings(self) -> bool:
        return await self.run_git("config", "--default=false", "core.autocrlf") != b"false\n"

    async def _paths_from(self, *args: str, index: str | None = None) -> list[str]:
        """Run a git command that prints file names with `-z`, and return their absolute paths."""
        output = await self.run_git(*args, index=index)
        return [self.absolute(name) for name in os.fsdecode(output).split("\0") if name]

    def _index_names(self) -> tuple[Path, str]:
        """Return the path of the index, and a path for its copy that changes when the index does."""
        folder = Path(self.root, ".git")
        if folder.is_file():
            folder = Path(self.root, os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip())
        try:
            with open(folder / "index", "rb") as file:
                stat = os.fstat(file.fileno())
                file.seek(max(stat.st_size - 32, 0))
                mark = digest_of(signature_text(stat).encode() + file.read())  # it ends in its checksum
        except FileNotFoundError:
            return folder / "index", ""
        return folder / "index", str(self._folder / f"index-{mark}")

    async def _read_index(self, source: Path, copy: str) -> _IndexContents:
        if not copy:
            return _IndexContents()
        await self._copy_index(source, copy)
        output = await self.run_git("ls-files", "-z", "-v", "--stage", "--", *self._pathspecs, index=copy)
        listing = "\0" + os.fsdecode(output)

        def paths(start: str) -> list[str]:
            return [self.absolute(name) for name in re.findall(rf"\0{start}[^\t]*\t([^\0]*)", listing)]

        marked, files = paths("[a-zS] "), paths("H 100")
        if len(marked) > _MOST_CHECKED:  # a sparse checkout marks every file that it leaves out
            marked = await anyio.to_thread.run_sync(_existing, marked)
        return _IndexContents(copy, marked, paths("H 160000"), files, await self._converted(files))

    async def _copy_index(self, source: Path, copy: str) -> None:
        """Copy the index's entries for the workspace, and for the `.gitattributes` files that apply to it."""
        if not self._pathspecs:
            await anyio.to_thread.run_sync(shutil.copyfile, source, copy)
            return
        above = {folder for scope in self.scopes for folder in Path(self.relative(scope)).parents}
        names = [*self._pathspecs, *(f":(literal){(folder / '.gitattributes').as_posix()}" for folder in above)]
        listing = await self.run_git("ls-files", "-z", "--stage", "--debug", "--", *names, index=str(source))
        algorithm = "sha256" if await self.run_git("rev-parse", "--show-object-format") == b"sha256\n" else "sha1"
        await anyio.to_thread.run_sync(lambda: Path(copy).write_bytes(_index_of(listing, algorithm)))

    async def _converted(self, paths: Sequence[str]) -> list[str]:
        """Find the files under a filter other than LFS, and those with mixed line endings that git evens out."""
        attributes = await self.attributes(paths) if paths else {}
        lfs = {path for path, found in attributes.items() if found.get("filter") == "lfs"}
        rewritten = [path for path, found in attributes.items() if path not in lfs and found.keys() & REWRITING]
        if not 0 < len(paths) <= _MOST_CHECKED:
            return rewritten[:_MOST_CHECKED]
        texts = [path for path in (paths if await self.converts_all_endings() else attributes) if path not in lfs]
        return rewritten + await anyio.to_thread.run_sync(lambda: list(filter(_has_mixed_endings, texts)))

    def _parse(self, output: bytes, tracked: _IndexContents) -> tuple[GitStatus, list[str]]:
        if tracked.common is None or len(tracked.paths) <= _MOST_CHECKED:
            tracked.common = _common_permissions(tracked.paths)
        common = tracked.common
        status = GitStatus(
            self.root, "", tracked.index, list(tracked.submodules), common.modes, common.owner, common.folders
        )
        status.nested = [path for path in tracked.submodules if os.path.exists(os.path.join(path, ".git"))]
        if self._tracked_only:
            status.opaque += self.scopes
        differing = _existing(tracked.marked) + tracked.converted
        if self.root in self.scopes and os.path.isfile(link := self.absolute(".git")):
            status.git_dir = os.path.realpath(self._index_names()[0].parent)
            differing.append(link)
        for line in os.fsdecode(output).split("\0"):
            if skipped := _FIELDS_BEFORE_PATH.get(line[:1]):
                path, is_folder = self.absolute(line.split(" ", skipped)[-1]), line[-1] == "/"
                # An ignored secrets file is followed, since nothing else has a copy of it.
                is_opaque = is_folder or (line[0] == "!" and not is_secret(Path(path)))
                (status.opaque if is_opaque else differing).append(path)
                if is_folder and line[0] == "?":
                    status.nested.append(path)
            elif line.startswith("# branch.oid ") and not line.endswith("(initial)"):
                status.head = line.rpartition(" ")[2]
        return status, differing + common.exceptions[:_MOST_CHECKED]


def _index_of(listing: bytes, algorithm: str) -> bytes:
    """Build an index of version 3, as gitformat-index(5) gives it, from the output of `ls-files -z --stage --debug`.

    Git's own commands either drop the entries' sizes or keep the names of the other folders.
    """
    entries = []
    for mode, blob, name, size, printed in re.findall(_DEBUG_ENTRY, listing):
        stage_and_valid, extended = int(printed, 16) & 0xB000, int(printed, 16) >> 16 & 0x6000
        flags = stage_and_valid | (0x4000 if extended else 0) | min(len(name), 0xFFF)
        entry = bytes(24) + int(mode, 8).to_bytes(4) + bytes(8) + int(size).to_bytes(4) + bytes.fromhex(blob.decode())
        entry += flags.to_bytes(2) + (extended.to_bytes(2) if extended else b"") + name
        entries.append(entry + bytes(8 - len(entry) % 8))
    body = b"".join([b"DIRC", (3).to_bytes(4), len(entries).to_bytes(4), *entries])
    return body + hashlib.new(algorithm, body, usedforsecurity=False).digest()


def _with_setting(env: Mapping[str, str], name: str) -> dict[str, str]:
    """Return `env` with one more git setting switched on."""
    count = int(text) if (text := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    added = {"GIT_CONFIG_COUNT": str(count + 1), f"GIT_CONFIG_KEY_{count}": name, f"GIT_CONFIG_VALUE_{count}": "true"}
    return {**env, **added}


def _existing(paths: Sequence[str]) -> list[str]:
    return list(filter(os.path.lexists, paths))


def _has_mixed_endings(path: str) -> bool:
    with suppress(OSError, ToolError):
        if os.lstat(path).st_size <= _LARGEST_TEXT and (data := read_bytes(Path(path))) and not is_binary(data):
            return 0 < data.count(b"\r\n") < data.count(b"\n")
    return False


def _common_permissions(paths: Sequence[str]) -> _CommonPermissions:
    found = {}
    for path in paths:
        try:
            found[path] = permissions_of(os.lstat(path))
        except OSError:
            continue
    ranked = [permissions for permissions, _ in Counter(found.values()).most_common()]
    plain = next((mode for mode, _ in ranked if not mode & 0o111), 0o644)
    modes = plain, plain if sys.platform == "win32" else plain | (plain & 0o444) >> 2
    owner = ranked[0].owner if ranked else None
    exceptions = [path for path, each in found.items() if each.mode not in modes or each.owner != owner]
    return _CommonPermissions(modes, owner, exceptions, folder_permissions(paths))
