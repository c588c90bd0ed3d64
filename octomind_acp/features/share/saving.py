"""Puts a transcript into a new file that only its owner can read."""

import itertools
import os
from contextlib import suppress
from pathlib import Path

from octomind_acp.core.errors import UserError
from octomind_acp.core.markdown import code


def save(page: str, wanted: str, cwd: Path, usual: Path, name: str) -> Path:
    """`wanted` is a file or a folder, as typed. In a folder, the file gets the first free name that starts so."""
    wanted = wanted.strip().strip("\"'")
    path = cwd / os.path.expanduser(wanted) if wanted else usual
    try:
        if not wanted:
            usual.mkdir(mode=0o700, exist_ok=True)
        if path.is_dir() or wanted.endswith(("/", os.sep)):
            return _create_in(path, name, page)
        return _create(path, page)
    except FileExistsError:
        raise UserError(f"{code(str(path))} exists, and is left as it is. Give another name.") from None
    except OSError as error:
        raise UserError(f"Cannot save the transcript to {code(str(path))}: {error.strerror}.") from None
    except ValueError:
        raise UserError(f"{code(ascii(wanted))} is not a path.") from None


def _create_in(folder: Path, name: str, page: str) -> Path:
    numbers = itertools.count(2)
    path = folder / f"{name}.html"
    while True:
        with suppress(FileExistsError):
            return _create(path, page)
        path = folder / f"{name}-{next(numbers)}.html"


def _create(path: Path, page: str) -> Path:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(page.encode(errors="replace"))
    except OSError:
        path.unlink()  # half a transcript would pass for a whole one
        raise
    return path
