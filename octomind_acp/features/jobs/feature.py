"""The `monitor` tool and `/stop`. All but the tool's spec loads at its first use."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import UserError
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.jobs import Background
from octomind_acp.core.markdown import code
from octomind_acp.core.model import Request
from octomind_acp.core.tool import PreparedCall, ToolSpec
from octomind_acp.host.workspace import Workspace
from octomind_acp.tools.shell.tool import Shell

if TYPE_CHECKING:
    from octomind_acp.features.jobs.calls import MonitorCalls

_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
_PROPERTIES = {
    "action": _TEXT | {"enum": ["start", "list", "stop"]},
    "command": _TEXT,
    "description": _TEXT,
    "cwd": _TEXT,
    "flush_interval_seconds": _NUMBER | {"description": "Default 30"},
    "max_batch_bytes": _NUMBER,
    "timeout_ms": _NUMBER | {"description": "Default 600000"},
    "persistent": {"type": "boolean", "description": "No timeout"},
    "id": _TEXT,
}


class Surroundings(NamedTuple):
    """What monitors are lent."""

    shell: Shell
    has_shell: Callable[[], bool]  # whether the agent of the moment may run commands
    background: Background
    workspace: Workspace
    redact: Callable[[str], str]


def jobs_feature(around: Surroundings) -> Feature:
    tool = _MonitorTool(around)

    async def withhold(request: Request) -> Request:
        if around.has_shell():
            return request
        return replace(request, tools=[spec for spec in request.tools if spec is not tool.spec])

    async def stop(text: str) -> CommandResult:
        if (job_id := text.strip()) not in around.background.jobs:
            raise UserError("/stop takes an id that `/status` lists.")
        return CommandResult(
            f"Stopped {code(job_id)}." if await around.background.stop(job_id) else "It had already ended."
        )

    command = Command("stop", "Stop a background job, monitor or specialist", stop, "ID", live=True)
    return Feature([tool], [command], Hooks(before_request=withhold), servers=("orchestration",))


class _MonitorTool:
    spec = ToolSpec(
        "monitor",
        "start runs a shell command in the background and sends you its new lines in batches: end your reply to wait. "
        "Each batch costs a turn, so filter the output. list and stop also cover background shell jobs; "
        "list with an id gives the output so far.",
        {"type": "object", "properties": _PROPERTIES, "required": ["action"]},
        "execute",
    )

    def __init__(self, around: Surroundings) -> None:
        self._around = around

    def plan(self, arguments: Json) -> PreparedCall:
        return self._calls.plan(arguments)

    @cached_property
    def _calls(self) -> "MonitorCalls":
        from octomind_acp.features.jobs.calls import MonitorCalls

        return MonitorCalls(self._around)
