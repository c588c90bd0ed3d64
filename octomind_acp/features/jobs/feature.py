"""The `monitor` tool and `/stop`. All but the tool's spec loads at its first use."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import UserError
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.markdown import code
from octomind_acp.core.model import Request
from octomind_acp.core.tool import PreparedCall, ToolSpec
from octomind_acp.tools.shell.tool import SERVERS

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


def build(ctx: FeatureContext) -> Feature:
    tool = _MonitorTool(ctx)

    async def withhold(request: Request) -> Request:
        if ctx.agent().allows("shell", SERVERS):
            return request
        return replace(request, tools=[spec for spec in request.tools if spec is not tool.spec])

    async def stop(text: str) -> CommandResult:
        if (job_id := text.strip()) not in ctx.jobs.jobs:
            raise UserError("/stop takes an id that `/status` lists.")
        return CommandResult(f"Stopped {code(job_id)}." if await ctx.jobs.stop(job_id) else "It had already ended.")

    command = Command("stop", "Stop a background job, monitor or specialist", stop, "ID", live=True)
    return Feature(
        [tool], [command], Hooks(before_request=withhold, before_stop=ctx.jobs.hold_turn), servers=("orchestration",)
    )


class _MonitorTool:
    spec = ToolSpec(
        "monitor",
        "start runs a shell command in the background and sends you its new lines in batches: end your reply to wait. "
        "Each batch costs a turn, so filter the output. list and stop also cover background shell jobs; "
        "list with an id gives the output so far.",
        {"type": "object", "properties": _PROPERTIES, "required": ["action"]},
        "execute",
    )

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx = ctx

    def plan(self, arguments: Json) -> PreparedCall:
        return self._calls.plan(arguments)

    @cached_property
    def _calls(self) -> "MonitorCalls":
        from octomind_acp.features.jobs.calls import MonitorCalls

        return MonitorCalls(self._ctx)
