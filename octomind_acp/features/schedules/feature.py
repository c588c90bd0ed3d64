"""Schedules: `/schedule`, the `schedule` tool, and the timer that posts what is due to the inbox."""

import time
from functools import cached_property, partial
from typing import TYPE_CHECKING

import anyio

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.events import Derived, Saved, TurnEnded
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.markdown import code
from octomind_acp.core.messages import UserMessage
from octomind_acp.core.sizing import words_of
from octomind_acp.core.tool import PreparedCall, ToolSpec

if TYPE_CHECKING:
    from octomind_acp.features.schedules.timetable import Timetable

_LONGEST_NAP = 30  # seconds; a timer notices neither a sleeping laptop nor a clock that is set
_PARAMETERS = {
    "command": {"type": "string", "enum": ["add", "list", "remove", "edit"]},
    "message": {"type": "string", "description": "What you will be told; make it stand alone"},
    "when": {"type": "string", "description": "idle (default), now, in 1h30m, 15:30, 3:30pm, 2027-03-22 15:30"},
    "every": {"type": "string", "description": "10m, 1d, idle, none, or a cron line"},
    "description": {"type": "string"},
    "id": {"type": "string", "description": "For remove and edit"},
}


def build(ctx: FeatureContext) -> Feature:
    return Feature() if ctx.parent else Schedules(ctx).feature()


class Schedules:
    """The tool, and the timer. The rest is imported late, which spares most sessions its models and time zones."""

    spec = ToolSpec(
        "schedule",
        "Have a message sent to you later, once or repeatedly. It starts a turn while this session is open.",
        {"type": "object", "properties": _PARAMETERS, "required": ["command"]},
        "other",
    )

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx, self._state, self._history = ctx, ctx.state("schedules"), ctx.history
        self._timer = anyio.CancelScope()
        self._closed = False

    def feature(self) -> Feature:
        self.begin()
        hint = '[add when="in 30m" every="1h" message="..." | list | edit ID ... | remove ID]'
        return Feature(
            [self],
            [Command("schedule", "Send a message later, once or repeatedly", self.command, hint, live=True)],
            Hooks(on_input=self.on_input),
            ("orchestration",),
            on_event=self.hear,
            pinned=self.pinned,
            info=self.info,
            aclose=self.aclose,
        )

    @cached_property
    def _table(self) -> "Timetable":
        from octomind_acp.features.schedules.timetable import Timetable, local_zone

        return Timetable(self._state, self._ctx.jobs, lambda: self._history.inbox, local_zone())

    def plan(self, arguments: Json) -> PreparedCall:
        from octomind_acp.features.schedules.orders import plan_call

        try:
            return plan_call(self._table, arguments, self.restart)
        except UserError as fault:
            raise ToolError(str(fault)) from None

    async def command(self, text: str) -> CommandResult:
        from octomind_acp.features.schedules.orders import run_command

        said = run_command(self._table, text)
        if text.lower().startswith("add"):
            self._note_halt(False)
            self._ctx.info.set_default_title(f"Scheduled: {self._table.find(self._state.get('ids')[-1]).message}")
        self.restart()
        return CommandResult(said)

    async def on_input(self, message: UserMessage) -> None:
        if message.source == "schedule":  # or the user would see an answer with no question
            words = words_of(message).split("\n")[2:-1]
            self._ctx.tell(f"A schedule came due: {code(' '.join(words)[:200])}")
        elif message.source == "user" and self._state.get("ids"):
            try:
                self._table.arm(time.time())
            except UserError as fault:
                self._warn(fault)

    def hear(self, event: Saved | Derived) -> None:
        if isinstance(event, TurnEnded):
            self._note_halt(event.stop != "end_turn")
            self.restart()

    def pinned(self) -> str:
        try:
            return f"Schedules:\n{self._table.listing()}" if self._state.get("ids") else ""
        except UserError as fault:
            return str(fault)

    def info(self) -> dict[str, str]:
        return {"Schedules": str(len(ids))} if (ids := self._state.get("ids")) else {}

    def begin(self) -> None:
        """What an earlier process posted and never answered still has its turn to come."""
        if any(each.wakes and each.message.source == "schedule" for each in self._history.inbox.values()):
            self._ctx.jobs.wake()
        self.restart()

    def restart(self) -> None:
        self._timer.cancel()
        if self._state.get("ids") and not self._closed:
            self._timer = anyio.CancelScope()
            self._ctx.start(partial(self._run, self._timer))

    async def aclose(self) -> None:
        self._closed = True
        self._timer.cancel()

    async def _run(self, timer: anyio.CancelScope) -> None:
        with timer:
            try:
                while not timer.cancel_called and (due := self._table.fire(time.time(), self._idle())) is not None:
                    await anyio.sleep(min(max(0, due - time.time()), _LONGEST_NAP))
            except UserError as fault:
                self._warn(fault)

    def _note_halt(self, halted: bool) -> None:
        """A turn that was cancelled or failed does not make the session idle, nor does a new config after it."""
        if self._state.get("ids") and halted != bool(self._state.get("halted")):
            self._state.put("halted", halted)

    def _idle(self) -> bool:
        return not (self._history.in_turn or self._state.get("halted"))

    def _warn(self, fault: UserError) -> None:
        self._ctx.warn(f"No schedule can fire. {fault}")
