"""Adds entries to `taps.toml` and removes them, keeping the rest of the file as it is."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from octomind_acp.agents.tap_sync import lock_path
from octomind_acp.agents.taps import MAX_BYTES, Tap, clone_folder, known_taps, register_path
from octomind_acp.config.reading import read_exact
from octomind_acp.config.toml_editor import Node, TomlEditor, rewrite
from octomind_acp.core.errors import UserError
from octomind_acp.host.file_lock import file_lock
from octomind_acp.host.files import write_atomic

_TIMEOUT = 30  # seconds


@contextmanager
def changing_taps(data_dir: Path) -> Iterator[None]:
    """Hold the lock on the taps, which keeps out syncs and other commands."""
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with file_lock(lock_path(data_dir), _TIMEOUT):
            yield
    except TimeoutError:
        raise UserError("Another octomind is updating the taps. Try again in a moment.") from None


def tap_named(data_dir: Path, name: str) -> Tap | None:
    """Find a tap by its name. As on GitHub, letter case makes no difference."""
    return next((tap for tap in known_taps(data_dir) if tap.name.lower() == name.lower()), None)


def register(data_dir: Path, name: str, local: Path | None, prepare: Callable[[], None]) -> None:
    """Add a tap to `taps.toml` unless it is there. `prepare` makes its folder, once the entry is known to fit."""
    entry = {"name": name} | ({"local_path": str(local)} if local else {})
    known, folder = tap_named(data_dir, name), local or clone_folder(data_dir, name)

    def change(root: Node, _: TomlEditor) -> None:
        if known and _places(root, name):
            if known.folder != folder:
                raise UserError(
                    f"{known.name} is tapped already, at {known.folder}. Run `octomind untap {name}` first."
                )
        elif root.get("taps"):
            root["taps"].append(entry)
        else:
            root.pop("taps", None)
            root["taps"] = [entry]

    text = _edited(data_dir, change)
    prepare()
    _save(data_dir, text)


def unregister(data_dir: Path, name: str) -> None:
    def change(root: Node, _: TomlEditor) -> None:
        for place in reversed(_places(root, name)):
            del root["taps"][place]
        if not root.get("taps"):
            root.pop("taps", None)

    _save(data_dir, _edited(data_dir, change))


def _places(root: Node, name: str) -> list[int]:
    return [place for place, entry in enumerate(root.get("taps", [])) if entry["name"].strip().lower() == name.lower()]


def _edited(data_dir: Path, change: Callable[[Node, TomlEditor], None]) -> str:
    path = register_path(data_dir)
    return rewrite(path, read_exact(path, MAX_BYTES) if os.path.lexists(path) else "", change)


def _save(data_dir: Path, text: str) -> None:
    write_atomic(register_path(data_dir).resolve(), text.encode())
