"""Keeps the files that an undo is about to remove or overwrite, since any of them may be the only copy."""

import io
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import BinaryIO

from octomind_acp.core.redaction import Redactor
from octomind_acp.host.undo.versions import Reader, stamp_of

_CHUNK, _OVERLAP = 2**20, 64 * 2**10  # the overlap finds a key that lies across two chunks
_WORD = re.compile(rb"[\w-]+")


class Rescues:
    """One folder for each undo, named after its time on the clock that turns use."""

    def __init__(self, folder: Path, redact: Redactor) -> None:
        self._folder, self._redact = folder, redact

    def would_lose_key(self, path: str, coming_back: Callable[[], bytes | None]) -> bool:
        """Whether the file holds a provider key that its earlier bytes lack. A copy never has the key."""
        try:
            with _opened(path) as file:
                if not holds_key(file, self._redact):
                    return False
                file.seek(0)
                data = file.read(_CHUNK + 1)
        except OSError:
            return False  # `keep` will say why
        hidden = set(_WORD.findall(data)) - set(_WORD.findall(self._redact.in_bytes(data)))
        earlier = coming_back() or b""
        return len(data) > _CHUNK or not hidden or not all(word in earlier for word in hidden)

    def keep(self, paths: Iterable[str], cwd: Path) -> Path | None:
        """Copy those of `paths` that exist, if any, and say where. Raises OSError, and then leaves no folder."""
        reader, folder = Reader(lambda digest, data: False), self._folder / str(time.time_ns() // 1000)
        statuses = {path: reader.status(path) for path in paths}
        present = {path: status for path, status in statuses.items() if status and _has_content(status)}
        try:
            for path, name in _relative(present, cwd).items():
                self._copy(path, folder / name)
            for path, status in present.items():
                if stamp_of(os.lstat(path)) != stamp_of(status):
                    raise OSError(f"{path} changed while it was copied")
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return folder if present else None

    def prune(self, turns: Iterable[int], most: int) -> None:
        """An undo counts as a turn, so that undoing again and again also makes room."""
        folders = {int(path.name): path for path in self._folder.glob("*") if path.name.isdecimal()}
        for moment in folders.keys() & sorted([*turns, *folders])[:-most]:
            shutil.rmtree(folders[moment], ignore_errors=True)

    def _copy(self, path: str, copy: Path) -> None:
        for parent in reversed(copy.relative_to(self._folder).parents):
            (self._folder / parent).mkdir(0o700, exist_ok=True)
        copy.touch(0o600, exist_ok=False)
        with _opened(path) as file, copy.open("wb") as out:
            has_key = holds_key(file, self._redact)
            file.seek(0)
            if has_key:
                out.write(self._redact.in_bytes(file.read()))
            else:
                shutil.copyfileobj(file, out)


def _opened(path: str) -> BinaryIO:
    """A link reads as a file that holds its target, so that no copy leads out of its folder. A pipe reads as empty."""
    if os.path.islink(path):
        return io.BytesIO(os.fsencode(os.readlink(path)))
    return open(path, "rb") if os.path.isfile(path) else io.BytesIO()


def holds_key(file: BinaryIO, redact: Redactor) -> bool:
    window = b""
    while chunk := file.read(_CHUNK):
        window = window[-_OVERLAP:] + chunk
        if redact.in_bytes(window) != window:
            return True
    return False


def _has_content(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def _relative(paths: Collection[str], cwd: Path) -> dict[str, Path]:
    """From the nearest folder that holds `cwd` and all the paths, so that no two get the same name."""
    try:
        top = os.path.commonpath([os.path.realpath(cwd), *paths])
    except ValueError:  # on Windows, two drives have no such folder
        return {path: Path(path.replace(":", "").lstrip("\\?")) for path in paths}
    return {path: Path(path).relative_to(top) for path in paths}
