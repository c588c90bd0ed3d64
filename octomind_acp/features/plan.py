"""The `plan` tool, with which the model keeps a task list in the editor's plan view, and `/plan`."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from octomind_acp.context import FeatureContext
from octomind_acp.core.events import PlanChanged, PlanEntry, Sink
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.markdown import bullets
from octomind_acp.core.tool import Access, PreparedCall, Progress, SimpleCall, ToolCard, ToolResult
from octomind_acp.tools.arguments import Arguments
from octomind_acp.tools.typed import HIDDEN, TypedTool

_MARKS = {"pending": "[ ]", "in_progress": "[ ] (in progress)", "completed": "[x]"}


class StepArgs(Arguments):
    content: str = Field(min_length=1, max_length=2000)
    status: Literal["pending", "in_progress", "completed"]
    priority: Annotated[Literal["high", "medium", "low"], HIDDEN] = "medium"

    @model_validator(mode="before")
    @classmethod
    def _default_status(cls, given: Any) -> Any:
        """Accept a step with no status, although the model is told that one is required."""
        return given | {"status": "pending"} if isinstance(given, dict) and given.get("status") is None else given


class PlanArgs(Arguments):
    entries: list[StepArgs] = Field(max_length=200)


class PlanTool(TypedTool[PlanArgs]):
    name = "plan"
    description = (
        "Show the user your plan for work of three or more steps. Send the whole list each time a status changes, "
        "beside your other calls, with one step in_progress."
    )
    arguments = PlanArgs
    kind = "think"

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def prepare(self, args: PlanArgs) -> PreparedCall:
        entries = tuple(PlanEntry(**entry.model_dump()) for entry in args.entries)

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
        [PlanTool(ctx.journal)], [command], pinned=lambda: f"Your plan:\n{steps()}" if ctx.history.plan else ""
    )
