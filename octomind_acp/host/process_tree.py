"""Finds and ends every process that descends from a command. Run as a module, it cleans up after a dead agent."""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

GRACE = 0.5  # seconds between TERM and KILL
_KILL_ROUNDS = 5  # a process may fork between being found and being killed


class ProcessTree:
    """Finds the descendants of commands that each began as the leader of a new session.

    A process belongs if it inherited a variable whose name starts with `marker`, is one of `survivors`, or has its
    parent or its session among them. A session cannot be joined from outside, so no unrelated process is ever counted.
    `leaders` are bare pids, to be trusted only while their command runs; `survivors` come from `identities`.
    `older` are pids from before the command, which are skipped to keep a cancel quick on a busy machine.
    """

    def __init__(
        self, marker: str, leaders: Iterable[int], survivors: Iterable[str], older: Iterable[int] = ()
    ) -> None:
        self._marker = marker
        self._leaders = set(leaders)
        self._survivors = set(survivors)
        self._unrelated: set[int] = set()
        for pid in older:
            with suppress(OSError):
                if _session(pid) not in self._leaders:  # else the command has reused the pid
                    self._unrelated.add(pid)

    def identities(self) -> set[str]:
        """Return names for the current members that stay true when a pid is reused."""
        return {_identity(process) for process in self._members()}

    def end(self) -> None:
        """Ask every member to stop, then kill those that have not."""
        for attempt in range(1 + _KILL_ROUNDS):
            members = self._members()
            if not members:
                return
            self._survivors |= {_identity(process) for process in members}
            signalled = [process for process in members if _signal(process, kill=attempt > 0)]
            _wait(signalled, GRACE if attempt == 0 else GRACE / _KILL_ROUNDS)

    def _members(self) -> list[psutil.Process]:
        """List the processes, oldest first, so that a shell is signalled before it can react to its child's death."""
        others: dict[psutil.Process, tuple[int, int]] = {}
        members: list[psutil.Process] = []
        related = set(self._leaders)
        for pid in set(psutil.pids()) - self._unrelated - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                with process.oneshot():
                    if _is_alive(process):
                        session = _session(pid)
                        others[process] = process.ppid(), session
                        if _identity(process) in self._survivors or self._is_marked(process):
                            related |= {pid, session}
        while found := [process for process, links in others.items() if not related.isdisjoint((process.pid, *links))]:
            members += found
            for process in found:
                related |= {process.pid, others.pop(process)[1]}
        self._unrelated |= {process.pid for process in others}
        return sorted(members, key=lambda process: (process.create_time(), process.pid))

    def _is_marked(self, process: psutil.Process) -> bool:
        try:
            return any(name.startswith(self._marker) for name in process.environ())
        except (psutil.Error, OSError):
            return False


def _session(pid: int) -> int:
    if sys.platform == "win32":
        raise NotImplementedError("Windows has jobs for this")
    return os.getsid(pid)


def _identity(process: psutil.Process) -> str:
    return f"{process.pid}@{process.create_time()}"


def _is_alive(process: psutil.Process) -> bool:
    """Say whether a process runs. A zombie counts as gone, since some containers never reap one."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _signal(process: psutil.Process, kill: bool) -> bool:
    try:
        process.kill() if kill else process.terminate()
    except psutil.Error:
        return False
    return True


def _wait(processes: list[psutil.Process], seconds: float) -> None:
    """Wait for processes to end. psutil's own wait would reap our child, and asyncio would lose its exit status."""
    deadline, pause = time.monotonic() + seconds, 0.0005
    while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 2, 0.02)


if __name__ == "__main__":
    _, marker, *known = sys.argv
    ProcessTree(marker, [int(word) for word in known if word.isdigit()], [word for word in known if "@" in word]).end()
