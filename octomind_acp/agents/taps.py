"""Finds which taps are installed, and where."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from octomind_acp.config.loading import parse_toml
from octomind_acp.config.reading import read_text
from octomind_acp.core.errors import ConfigError

PUBLIC = "muvon/tap"
MAX_BYTES = 256 * 1024
# It becomes two folders and part of a URL. Windows would drop a last dot.
_NAME = r"[A-Za-z0-9][\w-]{0,38}/\w[\w.-]{0,90}(?<!\.)"


class Tap(NamedTuple):
    """A folder of agents, capabilities, skills and workflows."""

    name: str  # user/repo
    folder: Path


BUILT_IN = Tap("built-in", Path(__file__).parent.parent / "tap")


def find_taps(data_dir: Path) -> list[Tap]:
    """List the taps in search order: those of `taps.toml`, a clone of the public tap, then the built-in one."""
    return [*(tap for tap in _candidates(data_dir, _text(data_dir)) if os.path.isdir(tap.folder)), BUILT_IN]


def known_taps(data_dir: Path) -> list[Tap]:
    """List the taps that the user added, even those whose folder is gone."""
    listed = [tap for tap, _ in _entries(data_dir, _text(data_dir))]
    return list(dict.fromkeys([*listed, *find_taps(data_dir)[:-1]]))


def is_mirror(tap: Tap, data_dir: Path) -> bool:
    """Return whether we may update the tap's folder. One that is linked, or in a `local_path`, is the user's."""
    if tap.folder != clone_folder(data_dir, tap.name) or any(map(os.path.islink, (tap.folder, tap.folder.parent))):
        return False
    local = [os.path.realpath(each.folder) for each, is_local in _entries(data_dir, _text(data_dir)) if is_local]
    return not any(Path(folder).is_relative_to(os.path.realpath(tap.folder)) for folder in local)


def tap_name(text: str) -> str:
    """Check and normalise the name of a tap. Raises ConfigError."""
    if not re.fullmatch(_NAME, name := text.strip(), re.ASCII):
        raise ConfigError(f"{text[:200]!r} is not a tap's name. Write user/repo, in letters, digits, - and _.")
    return PUBLIC if name.lower() == PUBLIC else name


def clone_folder(data_dir: Path, name: str) -> Path:
    user, _, repo = name.partition("/")
    return data_dir / "taps" / user / f"octomind-{repo}"


def register_path(data_dir: Path) -> Path:
    return data_dir / "taps.toml"


def _text(data_dir: Path) -> str:
    return read_text(register_path(data_dir), MAX_BYTES) if os.path.lexists(f"{data_dir}/taps.toml") else ""


@lru_cache(maxsize=1)
def _candidates(data_dir: Path, text: str) -> tuple[Tap, ...]:
    taps = [tap for tap, _ in _entries(data_dir, text)]
    unlisted = [] if any(tap.name == PUBLIC for tap in taps) else [Tap(PUBLIC, clone_folder(data_dir, PUBLIC))]
    return (*taps, *unlisted)


def _entries(data_dir: Path, text: str) -> list[tuple[Tap, bool]]:
    """Parse `taps.toml` into the first tap of each name, and whether it has a `local_path`."""
    path = register_path(data_dir)
    entries = parse_toml(path, text).get("taps", [])
    if not isinstance(entries, list):
        raise ConfigError(f"{path}: taps: write each as [[taps]], in double brackets")
    found: dict[str, tuple[Tap, bool]] = {}
    for number, entry in enumerate(entries, 1):
        try:
            tap = _tap(data_dir, entry)
        except ConfigError as fault:
            raise ConfigError(f"{path}: [[taps]] entry {number}: {fault}") from None
        found.setdefault(tap.name.lower(), (tap, bool(entry.get("local_path"))))
    return list(found.values())


def _tap(data_dir: Path, entry: object) -> Tap:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise ConfigError('needs name = "user/repo"')
    name, local = tap_name(entry["name"]), entry.get("local_path", "")
    if not isinstance(local, str) or "\0" in local:
        raise ConfigError("local_path should be a folder's path, in quotes")
    # Never relative to the working directory, where any project could supply the tap.
    return Tap(name, data_dir / os.path.expanduser(local) if local else clone_folder(data_dir, name))
