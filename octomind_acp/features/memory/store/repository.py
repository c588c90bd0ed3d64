"""Reads what identifies a git repository from its files, since running git takes 10 ms."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from octomind_acp.config.reading import read_text
from octomind_acp.core.errors import ConfigError
from octomind_acp.host.git import find_root

_REMOTE = re.compile(r'^\s*\[remote "([^"\n]+)"\][^[]*?^\s*url\s*=\s*(.+)', re.MULTILINE)
_ADDRESS = re.compile(r"(?:\w[\w+]*://)?(?:[^/]*@)?([\w.-]{2,})(?::\d+/|[:/])/*(.+?)(?:\.git)?/*")
_LARGEST = 2**20


class Repository(NamedTuple):
    """One clone with its worktrees. Addresses have no scheme or login, so those of ssh and https are equal."""

    top: Path  # the main work tree, or the folder itself when it is in no repository
    clone_id: str  # outlasts any change of remotes, and differs for a new clone at the same path
    created: float  # the Unix time of `git init` or `git clone`
    remotes: dict[str, str]  # addresses by name
    cloned_from: str


def read_repository(cwd: Path) -> Repository:
    if not (top := find_root(cwd)):
        return Repository(cwd, "", 0, {}, "")
    git = top / ".git"
    with suppress(ConfigError):
        git = top / read_text(git, _LARGEST).removeprefix("gitdir:").strip()
        git = Path(os.path.realpath(git / read_text(git / "commondir", _LARGEST).strip()))
        top = git.parent if git.name == ".git" else git
    remotes: dict[str, str] = {}
    with suppress(ConfigError):
        for name, url in _REMOTE.findall(read_text(git / "config", _LARGEST)):
            remotes.setdefault(name, _address(url))
    return Repository(top, *_creation(git), remotes, _cloned_from(git))


def _creation(git: Path) -> tuple[str, float]:
    """A clone's id and age, from the git folder's inode and, since inodes are reused, a file that git writes once."""
    for name in ("description", "objects/info"):  # a repository made without a template has only the second
        with suppress(OSError):
            written = (git / name).stat()
            return f"{git.stat().st_ino}-{written.st_mtime_ns}", written.st_mtime
    return "", 0


def _cloned_from(git: Path) -> str:
    """The address in the first line of the reflog."""
    if not os.path.isfile(reflog := git / "logs" / "HEAD"):
        return ""
    with suppress(OSError), reflog.open(encoding="utf-8", errors="replace") as file:
        return _address(file.readline(_LARGEST).partition("\tclone: from ")[2])
    return ""


def _address(url: str) -> str:
    """The host and path of a URL. A local path has none."""
    found = None if url.startswith(".") else _ADDRESS.fullmatch(url.strip()[:1000])
    return f"{found[1]}/{found[2]}".lower() if found else ""
