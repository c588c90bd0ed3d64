"""Picks the entries under a folder that a listing or search covers: not ignored, not hidden, matching a glob."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio.from_thread
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from octomind_acp.core.errors import ToolError
from octomind_acp.host.files import read_bytes
from octomind_acp.host.git import find_root
from octomind_acp.host.text import Document
from octomind_acp.host.workspace import Workspace


class _Rule(NamedTuple):
    start: int  # the length of its folder's path
    regex: re.Pattern[str]
    folders_only: bool
    ignores: bool


_Rules = tuple[_Rule, ...]  # the innermost file's last line first
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_GLOBS = 256


class Tree:
    """Walks a real folder through a filter. Names are relative to it, with "/". Use it in a worker thread."""

    def __init__(self, workspace: Workspace, root: Path, pattern: str | None, hidden: bool, depth: int | None) -> None:
        self.root = root
        self.hidden = hidden or bool(re.search(r"(^|[/{,])\.[^/]", pattern or ""))  # a glob may ask for a dotfile
        self._workspace = workspace
        self._depth = depth
        self._glob = _Glob(pattern, root) if pattern else None
        self._prefix = _with_slash(root)
        repository = find_root(root)
        above = _rules_above(root, repository or workspace.root_of(root) or root)
        own = _with_rules_of(self._prefix, ())
        # Whoever names an ignored folder wants to see into it: one under node_modules, or a venv with its lone `*`.
        is_top = root in (repository, workspace.root_of(root))  # where a lone `*` keeps all but a few files private
        self.ignores_itself = own == (_rule(self._prefix, "*"),) and not is_top
        self.follows_repository = repository is not None and above is not None and not self.ignores_itself
        self._rules: dict[str, _Rules | None] = {"": () if self.ignores_itself else (*own, *(above or ()))}

    def walk(self) -> Iterator[str]:
        """Yield the names, shallowest first, and follow no link. Folders end in "/", and a glob leaves them out."""
        folders = deque([""])
        while folders:
            anyio.from_thread.check_cancelled()
            folder = folders.popleft()
            for name in self._entries(folder):
                if not self._shows(name, folder):
                    continue
                is_folder = name.endswith("/")
                if self._glob is None or (not is_folder and self._glob.matches(name)):
                    yield name
                if is_folder and self._rules_in(name) is not None:
                    folders.append(name)

    def searchable(self, names: Iterable[str]) -> list[str]:
        """Keep the files that the walk would give and whose lines may be shown, and sort them."""
        kept = []
        for name in names:
            anyio.from_thread.check_cancelled()
            if (self._glob is None or self._glob.matches(name)) and self._shows(name, _parent(name)):
                path = self.root / name
                # Windows junctions are followed by programs that skip links.
                if not self._workspace.holds_secrets(path) and os.path.realpath(path) == str(path):
                    kept.append(name)
        return sorted(kept)

    def admits(self, name: str) -> bool:
        """Say whether a search enters this folder or may show this file, leaving the glob and links aside."""
        if name.endswith("/"):
            return self._rules_in(name) is not None
        return self._shows(name, _parent(name)) and not self._workspace.holds_secrets(self.root / name)

    def _entries(self, folder: str) -> list[str]:
        try:
            with os.scandir(self._prefix + folder) as entries:
                return sorted(folder + entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)
        except OSError:
            if not folder:
                raise
            return []

    def _shows(self, name: str, folder: str) -> bool:
        own = name[len(folder) :]
        if own in (".git", ".git/") or (own.startswith(".") and not self.hidden):
            return False
        rules = self._rules_in(folder)
        return rules is not None and not _ignored(self._prefix + name, rules)

    def _rules_in(self, folder: str) -> _Rules | None:
        """Return the ignore rules in force in a folder, or None when it is not to be entered."""
        if folder not in self._rules:
            parent = _parent(folder)
            entered = (
                (self._depth is None or folder.count("/") < self._depth)
                and self._shows(folder, parent)
                # A file in it is judged, since a folder named .env is usually a virtual environment.
                and not self._workspace.holds_secrets(self.root / folder / "file")
            )
            self._rules[folder] = _with_rules_of(self._prefix + folder, self._rules[parent] or ()) if entered else None
        return self._rules[folder]


def _parent(name: str) -> str:
    return name[: name.rfind("/", 0, -1) + 1]


def _with_slash(folder: Path) -> str:
    return folder.as_posix().rstrip("/") + "/"


def _rules_above(root: Path, top: Path) -> _Rules | None:
    """Return the rules of the folders from `top` down to the parent of `root`, or None when they ignore `root`."""
    rules = _with_rules_of(_with_slash(top), (), ".git/info/exclude")
    for part in root.relative_to(top).parts:
        rules = _with_rules_of(_with_slash(top), rules)
        top /= part
        if _ignored(_with_slash(top), rules):
            return None
    return rules


def _with_rules_of(folder: str, outer: _Rules, file: str = ".gitignore") -> _Rules:
    lines = []
    with suppress(OSError, ToolError):
        lines = Document.decode(read_bytes(Path(folder + file)) or b"").text.splitlines()
    return (*filter(None, (_rule(folder, line) for line in reversed(lines))), *outer)


def _rule(folder: str, line: str) -> _Rule | None:
    line = re.sub(r"(?<!\\) +$", "", line)
    # For a last part of only stars, pathspec's regex would match just the start of a path.
    glob = re.sub(r"(^!?|/)\*\*$", r"\1**/*", line.removesuffix("/"))
    with suppress(ValueError, re.error):  # git skips a malformed line too
        pattern = GitIgnoreSpecPattern(re.sub(r"(^!?|/)\*$", r"\1?*", glob))
        if pattern.regex:
            return _Rule(len(folder), pattern.regex, line.endswith("/"), bool(pattern.include))
    return None


def _ignored(path: str, rules: _Rules) -> bool:
    """Say whether the rules ignore an entry by its own path, as git does. pathspec would misread `*` with `!*/`."""
    name, is_folder = path.removesuffix("/"), path.endswith("/")
    for start, regex, folders_only, ignores in rules:
        if (is_folder or not folders_only) and regex.fullmatch(name[start:]):
            return ignores
    return False


class _Glob:
    """A glob in .gitignore's syntax, with {a,b} added. A leading "!" picks everything else.

    It covers the files below a folder only if it ends in "/" or a plain name, so `*.js` leaves out `chart.js/LICENSE`.
    """

    def __init__(self, pattern: str, root: Path) -> None:
        self._negated = pattern.startswith("!")
        anchored = re.sub(rf"^(\./|{re.escape(_with_slash(root))})", "/", pattern.removeprefix("!"))
        self._for_files: list[re.Pattern[str]] = []
        self._for_folders: list[re.Pattern[str]] = []
        for glob in filter(None, _alternatives(anchored)):
            if (rule := _rule("", re.sub("^#", r"\\#", glob))) is None:
                raise ToolError(f"`pattern` is not a valid glob: {glob}")
            if not rule.folders_only:
                self._for_files.append(rule.regex)
            if not re.search(r"[*?\[][^/]*$", glob):
                self._for_folders.append(rule.regex)

    def matches(self, name: str) -> bool:
        folders = (name[:end] for end, character in enumerate(name) if character == "/")
        found = any(regex.fullmatch(name) for regex in self._for_files) or (
            bool(self._for_folders) and any(regex.fullmatch(each) for each in folders for regex in self._for_folders)
        )
        return found != self._negated


def _alternatives(pattern: str) -> list[str]:
    """Expand each {a,b} in a glob."""
    globs, pending = [], [pattern]
    while pending:
        glob = pending.pop()
        if braces := _BRACES.search(glob):
            pending += [glob[: braces.start()] + choice + glob[braces.end() :] for choice in braces[1].split(",")]
        else:
            globs.append(glob)
        if len(globs) > _MOST_GLOBS:
            raise ToolError(f"`pattern` has more than {_MOST_GLOBS} alternatives.")
    return globs
