"""Watches what a mount cannot protect, for as long as any confined process lives."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio

from octomind_acp.core.codec import printable
from octomind_acp.core.feature import Upkeep
from octomind_acp.core.markdown import code
from octomind_acp.sandbox.policy import Exposure

_PAUSE = 0.1  # seconds between looks
_QUIET_LOOKS = 2  # in a row, since a process that is starting or forking can slip past one
_WAY_BACK = "If it is yours, rename it back once every sandboxed command and job has ended."


class SandboxMonitor:
    """A sandbox's Lookout. Its imports are late, since a session without the sandbox needs none of them."""

    def __init__(self, upkeep: Upkeep) -> None:
        self._upkeep = upkeep
        self._gaps: dict[Path, str] = {}  # each with the link that was there
        self._running: Callable[[], bool] | None = None
        self._quiet = 0

    def expose(self, exposure: Exposure) -> None:
        self._disarm()
        self._gaps = {path: _link(path) for path in exposure.gaps} | self._gaps
        if self._running is None:
            self._upkeep.start(self._watch)
        self._running, self._quiet = exposure.running, 0

    async def aclose(self) -> None:
        self._running = None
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
                self._upkeep.warn(printable(f"{found} {each}"))


def _link(path: Path) -> str:
    with suppress(OSError):
        return os.readlink(path)
    return ""
