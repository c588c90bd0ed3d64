"""Finds which memory files have changed since the last look, and reads those."""

import os
from pathlib import Path
from typing import NamedTuple

from octomind_acp.core.errors import ConfigError
from octomind_acp.features.memory.record import Memory
from octomind_acp.features.memory.store.files import folders_of, load
from octomind_acp.features.memory.store.places import Place
from octomind_acp.host.signatures import FileSignature, settled, stamp, stamps

_FEW = 300  # files in a folder whose own stamps can be checked at each prompt


class Shelf(NamedTuple):
    """One folder as it was last seen. The lists run in step; a fault stands for a file that cannot be read."""

    home: str
    folder: str
    stamp: FileSignature = ()
    names: tuple[str, ...] = ()
    stamps: tuple[FileSignature, ...] = ()
    found: tuple[Memory | str, ...] = ()

    @property
    def large(self) -> bool:
        return len(self.names) > _FEW

    def is_current(self) -> bool:
        """A large one may still hold a file that was saved in place."""
        if stamp(self.folder) != self.stamp:
            return False
        return self.large or not self.names or tuple(stamps(self.folder, self.names)) == self.stamps


def shelves_of(place: Place) -> list[Shelf]:
    return [Shelf(home, str(folder)) for home in place.homes for folder in folders_of(place.root / home)]


def rescan(root: Path, shelf: Shelf) -> Shelf:
    """Blocks. A memory that is as it was stays the same object."""
    taken = settled(stamp(shelf.folder))
    try:
        with os.scandir(shelf.folder) as entries:
            listed = (entry.name for entry in entries)
            names = tuple(sorted(name for name in listed if name[-3:].lower() == ".md" and name[0] != "."))
    except (FileNotFoundError, NotADirectoryError):
        names = ()
    except OSError as error:
        return Shelf(*shelf[:2], taken, ("",), ((),), (f"{shelf.folder}: cannot be read: {error.strerror}",))
    now = tuple(stamps(shelf.folder, names))
    if (names, now) == (shelf.names, shelf.stamps):
        return shelf._replace(stamp=taken)
    folder = Path(shelf.folder)
    known = dict(zip(shelf.names, zip(shelf.stamps, shelf.found, strict=True), strict=True))
    marks: list[FileSignature] = []
    found: list[Memory | str] = []
    for name, mark in zip(names, now, strict=True):
        old_mark, item = known.get(name, (None, ""))
        if mark != old_mark:
            mark, fresh = settled(mark), _load(root, shelf.home, folder / name)
            item = item if item == fresh and _extra(item) == _extra(fresh) else fresh
        marks.append(mark)
        found.append(item)
    return Shelf(*shelf[:2], taken, names, tuple(marks), tuple(found))


def _extra(item: Memory | str) -> object:
    return item.extra if isinstance(item, Memory) else None


def _load(root: Path, home: str, path: Path) -> Memory | str:
    try:
        return load(root, home, path)
    except ConfigError as error:
        return str(error) if os.path.lexists(path) else ""
