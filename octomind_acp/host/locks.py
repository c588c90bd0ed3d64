"""Lets one writer at a time change a file, among all sessions and agent processes of a user."""

import hashlib
import os
import stat
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from octomind_acp.core.errors import ToolError
from octomind_acp.host.buffers import SAVE_TIMEOUT
from octomind_acp.host.file_lock import async_file_lock

_TIMEOUT = SAVE_TIMEOUT + 30  # seconds; the holder may be waiting for its editor
_NAME_DIGITS = 4  # bounds the number of lock files; two files that share one only wait for each other
_RELOAD_SECONDS = 60  # how long an editor may take to reload a file
_MOST_VERSIONS = 256


@asynccontextmanager
async def write_lock(real: Path) -> AsyncIterator[None]:
    """Hold the lock of a file, which need not exist. The system releases it if the process is killed."""
    async with AsyncExitStack() as held:
        try:
            await held.enter_async_context(async_file_lock(_state_path(real, ".lock"), _TIMEOUT))
        except TimeoutError:
            raise ToolError(f"Another session has been writing {real} for too long. Nothing was done.") from None
        yield


@asynccontextmanager
async def write_locks(reals: Iterable[Path]) -> AsyncIterator[None]:
    """Hold the locks of several files. Each is taken once and in a fixed order, so that no holders deadlock."""
    async with AsyncExitStack() as stack:
        for _, real in sorted({_state_path(real, ".lock"): real for real in reals}.items()):
            await stack.enter_async_context(write_lock(real))
        yield


def note_write(real: Path, old_digest: str, new_digest: str) -> None:
    """Tell other processes which text a write replaces, since their editors may still hold it. Call under the lock."""
    versions = [*replaced_texts(real, old_digest), old_digest, new_digest]
    with suppress(OSError):
        _state_path(real, ".versions").write_text(" ".join(versions[-_MOST_VERSIONS:]), "ascii")


def replaced_texts(real: Path, current_digest: str) -> list[str]:
    """Return the digests of the texts that agents have just replaced on the way to the file's current text."""
    with suppress(OSError, ToolError):
        path = _state_path(real, ".versions")
        versions = path.read_text("ascii", "replace").split()
        if versions[-1:] == [current_digest] and time.time() - path.stat().st_mtime < _RELOAD_SECONDS:
            return versions[:-1]
    return []


def _state_path(real: Path, suffix: str) -> Path:
    """Return the path of a file's lock or version list.

    A file with hard links is known by its inode. Any other gets a new inode with each write, so its path counts.
    """
    key = str(real).casefold()
    with suppress(OSError):
        if (status := os.lstat(real)).st_nlink > 1:
            key = f"{status.st_dev}:{status.st_ino}"
    return _folder() / (hashlib.sha256(os.fsencode(key)).hexdigest()[:_NAME_DIGITS] + suffix)


def _folder() -> Path:
    """Return the folder of the locks. Editors start agents with different data folders, HOME and TMPDIR."""
    if sys.platform == "win32":
        folder = Path(tempfile.gettempdir(), "octomind-locks")
        folder.mkdir(exist_ok=True)
    else:
        folder = Path("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir(), f"octomind-locks-{os.getuid()}")
        with suppress(FileExistsError):
            folder.mkdir(0o700)
        status = folder.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
            raise ToolError(f"Files cannot be locked for editing: {folder} is not a folder of this user. Remove it.")
    return folder
