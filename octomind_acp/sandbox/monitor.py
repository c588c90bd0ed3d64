"""Watches what a mount cannot protect, for as long as any confined process lives."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from octomind_acp.core.codec import printable
from octomind_acp.core.markdown import code

_PAUSE = 0.1  # seconds between looks
_QUIET_LOOKS = 2  # in a row, since a process that is starting or forking can slip past one
_WAY_BACK = "If it is yours, rename it back once every sandboxed command and job has ended."


class SandboxMonitor:
    """Watches the paths that a mount cannot protect while a command runs, and sets aside what appears there."""

    def __init__(self, start: Callable[[Callable[[], Awaitable[None]]], None], warn: Callable[[str], None]) -> None:
        self._start, self._warn = start, warn
        self._gaps: dict[Path, str] = {}  # each with the link that was there
        self._running: Callable[[], bool] | None = None
        self._quiet = 0

    def watch(self, gaps: Sequence[Path], running: Callable[[], bool]) -> None:
        """Watch these paths, where git would find code to run, for as long as `running` says that a command lives."""
        self._disarm()
        self._gaps = {path: _link(path) for path in gaps} | self._gaps
        if self._running is None:
            self._start(self._watch)
        self._running, self._quiet = running, 0

    async def aclose(self) -> None:
        self._running = None
        if self._gaps:
            self._disarm()

    async def _watch(self) -> None:
        while (running := self._running) is not None:
            await anyio.sleep(_PAUSE)
            self._quiet += 1  # first, so that a command that starts during the look resets it
            if await anyio.to_thread.run_sync(running):
                self._quiet = 0
            self._disarm()
            if self._quiet >= _QUIET_LOOKS:
                self._end()

    def _end(self) -> None:
        self._disarm()
        self._gaps, self._running = {}, None

    def _disarm(self) -> None:
        from octomind_acp.sandbox.git import disarm

        for path in [path for path, link in self._gaps.items() if not link or _link(path) != link]:
            try:
                news = [f"It is now {code(str(aside))}. {_WAY_BACK}" for aside in disarm(path)]
            except FileNotFoundError:  # the command is still at work on it
                continue
            except OSError as error:
                news = [f"Read {code(str(path))} before you use git, as it could not be set aside: {error}"]
                del self._gaps[path]
            for each in news:
                found = "A file from which git would run code appeared while a sandboxed command ran."
                self._warn(printable(f"{found} {each}"))


def _link(path: Path) -> str:
    with suppress(OSError):
        return os.readlink(path)
    return ""
