"""The `plan` tool, with which the model keeps a task list in the editor's plan view, and `/plan`."""

from typing import Literal

from pydantic import Field

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.events import PlanChanged, PlanEntry, Sink
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.markdown import bullets
from octomind_acp.core.tool import Access, PreparedCall, Progress, SimpleCall, ToolCard, ToolResult, ToolSpec
from octomind_acp.tools.arguments import Arguments

_STEP = {"content": {"type": "string"}, "status": {"type": "string", "enum": ["pending", "in_progress", "completed"]}}
_ENTRIES = {"type": "array", "items": {"type": "object", "properties": _STEP, "required": ["content", "status"]}}
_MARKS = {"pending": "[ ]", "in_progress": "[ ] (in progress)", "completed": "[x]"}


class _Entry(Arguments):
    content: str = Field(min_length=1, max_length=2000)
    status: Literal["pending", "in_progress", "completed"] = "pending"
    priority: Literal["high", "medium", "low"] = "medium"


class _Arguments(Arguments):
    entries: list[_Entry] = Field(max_length=200)


class _PlanTool:
    spec = ToolSpec(
        "plan",
        "Show the user your plan for work of three or more steps. Send the whole list each time a status changes, "
        "beside your other calls, with one step in_progress.",
        {"type": "object", "properties": {"entries": _ENTRIES}, "required": ["entries"]},
        "think",
    )

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def plan(self, arguments: Json) -> PreparedCall:
        entries = tuple(PlanEntry(**entry.model_dump()) for entry in _Arguments.model_validate(arguments).entries)

        async def show(_: Progress) -> ToolResult:
            self._sink.emit(PlanChanged(entries))
            return ToolResult(f"{sum(entry.status == 'completed' for entry in entries)} of {len(entries)} steps done.")

        return SimpleCall(ToolCard("Update the plan", "think"), Access("none"), show)


def build(ctx: FeatureContext) -> Feature:
    def steps() -> str:
        return bullets(f"{_MARKS[entry.status]} {entry.content}" for entry in ctx.history.plan)

    async def show(_: str) -> CommandResult:
        return CommandResult(steps() or "There is no plan.")

    command = Command("plan", "Show the current plan", show)
    return Feature(
        [_PlanTool(ctx.journal)], [command], pinned=lambda: f"Your plan:\n{steps()}" if ctx.history.plan else ""
    )
