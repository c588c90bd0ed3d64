"""Tells from its status whether a file or folder may have changed."""

import os
import time
from collections.abc import Iterable, Mapping

FileSignature = tuple[int, ...]  # empty for what cannot be reached
UNSETTLED = (0,)  # equal to no real signature


def signature_of(path: str, folder: int | None = None) -> FileSignature:
    """Return the signature of a path, which may be relative to the descriptor `folder`."""
    try:
        status = os.stat(path, dir_fd=folder)
    except (OSError, ValueError):
        return ()
    return _signature(status)


def signature_text(status: os.stat_result) -> str:
    """Return a file's signature as text, which is how the undo records and the word index store it."""
    return ":".join(map(str, _signature(status)))


def _signature(status: os.stat_result) -> FileSignature:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino, status.st_mode


def signatures_in(folder: str, names: Iterable[str]) -> list[FileSignature]:
    """Return the signatures of a folder's entries. A descriptor saves resolving the whole path for each."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | getattr(os, "O_DIRECTORY", 0))
    except OSError:  # always, on Windows
        return [signature_of(os.path.join(folder, name)) for name in names]
    try:
        return [signature_of(name, descriptor) for name in names]
    finally:
        os.close(descriptor)


def any_changed(known: Mapping[str, FileSignature]) -> bool:
    """Say whether any of these paths now has another signature."""
    return any(signature_of(path) != then for path, then in known.items())


def settled(taken: FileSignature) -> FileSignature:
    """Return the signature to remember, which is UNSETTLED while a second save could get the same time."""
    now = time.time_ns()
    for moment in taken[:2]:
        tick = 0.05e9 if moment % 10_000_000 else 2.1e9  # a round time suggests FAT, HFS+ or the like
        if abs(now - moment) < tick:
            return UNSETTLED
    return taken
