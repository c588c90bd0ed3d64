"""The lock by which processes keep each other out of a file. The system releases it if its holder is killed.

The `filelock` library does not serve, because every session locks its log as it opens. Importing that library would
slow each start, and on Windows it locks a file's first byte, so that nothing else could read the log.
"""

import math
import os
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import BinaryIO

import anyio

_RETRY_EVERY = 0.01  # seconds


def try_lock(fd: int) -> bool:
    """Lock an open file until it is closed. Returns False if it is locked already."""
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(fd, 2**30, os.SEEK_SET)  # a locked byte cannot be read, so lock one far past the end
            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


@contextmanager
def file_lock(path: Path, timeout: float) -> Iterator[None]:
    """Hold a lock file, which is made if need be, and block until it is free. Raises TimeoutError or OSError."""
    deadline = time.monotonic() + timeout
    with _open(path) as file:
        while not try_lock(file.fileno()):
            _check_deadline(deadline, path)
            time.sleep(_RETRY_EVERY)
        yield


@asynccontextmanager
async def async_file_lock(path: Path, timeout: float = math.inf, interval: float = _RETRY_EVERY) -> AsyncIterator[None]:
    """Hold a lock file as `file_lock` does, but let other tasks run during the wait."""
    deadline = time.monotonic() + timeout
    with _open(path) as file:
        while not try_lock(file.fileno()):
            _check_deadline(deadline, path)
            await anyio.sleep(interval)
        yield


def _check_deadline(deadline: float, path: Path) -> None:
    if time.monotonic() >= deadline:
        raise TimeoutError(f"another process holds {path}")


def _open(path: Path) -> BinaryIO:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600), "wb")
