"""Counts the subagents of a session, and theirs in turn, and holds them to the limits."""

from collections.abc import Callable
from pathlib import Path

import anyio

from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.core.errors import UserError
from octomind_acp.host.git import folders_from_root
from octomind_acp.host.signatures import signature_of
from octomind_acp.services.subagents.write_tracker import WriteTracker

MAX_DEPTH, MAX_AT_ONCE, MAX_PER_REQUEST = 3, 16, 100


class SubagentPool:
    """All subagents below the user's session, which works in `cwd`."""

    def __init__(self, cwd: Path) -> None:
        self.writes = WriteTracker()
        self.tasks_started = 0  # in this turn
        self._extra_tasks = 0
        self._working: dict[str, Callable[[], None] | None] = {}  # how to cancel each, once its session is open
        self._place_freed = anyio.Event()
        self._guardrails = [str(folder / GUARDRAILS) for folder, _ in folders_from_root(cwd)]
        self._guardrail_signatures = {path: signature_of(path) for path in self._guardrails}

    def begin_request(self) -> None:
        """Start the counts again, since the user has sent a prompt or a command."""
        self.tasks_started = self._extra_tasks = 0
        self.writes.forget()
        self._guardrail_signatures = {path: signature_of(path) for path in self._guardrails}

    def begin_background_turn(self) -> None:
        self.tasks_started = 0

    def allow_more(self, tasks: int) -> None:
        """Raise the limit on tasks by this many until the user next writes. Only for work that the user started."""
        self._extra_tasks = tasks

    def enter(self, subagent_id: str, depth: int) -> None:
        """Take a place for one task, which `leave` gives back. Raises UserError if a limit is reached."""
        if subagent_id in self._working:
            raise UserError(f"{subagent_id} is still working. Wait for its report, or stop it.")
        if depth > MAX_DEPTH:
            raise UserError(f"Work is handed down at most {MAX_DEPTH} times, so this task stays with you.")
        if len(self._working) >= MAX_AT_ONCE:
            raise UserError(f"{MAX_AT_ONCE} specialists are working, which is the limit. Wait for a report.")
        if self.tasks_started >= MAX_PER_REQUEST + self._extra_tasks:
            raise UserError(f"Specialists have had {self.tasks_started} tasks in this turn, which is the limit.")
        # A subagent reads the guardrails afresh, so a model could otherwise lift one by editing it and delegating.
        if any(was and signature_of(path) != was for path, was in self._guardrail_signatures.items()):
            raise UserError("The guardrails changed in this turn, so no specialist starts until the user next writes.")
        self.tasks_started += 1
        self._working[subagent_id] = None

    def on_cancel(self, subagent_id: str, cancel: Callable[[], None]) -> None:
        """Say how a working subagent is cancelled from now on."""
        self._working[subagent_id] = cancel

    def cancel(self, subagent_id: str) -> None:
        if cancel := self._working.get(subagent_id):
            cancel()

    def leave(self, subagent_id: str) -> None:
        del self._working[subagent_id]
        self._place_freed.set()
        self._place_freed = anyio.Event()

    async def wait_for_place(self) -> None:
        """Wait until one more subagent may work. The place stays free until the caller's next await."""
        while len(self._working) >= MAX_AT_ONCE:
            await self._place_freed.wait()
