"""The disk work of the store. Everything here blocks, and every change is made under `locked`."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from octomind_acp.config.reading import read_exact
from octomind_acp.core.codec import printable
from octomind_acp.core.errors import ConfigError, ToolError, UserError
from octomind_acp.features.memory.record import TYPES, Memory, timestamp
from octomind_acp.features.memory.store.format import LARGEST, SAVED, edited, parse, render
from octomind_acp.features.memory.store.places import GLOBAL
from octomind_acp.host.file_lock import file_lock
from octomind_acp.host.files import require_writable, write_private

ARCHIVE = ".archive"
_LOCK_SECONDS = 10
_TRIES = 3


def folders_of(home: Path) -> list[Path]:
    """Return the folders of one home: those of its archive, and last the one of the active memories."""
    return [*(home / ARCHIVE / kind for kind in TYPES), home / ARCHIVE, home]


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Keep other agents out of the store. An editor takes no lock, which `rewrite` allows for."""
    try:
        make_folder(root)
        with file_lock(root / ".lock", _LOCK_SECONDS):
            yield
    except (OSError, ToolError) as error:
        raise UserError(f"The memories in {root} could not be changed: {error}") from None


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def read(root: Path, home: str, path: Path) -> tuple[str, Memory]:
    """Return a file's exact text and its memory. Raises ConfigError, naming the file and the cause."""
    text = read_exact(path, LARGEST)
    try:
        fields = parse(text)
        if "created" not in fields:
            fields["created"] = timestamp(datetime.fromtimestamp(path.stat().st_mtime, UTC))
    except (ValueError, OSError) as error:
        raise ConfigError(f"{path}: {error}") from None
    fields["scope"] = "global" if home == GLOBAL else "scoped"
    name, archived = printable(path.stem), ARCHIVE in path.parts[len(root.parts) :]
    return text, Memory(**fields, id=name, key=f"{home}/{name}", path=str(path), archived=archived)


def create(home: Path, memory: Memory) -> Path:
    """Write a new memory under a free name made of its date and first words, and return its path."""
    words = re.sub(r"[^\w\s-]", "", memory.content[:400].lower())
    slug = re.sub(r"[\s_-]+", "-", words).strip("-")[:40].rstrip("-")
    data = printable(render(memory)).encode()
    try:
        parse(data.decode())
        if len(data) > LARGEST:
            raise ValueError(f"it is larger than the limit of {LARGEST // 1024} KiB")
    except ValueError as error:
        raise UserError(f"The memory was not stored: {error}.") from None
    make_folder(home)
    path = _free(folders_of(home), home, f"{re.sub('[^0-9]', '', memory.created)[:14]}-{slug or 'memory'}")
    write_private(path, data)
    return path


def rewrite(root: Path, home: str, path: Path, change: Callable[[Memory], Memory]) -> None:
    """Apply `change` to the file as it is now, and start again if it is saved meanwhile."""
    real = Path(os.path.realpath(path))
    draft = real.with_name(".octomind-draft.tmp")
    require_writable(real)
    for _ in range(_TRIES):
        text, old = read(root, home, path)
        new = change(old)
        changes = {name: getattr(new, name) for name in SAVED if getattr(new, name) != getattr(old, name)}
        if not (changes := changes | {key: value for key, value in new.extra.items() if old.extra.get(key) != value}):
            return
        if "created" not in parse(text):  # it was the file's time, which this write would move
            changes["created"] = new.created
        write_private(draft, printable(edited(text, changes)).encode())
        try:
            read(root, home, draft)
            if read_exact(real, LARGEST) == text:
                os.replace(draft, real)
                return
        finally:
            draft.unlink(missing_ok=True)
    raise UserError(f"{path} keeps changing, so it was left as it is.")


def move(path: Path, folder: Path) -> Path:
    """Move a file into a folder, under another name if its own is taken."""
    make_folder(folder)
    target = _free([folder], folder, path.stem)
    if path.is_symlink():  # a relative link would point elsewhere from its new folder
        target.symlink_to(os.path.realpath(path))
        path.unlink()
        return target
    return path.rename(target)


def _free(among: list[Path], folder: Path, stem: str) -> Path:
    names = (f"{stem}.md" if number == 1 else f"{stem}-{number}.md" for number in count(1))
    return folder / next(name for name in names if not any(os.path.lexists(each / name) for each in among))
