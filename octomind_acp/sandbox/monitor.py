"""Watches what a mount cannot protect, for as long as any confined process lives."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from octomind_acp.core.codec import printable
from octomind_acp.core.markdown import code

Quarantine = Callable[[Path], list[Path]]  # sets aside what is at a path, and returns where it went

_PAUSE = 0.1  # seconds between checks
_QUIET_CHECKS = 2  # in a row, since a process that is starting or forking can slip past one
_HOW_TO_RESTORE = "If it is yours, rename it back once every sandboxed command and job has ended."


class SandboxMonitor:
    """Watches the paths that a mount cannot protect while a command runs, and sets aside what appears there."""

    def __init__(self, start: Callable[[Callable[[], Awaitable[None]]], None], warn: Callable[[str], None]) -> None:
        self._start, self._warn = start, warn
        self._paths: dict[Path, str] = {}  # each with the target of the link that was there, if any
        self._running: Callable[[], bool] | None = None
        self._quarantine: Quarantine = lambda _: []
        self._quiet = 0  # checks in a row that found no confined process

    def watch(self, paths: Sequence[Path], running: Callable[[], bool], quarantine: Quarantine) -> None:
        """Watch paths where git would find code to run, for as long as `running` says that a command lives."""
        self._quarantine = quarantine
        self._check()
        self._paths = {path: _link(path) for path in paths} | self._paths
        if self._running is None:
            self._start(self._watch)
        self._running, self._quiet = running, 0

    async def aclose(self) -> None:
        self._running = None
        self._check()

    async def _watch(self) -> None:
        while (running := self._running) is not None:
            await anyio.sleep(_PAUSE)
            self._quiet += 1  # first, so that a command that starts during the check resets it
            if await anyio.to_thread.run_sync(running):
                self._quiet = 0
            self._check()
            if self._quiet >= _QUIET_CHECKS:
                self._check()  # again, for a path that was changing during the last check
                self._paths, self._running = {}, None

    def _check(self) -> None:
        for path in [path for path, link in self._paths.items() if not link or _link(path) != link]:
            try:
                messages = [f"It is now {code(str(aside))}. {_HOW_TO_RESTORE}" for aside in self._quarantine(path)]
            except FileNotFoundError:  # the command is still at work on it
                continue
            except OSError as error:
                messages = [f"Read {code(str(path))} before you use git, as it could not be set aside: {error}"]
                del self._paths[path]
            for each in messages:
                found = "A file from which git would run code appeared while a sandboxed command ran."
                self._warn(printable(f"{found} {each}"))


def _link(path: Path) -> str:
    with suppress(OSError):
        return os.readlink(path)
    return ""
