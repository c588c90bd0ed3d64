"""Checks each call of a reply against the guards, and notes which calls took place."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from octomind_acp.config.guardrails import Guard, Rules
from octomind_acp.config.guardrails_targets import Call, Target
from octomind_acp.core.codec import Json, decode
from octomind_acp.core.errors import ToolError
from octomind_acp.core.messages import ToolMessage
from octomind_acp.core.seams import State
from octomind_acp.core.tool import Access, Action, Card, Progress, ToolResult, ToolSpec
from octomind_acp.host.workspace import Workspace
from octomind_acp.tools.guardrail_history import CallHistory

CAPABILITIES = {"view": "filesystem-read", "text_editor": "filesystem-write", "shell": "shell"}


@dataclass
class _Checked:
    """One call of a batch."""

    tool: str
    call: Call
    refusal: str | None
    claimed: bool = False  # it has begun, or was planned again
    took_place: bool = False


class Guards:
    """The guards of one turn. A change to the file adds to them, and takes none away."""

    def __init__(
        self, rules: Rules, workspace: Workspace, state: State, servers: Callable[[], Collection[str]]
    ) -> None:
        self._workspace, self._history, self._servers = workspace, CallHistory(state), servers
        self._guards: dict[Guard, None] = {}
        self._watched = {each.target for validator in rules.validators for each in validator.when}
        self._keeps_calls = bool(rules.validators)
        self._batch: list[_Checked] = []
        self._loop_task = anyio.get_current_task().id
        self.add(rules)

    def add(self, rules: Rules) -> None:
        self._fault = rules.fault
        self._guards |= dict.fromkeys(rules.guards)
        self._watched |= {each.target for guard in rules.guards for each in guard.when}

    def begin_batch(self) -> None:
        self._batch, self._loop_task = [], anyio.get_current_task().id

    def check(self, tool: str, arguments: Json, action: Action) -> Action:
        """The action, or one that shows the same card and fails."""
        checked = self._planned_before(tool, arguments) or self._judge(tool, arguments, action.access)
        if self._fault and action.access.mode in ("write", "run"):
            checked.refusal = f"Nothing can be changed or run until the user repairs {self._fault}"
        return _Admitted(action, checked, self._record) if checked.refusal is None else _Blocked(action, checked)

    def that_took_place(self, results: Sequence[ToolMessage]) -> Iterator[tuple[Call, ToolMessage]]:
        for result in results:
            with suppress(ValueError):  # arguments that are no JSON were never planned
                made = result.call.name, decode(result.call.arguments)
                if checked := next((each for each in self._batch if (each.tool, each.call.params) == made), None):
                    self._batch.remove(checked)
                    if checked.took_place:
                        yield checked.call, result

    def _planned_before(self, tool: str, arguments: Json) -> _Checked | None:
        """A call that waited is planned again, in a task of its own. Its verdict stands: later calls must not count."""
        if anyio.get_current_task().id != self._loop_task:
            for checked in self._batch:
                if not checked.claimed and (checked.tool, checked.call.params) == (tool, arguments):
                    checked.claimed = True
                    return checked
        return None

    def _judge(self, tool: str, arguments: Json, access: Access) -> _Checked:
        workspace, on_file = self._workspace, access.mode in ("read", "write") and tool in CAPABILITIES
        relative = workspace.label(workspace.named(Path(access.target))) if on_file else ""
        call = Call(CAPABILITIES.get(tool, ""), arguments, relative)
        earlier = [each.call for each in self._batch if each.refusal is None]
        hits = (
            guard.message
            for guard in self._guards
            if guard.match.matches(call)
            and self._history.holds(guard.when, earlier)
            and all(server in self._servers() for server in guard.has)
        )
        self._batch.append(checked := _Checked(tool, call, next(hits, None)))
        return checked

    def _record(self, checked: _Checked) -> None:
        checked.took_place = True
        self._history.record(checked.call, self._watched, self._keeps_calls)


def why_never(target: Target, tools: Sequence[ToolSpec]) -> str:
    """Why a target cannot mean what it says, if that is so."""
    if target.capability not in CAPABILITIES.values():
        known = ", ".join(CAPABILITIES.values())
        return f"there is no capability {target.capability!r}, so no call matches. The capabilities are {known}."
    for spec in tools:
        names = spec.parameters.get("properties", ())
        if CAPABILITIES.get(spec.name) == target.capability and target.argument and target.argument not in names:
            return f"{spec.name} has no argument {target.argument!r}. Its arguments are {', '.join(names)}."
    return ""


class _Blocked:
    """It touches nothing, so no mode refuses it and no question is asked about it."""

    access = Access("none")

    def __init__(self, action: Action, checked: _Checked) -> None:
        self.card, self._checked = action.card, checked

    async def preview(self) -> Card:
        self._checked.claimed = True
        return self.card

    async def run(self, progress: Progress) -> ToolResult:
        return ToolResult(f"[guardrail] {self._checked.refusal}", failed=True)


class _Admitted:
    """It joins the history when it runs or fails, so a call that the user declines satisfies no `when`."""

    def __init__(self, action: Action, checked: _Checked, record: Callable[[_Checked], None]) -> None:
        self._action, self._checked, self._record = action, checked, record
        self.card, self.access = action.card, action.access

    async def preview(self) -> Card:
        self._checked.claimed = True
        try:
            return await self._action.preview()
        except (ToolError, OSError):
            self._record(self._checked)
            raise

    async def run(self, progress: Progress) -> ToolResult:
        self._record(self._checked)
        return await self._action.run(progress)
