"""The Frontend for when nobody can be asked."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.core.events import (
    CommandRan,
    Delegated,
    Event,
    Judged,
    MessageAdded,
    Notice,
    Spent,
    StopReason,
    ToolFinished,
    ToolStarted,
    TurnEnded,
)
from octomind_acp.core.interfaces import Approval, Elicited
from octomind_acp.core.messages import AssistantMessage, ToolCall
from octomind_acp.core.tool import Access, ToolCard
from octomind_acp.headless.exits import Exit, exit_for
from octomind_acp.headless.output import Output
from octomind_acp.headless.records import record_of
from octomind_acp.permissions.checker import REFUSED

_NOBODY = (
    "This run is unattended and nobody can approve the call, so nothing was done. Do not try for the same effect "
    "another way. Do what needs no approval, and say what is left."
)


@dataclass
class Outcome:
    """What has come of a request so far. `denied` and `spent` include the specialists'."""

    answer: str = ""
    stop: StopReason = "end_turn"
    error: str = ""
    verdict: str | None = None
    denied: list[str] = field(default_factory=list)
    spent: list[Spent] = field(default_factory=list)
    refusal: Exit | None = None  # for a request that was turned down before any turn

    @property
    def code(self) -> Exit:
        return self.refusal or exit_for(self.stop, bool(self.denied), self.verdict == "rejected")

    def hear(self, event: Event) -> None:
        match event:
            case MessageAdded(message=message, void=False):  # whatever follows a reply shows that it was not the last
                self.answer = message.text if isinstance(message, AssistantMessage) and not message.calls else ""
            case CommandRan():
                self.answer = event.output
            case Judged():
                self.verdict = event.verdict
            case Spent():
                self.spent.append(event)
            case TurnEnded():
                self.stop, self.error = event.stop, event.error
                self.answer = "" if event.stop in ("cancelled", "error", "limit") else self.answer


class Unattended:
    """Shows events on `output`, and says no to everything. A specialist's has the `top` session's beside it."""

    can_ask = False
    elicits: Collection[str] = ()

    def __init__(self, output: Output, top: "Unattended | None" = None, specialist: str = "") -> None:
        self.outcome = Outcome()
        self.on_turn_end: Callable[[], None] = lambda: None
        self._output, self._top = output, top or self
        self._marks = {"specialist": specialist} if specialist else {}
        self._open: dict[str, bool] = {}  # whether each call that has been announced was denied

    def emit(self, event: Event) -> None:
        self.outcome.hear(event)
        if isinstance(event, ToolFinished) and event.result.failed and event.result.text == REFUSED:
            self._deny(event.call_id, event.card, "Plan mode only reads. Choose another with --mode.")
            self._top.outcome.denied.append(event.card.title)
        if self._is_news(event) and (record := record_of(event)):
            self._output.record(record | self._marks)
        if isinstance(event, TurnEnded):
            self.on_turn_end()

    async def drain(self) -> None:
        """Writing has waited for the reader already."""

    def child(self, run: Delegated) -> "Unattended":
        return Unattended(self._output, self._top, run.child)

    async def approve(self, call: ToolCall, card: ToolCard, access: Access, always: str | None) -> Approval:
        self._deny(call.id, card, _advice(access))
        if access.mode == "trust":  # the engine asks this of its own accord, and the work goes on without
            return "unanswered"
        self._top.outcome.denied.append(card.title)
        raise ToolError(_NOBODY)

    async def ask(self, question: str, options: Sequence[str]) -> str | None:
        return None

    async def elicit(self, question: Json) -> Elicited:
        return Elicited("decline")

    def elicitation_ended(self, elicitation_id: str) -> None:
        """None is ever accepted."""

    def say(self, text: str) -> None:
        self.emit(Notice(text))

    def files(self, setting: Literal["auto", "editor", "disk"]) -> None:
        return None

    def _deny(self, call_id: str, card: ToolCard, advice: str) -> None:
        self._open[call_id] = True
        self._output.record({"type": "denied", "id": call_id, "title": card.title, "advice": advice} | self._marks)

    def _is_news(self, event: Event) -> bool:
        """A call is announced again whenever its card changes, and a person has been told of a denial already."""
        if isinstance(event, ToolStarted):
            known = event.call.id in self._open
            self._open.setdefault(event.call.id, False)
            return not known
        if isinstance(event, ToolFinished):
            return not self._open.pop(event.call_id, False) or self._output.jsonl
        # The session at the top hears of what its specialists spend, and a sum must count that once.
        return self._top is self or not isinstance(event, Spent)


def _advice(access: Access) -> str:
    if access.mode == "trust":
        way = 'Choose "always" for it once in an editor or the terminal' if access.subject else "Run `octomind trust`"
        return f"No --mode grants this. {way}."
    modes = "--mode auto"
    if access.mode == "write":
        modes = "--mode edit or --mode auto" if access.zone == "workspace" else "--mode auto without the sandbox"
    return f"Nobody can be asked here; {modes} allows it."
