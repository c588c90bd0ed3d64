"""Plans the calls of the `monitor` tool."""

from functools import partial
from typing import ClassVar, Literal

from pydantic import AliasChoices, Field

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.core.jobs import Job
from octomind_acp.core.tool import Access, PreparedCall, Progress, SimpleCall, ToolCard, ToolResult
from octomind_acp.features.jobs.monitor import Monitor
from octomind_acp.tools.arguments import Arguments, not_applied
from octomind_acp.tools.shell.command import CommandAction, ShellCommand
from octomind_acp.tools.shell.tool import SERVERS

_LISTED = 50
_TIMEOUT_MS = 600_000


class _Arguments(Arguments):
    by_action: ClassVar = {
        "start": (
            "command",
            "description",
            "cwd",
            "flush_interval_seconds",
            "max_batch_bytes",
            "timeout_ms",
            "persistent",
        ),
        "list": ("id",),
        "stop": ("id",),
    }

    action: Literal["start", "list", "stop"]
    command: str = ""
    description: str = ""
    cwd: str = Field("", validation_alias=AliasChoices("cwd", "working_directory"))
    flush_interval_seconds: float = Field(default=30, ge=0.1, le=86_400)
    max_batch_bytes: int = Field(default=65_536, ge=1024, le=65_536)
    timeout_ms: float = Field(default=_TIMEOUT_MS, gt=0, allow_inf_nan=False)
    persistent: bool = False
    id: str = ""


class MonitorCalls:
    """Listing and stopping need no consent, since they touch only what this session started."""

    def __init__(self, ctx: "FeatureContext") -> None:
        self._background = ctx.jobs
        self._ctx = ctx

    def plan(self, arguments: Json) -> PreparedCall:
        if not self._ctx.agent().allows("shell", SERVERS):
            raise ToolError("This agent may not run commands, so it has no monitors.")
        call = _Arguments.model_validate(arguments)
        if call.action == "start":
            return self._plan_start(call)
        title = f"{call.action.capitalize()} {call.id or 'background work'}"
        work = self._stop if call.action == "stop" else self._list
        return SimpleCall(ToolCard(title, "other"), Access("none"), partial(work, call.id))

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

    def _plan_start(self, call: _Arguments) -> PreparedCall:
        command = ShellCommand(call.command, call.cwd, self._ctx.workspace)
        start = partial(self._start, call, command)
        return CommandAction(command, self._ctx.shell.name, f"Monitor: {command.line}", True, start)

    async def _start(self, call: _Arguments, command: ShellCommand, _: Progress) -> ToolResult:
        shell, background, redact = self._ctx.shell, self._ctx.jobs, self._ctx.redact
        job_id, label = background.new_id("monitor"), redact(call.description or command.line)[:200]
        monitor = Monitor(job_id, label, background, call.flush_interval_seconds, call.max_batch_bytes)
        timeout = 0 if call.persistent else call.timeout_ms / 1000
        work = partial(monitor.follow, partial(shell.run, command), timeout)
        holds: Literal["nothing", "exit"] = "nothing" if call.persistent else "exit"
        background.launch(Job(job_id, "monitor", label, work, holds, monitor.details, monitor.unsent))
        unused = ["timeout_ms"] if call.persistent and call.timeout_ms != _TIMEOUT_MS else []
        return ToolResult(f"Started {job_id}. {shell.how_results_come}{not_applied(unused)}")
