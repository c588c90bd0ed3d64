"""Ends what commands leave running, when the session closes or the agent dies."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

import anyio

from octomind_acp.host.environment import MARKER_PREFIX

if TYPE_CHECKING:
    from octomind_acp.host.process_job import Job
    from octomind_acp.host.process_tree import ProcessTree

_TREE_MODULE = "octomind_acp.host.process_tree"
_PRELOAD_AFTER = 0.25  # seconds

# Only the agent holds the other end of stdin, so it closes when the agent dies. Each line replaces the one before.
_WATCHER = 'while read -r line; do known=$line; done; exec "$@" $known'

CREATION_FLAGS = 0  # of a child that goes to `ProcessReaper.watch` or `start_in_job`
if sys.platform == "win32":
    _CREATE_SUSPENDED = 0x4
    CREATION_FLAGS = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW | _CREATE_SUSPENDED


class ProcessReaper:
    """Tracks a session's commands and their background processes, and ends them when it is closed."""

    def __init__(self) -> None:
        self.marker = new_marker(None)
        self._running: set[int] = set()
        self._survivors: set[str] = set()
        self._pipes: list[asyncio.BaseTransport] = []
        self._watcher: subprocess.Popen[bytes] | None = None
        self._jobs: list[Job] = []  # on Windows, in place of the watcher and the search for descendants
        self._used = False

    def prepare(self, env: Mapping[str, str]) -> None:
        """Start the watcher. Call it before each command, so that none ever runs without one."""
        self._used = True
        if sys.platform != "win32" and (self._watcher is None or self._watcher.poll() is not None):
            self._stop_watcher()
            self._watcher = _start_watcher(self.marker, env)

    def watch(self, pid: int) -> "Job | None":
        """Track a command that has started as `pid`."""
        self._running.add(pid)
        self._tell_watcher()
        if job := start_in_job(pid):
            self._jobs = [*(other for other in self._jobs if not other.is_empty()), job]
        return job

    async def release(self, pid: int, marker: str, pipes: asyncio.BaseTransport | None) -> None:
        """Stop tracking `pid`, which may now be reused. `pipes` is given if the command left something running."""
        if pipes:
            self._pipes = [*(other for other in self._pipes if not other.is_closing()), pipes]
        if pipes and sys.platform != "win32":
            self._survivors |= await anyio.to_thread.run_sync(lambda: _process_tree(marker, [pid]).identities())
        self._running.discard(pid)
        self._tell_watcher()

    async def aclose(self) -> None:
        """End everything that the commands started. Completes even in a cancelled scope."""
        if not self._used:
            return
        with anyio.CancelScope(shield=True):
            await end_processes(self.marker, self._running, self._survivors, jobs=self._jobs)
        for pipes in self._pipes:
            pipes.close()
        self._stop_watcher()
        self._used, self._survivors, self._pipes, self._jobs = False, set(), [], []

    def _tell_watcher(self) -> None:
        if self._watcher and self._watcher.stdin:
            with suppress(BrokenPipeError):
                self._watcher.stdin.write(" ".join([*map(str, self._running), *self._survivors]).encode() + b"\n")

    def _stop_watcher(self) -> None:
        if self._watcher:
            with self._watcher:
                self._watcher.kill()
            self._watcher = None


def new_marker(reaper: ProcessReaper | None) -> str:
    """Return the name of a variable for a command's descendants to inherit. It starts with the reaper's marker."""
    return (reaper.marker if reaper else MARKER_PREFIX) + os.urandom(6).hex().upper()


def start_in_job(pid: int) -> "Job | None":
    """On Windows, let a new child run, in a job that ends with the agent or when the result is dropped."""
    if sys.platform == "win32":
        from octomind_acp.host.process_job import Job  # saves ctypes elsewhere

        return Job(pid)
    return None


async def end_processes(
    marker: str,
    leaders: Iterable[int],
    survivors: Iterable[str] = (),
    older: Iterable[int] = (),
    jobs: Iterable["Job"] = (),
) -> None:
    """End the processes of one command or reaper, off the event loop."""
    if sys.platform == "win32":  # an orphan keeps its parent's pid there, so a search by parent would find strangers
        for job in jobs:
            await anyio.to_thread.run_sync(job.end)
    else:
        known = list(leaders), list(survivors), older
        await anyio.to_thread.run_sync(lambda: _process_tree(marker, *known).end())


@contextmanager
def preload() -> Iterator[None]:
    """Load psutil once the block has lasted a while, so that neither a quick command nor a cancel pays for it."""
    timer = asyncio.get_running_loop().call_later(_PRELOAD_AFTER, import_module, _TREE_MODULE)
    if sys.platform == "win32":
        timer.cancel()
    try:
        yield
    finally:
        timer.cancel()


def _process_tree(
    marker: str, leaders: Iterable[int], survivors: Iterable[str] = (), older: Iterable[int] = ()
) -> "ProcessTree":
    from octomind_acp.host.process_tree import ProcessTree  # saves psutil's 25 ms until there is something to end

    return ProcessTree(marker, leaders, survivors, older)


def _start_watcher(marker: str, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Start an idle `sh`, which becomes a Python process only if there is cleaning up to do."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCHER, "octomind-watcher", sys.executable, "-P", "-m", _TREE_MODULE, marker],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={**env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
    )
