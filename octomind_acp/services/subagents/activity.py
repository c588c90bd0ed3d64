"""Keeps count of what a subagent spends, changes and runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from octomind_acp.core.codec import Json
from octomind_acp.core.text import one_line
from octomind_acp.core.tool import Location, PreparedCall, Progress, Tool, ToolResult, WrappedCall, WrappedTool
from octomind_acp.core.usage import UsageTotals, dollars
from octomind_acp.host.workspace import Workspace

_LISTED = 40
_UNSURE = " (uncertain: another agent's command ran at the same time)"


@dataclass(eq=False, repr=False)
class SubagentActivity:
    """What a subagent and those below it have done for one prompt. `workspace` is the parent's."""

    workspace: Workspace
    totals: UsageTotals = field(default_factory=UsageTotals)
    changed: dict[str, bool] = field(default_factory=dict)  # whether each is surely its own doing
    commands: list[str] = field(default_factory=list)
    last_call: str = ""

    def note_changed(self, places: Sequence[Location], sure: bool) -> None:
        for place in places:
            self.changed[place.path] = sure or self.changed.get(place.path, False)

    def details(self) -> dict[str, str]:
        totals = self.totals
        tokens = totals.tokens.total() - totals.tokens["reasoning"]
        cost = dollars(totals.cost, bool(totals.unpriced))
        return {"Tokens": f"{tokens:,}", "Cost": cost, "Last call": self.last_call}

    def summary(self) -> str:
        files = [self.workspace.label(Path(path)) + _UNSURE * (not sure) for path, sure in self.changed.items()]
        label = "Files changed" + " (commands may have changed more)" * bool(self.commands)
        return "\n".join([_listed(label, files), _listed("Commands run", self.commands)])


def _listed(label: str, lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    return f"{label}:" + ("".join(f"\n- {line}" for line in [*map(one_line, lines[:_LISTED]), *more]) or " none")


def record_calls(activities: Sequence[SubagentActivity], tool: Tool) -> Tool:
    """Return the tool with its commands noted in `activities`, of which the last is that of the tool's own session."""

    def plan(tool: Tool, arguments: Json) -> PreparedCall:
        call = tool.plan(arguments)
        activities[-1].last_call = one_line(call.card.title)
        return _NotedCommand(call, activities) if call.access.mode == "run" else call

    return WrappedTool(tool, plan)


class _NotedCommand(WrappedCall):
    def __init__(self, call: PreparedCall, activities: Sequence[SubagentActivity]) -> None:
        super().__init__(call)
        self._activities = activities

    async def run(self, progress: Progress) -> ToolResult:
        for activity in self._activities:
            activity.commands.append(self.card.command or self.card.title)
        return await super().run(progress)
