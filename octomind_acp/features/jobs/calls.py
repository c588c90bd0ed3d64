"""Plans the calls of the `monitor` tool."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.core.jobs import Job, new_job_id
from octomind_acp.core.tool import Access, Action, Card, PlainAction, Progress, ToolResult
from octomind_acp.features.jobs.monitor import Monitor

if TYPE_CHECKING:
    from octomind_acp.features.jobs.feature import Surroundings

_LISTED = 50


class _Arguments(BaseModel):
    action: Literal["start", "list", "stop"]
    command: str = ""
    description: str = ""
    working_directory: str = ""
    flush_interval_seconds: float = Field(default=30, ge=0.1, le=86_400)
    max_batch_bytes: int = Field(default=65_536, ge=1024, le=65_536)
    timeout_ms: float = Field(default=600_000, gt=0, allow_inf_nan=False)
    persistent: bool = False
    id: str = ""


class MonitorCalls:
    """Listing and stopping need no consent, since they touch only what this session started."""

    def __init__(self, around: "Surroundings") -> None:
        self._background, self._has_shell = around.background, around.has_shell
        self._around = around

    def plan(self, arguments: Json) -> Action:
        if not self._has_shell():
            raise ToolError("This agent may not run commands, so it has no monitors.")
        call = _Arguments.model_validate({key: value for key, value in arguments.items() if value is not None})
        if call.action == "start":
            return self._plan_start(call)
        title = f"{call.action.capitalize()} {call.id or 'background work'}"
        work = self._stop if call.action == "stop" else self._list
        return PlainAction(Card(title, "other"), Access("none"), partial(work, call.id))

    async def _list(self, job_id: str, _: Progress) -> ToolResult:
        jobs = self._background.jobs
        ids = [self._known(job_id)] if job_id else [key for key, job in jobs.items() if job.kind != "agent"]
        ids.sort(key=lambda key: jobs[key].state == "running")
        lines = [f"{key} {jobs[key].state}: {jobs[key].label}" for key in ids[-_LISTED:]]
        return ToolResult("\n".join([*lines, self._background.traces(job_id)]).strip() or "There are none.")

    async def _stop(self, job_id: str, _: Progress) -> ToolResult:
        stopped = await self._background.stop(self._known(job_id))
        return ToolResult(f"Stopped {job_id}." if stopped else "It had already ended.")

    def _known(self, job_id: str) -> str:
        if not (job := self._background.jobs.get(job_id)) or job.kind == "agent":
            raise ToolError(f"There is no job or monitor with the id {job_id[:100]!r}. The action list gives the ids.")
        return job_id

    def _plan_start(self, call: _Arguments) -> Action:
        workspace = self._around.workspace
        card, access = self._around.shell.describe(call.command, background=True)
        title, folder = f"Monitor: {call.command}", workspace.locate(call.working_directory or ".").path
        if folder != workspace.cwd:
            # The same words may do something else there, so no grant covers them.
            title, access = f"Monitor in {folder}: {call.command}", replace(access, zone="outside")
        return PlainAction(replace(card, title=title), access, partial(self._start, call, folder))

    async def _start(self, call: _Arguments, folder: Path, _: Progress) -> ToolResult:
        if not os.path.isdir(folder):
            raise ToolError(f"The working_directory {folder} is not a folder.")
        shell, background, redact = self._around.shell, self._around.background, self._around.redact
        job_id, label = new_job_id("monitor", background), redact(call.description or call.command)[:200]
        monitor = Monitor(job_id, label, background, call.flush_interval_seconds, call.max_batch_bytes)
        timeout = 0 if call.persistent else call.timeout_ms / 1000
        work = partial(monitor.follow, partial(shell.run, call.command, cwd=folder), timeout)
        holds: Literal["nothing", "exit"] = "nothing" if call.persistent else "exit"
        background.launch(Job(job_id, "monitor", label, work, holds, monitor.details, monitor.unsent))
        return ToolResult(f"Started {job_id}. {shell.how_results_come}")
