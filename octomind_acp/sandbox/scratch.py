"""The temp folder of a session's confined commands."""

import os
import tempfile
from pathlib import Path

import anyio.to_thread


class ScratchFolder:
    """A temp folder that is made at its first use, and outlives a change of config."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def path(self) -> Path:
        if self._folder is None:
            parent = os.path.realpath(tempfile.gettempdir())
            self._folder = tempfile.TemporaryDirectory(prefix="octomind-", dir=parent, ignore_cleanup_errors=True)
        return Path(self._folder.name)

    async def aclose(self) -> None:
        """Remove the folder."""
        if self._folder:
            await anyio.to_thread.run_sync(self._folder.cleanup)
