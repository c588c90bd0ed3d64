"""Which folders hold the memories of a project and a role."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from octomind_acp.config.reading import read_text
from octomind_acp.core.errors import ConfigError
from octomind_acp.host.git import find_root

GLOBAL = "_"
_OURS = re.compile(r".*@[0-9a-f]{12}")
_OWNER = ".for-"  # with a project's own folder, names an empty file in a plain folder
_ORIGIN = re.compile(r'^\s*\[remote "origin"\][^[]*?^\s*url\s*=\s*(.+)', re.MULTILINE)
_ADDRESS = re.compile(r"(?:\w[\w+]*://)?(?:[^/]*@)?([\w.-]{2,})(?::\d+/|[:/])/*(.+?)(?:\.git)?/*")
_LARGEST = 2**20


class Place(NamedTuple):
    """`homes` are relative to `root`. New scoped memories go to the first, and the last is the global one."""

    root: Path
    project: str
    role: str
    homes: tuple[str, ...]
    withheld: tuple[str, ...] = ()  # homes of this folder name that belong to another project


def locate(root: Path, cwd: Path, tag: str) -> Place:
    """A repository is known by its origin, so clones share. What it learned before it had one still loads."""
    real, role = Path(os.path.realpath(cwd)), _safe(tag.partition(":")[0])
    top, origin = _repository(real)
    folders = [_folder(identity) for identity in (origin, top.as_posix()) if identity]
    # Plain names are what Octomind itself and people use.
    names = [name for name in (cwd.name, top.name) if name not in ("", "..", GLOBAL) and not _OURS.fullmatch(name)]
    ours = {name: _claim(root / name, folders) for name in names}
    homes = [f"{folder}/{role}" for folder in (*folders, *filter(ours.get, ours))]
    return Place(root, top.name, role, (*homes, GLOBAL), tuple(f"{name}/{role}" for name in ours if not ours[name]))


def _claim(plain: Path, folders: list[str]) -> bool:
    """Nothing in a plain folder tells which project it is about, so it goes to the first that finds it."""
    with suppress(OSError):
        owners = {name.removeprefix(_OWNER) for name in os.listdir(plain) if name.startswith(_OWNER)}
        if owners and owners.isdisjoint(folders):
            return False
        for folder in set(folders) - owners:  # so that it follows a new origin, and a move
            (plain / f"{_OWNER}{folder}").touch(0o600)
    return True


def _repository(cwd: Path) -> tuple[Path, str]:
    """The main work tree, and its origin with no login or scheme. Read from the files, since git takes 10 ms."""
    if not (top := find_root(cwd)):
        return cwd, ""
    git = top / ".git"
    with suppress(ConfigError):
        git = top / read_text(git, _LARGEST).removeprefix("gitdir:").strip()
        git = Path(os.path.realpath(git / read_text(git / "commondir", _LARGEST).strip()))
        top = git.parent if git.name == ".git" else git
    with suppress(ConfigError):
        url = _ORIGIN.search(read_text(git / "config", _LARGEST))
        if url and not url[1].startswith(".") and (address := _ADDRESS.fullmatch(url[1].strip()[:1000])):
            return top, f"{address[1]}/{address[2]}".lower()
    return top, ""


def _folder(identity: str) -> str:
    return f"{_safe(identity.rpartition('/')[2])}@{hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]}"


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "-", name)[:48].strip(".") or "unnamed"
