"""Which taps are installed, and where."""

import os
import tomllib
from pathlib import Path
from typing import NamedTuple

from octomind_acp.config.reading import read_text
from octomind_acp.core.errors import ConfigError

PUBLIC = "muvon/tap"
_MAX_BYTES = 256 * 1024


class Tap(NamedTuple):
    name: str  # user/repo
    folder: Path


BUILT_IN = Tap("built-in", Path(__file__).parent.parent / "tap")


def find_taps(data_dir: Path) -> list[Tap]:
    """In the order in which they are searched: those of `taps.toml`, a clone of the public tap, then our own."""
    taps = {tap.name: tap for tap in _registered(data_dir)}
    taps.setdefault(PUBLIC, Tap(PUBLIC, clone_folder(data_dir, PUBLIC)))
    return [*(tap for tap in taps.values() if os.path.isdir(tap.folder)), BUILT_IN]


def clone_folder(data_dir: Path, name: str) -> Path:
    user, _, repo = name.partition("/")
    return data_dir / "taps" / user / f"octomind-{repo}"


def _registered(data_dir: Path) -> list[Tap]:
    if not os.path.lexists(path := data_dir / "taps.toml"):
        return []
    try:
        return [
            Tap(entry["name"], Path(entry.get("local_path") or clone_folder(data_dir, entry["name"])))
            for entry in tomllib.loads(read_text(path, _MAX_BYTES)).get("taps", [])
        ]
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise ConfigError(f'{path}: each [[taps]] entry needs name = "user/repo", and may have a local_path') from None
