"""What follows from a session's saved events: the model's view, the owners' state, and what is still open."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, assert_never

from octomind_acp.core.events import (
    Delta,
    FeatureState,
    Live,
    MessageAdded,
    Notice,
    Saved,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from octomind_acp.core.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from octomind_acp.core.tool import Card, ToolResult

CUT_SHORT = "The agent was stopped before this call ended. It may have run in part, or not at all."
KEPT_OUTPUT = 16_000  # characters of live output that the result of a cut call keeps


class History:
    """Folds events as they come, so that a step costs the same however long the session is."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.state: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.turn_start: int | None = None  # where the open turn begins in `messages`
        self._calls: tuple[ToolCall, ...] = ()
        self._results: dict[str, ToolResult] = {}

    @property
    def open_calls(self) -> list[ToolCall]:
        return [call for call in self._calls if call.id not in self._results]

    def apply(self, event: Saved) -> None:
        match event:
            case TurnStarted():
                self.turn_start = len(self.messages)
            case MessageAdded(message=message):
                if not event.void:
                    self.messages.append(message)
                if isinstance(message, AssistantMessage):
                    self._calls = message.calls
            case ToolFinished():
                self._answer(event)
            case FeatureState():
                self.state[event.owner][event.key] = event.value
            case TurnEnded():
                if event.rejected and self.turn_start is not None:
                    self.messages[self.turn_start :] = _withdraw(self.messages[self.turn_start :])
                self.turn_start = None
            case Notice():
                pass
            case _:
                assert_never(event)

    def _answer(self, event: ToolFinished) -> None:
        """Results arrive in any order, and join the conversation in the order of their calls."""
        self._results[event.call_id] = event.result
        if not self.open_calls:
            for call in self._calls:
                result = self._results[call.id]
                self.messages.append(ToolMessage(call, result.text, result.failed, result.media))
            self._calls, self._results = (), {}


def _withdraw(turn: Sequence[Message]) -> list[Message]:
    """Take out what a provider refused, or every later request would be refused too."""
    if all(isinstance(message, UserMessage) for message in turn):
        return []
    return [
        replace(message, media=(), text=f"{message.text}\n[Left out: the model refused the request that held this.]")
        if isinstance(message, ToolMessage) and message.media
        else message
        for message in turn
    ]


def cut_short(why: str, output: str) -> ToolResult:
    """The result of a call that never returned one."""
    return ToolResult(f"{output[-KEPT_OUTPUT:].rstrip()}\n{why}".lstrip(), failed=True)


def loose_ends(saved: Sequence[Saved], live: Iterable[Live], history: History, at: float) -> list[Saved]:
    """The events that close a turn which a kill left open, keeping all that the user had seen of it."""
    if history.turn_start is None:
        return []
    complete = {event.id for event in saved if isinstance(event, MessageAdded)}
    pieces: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    cards: dict[str, Card] = {}
    for event in live:
        match event:
            case Delta():
                pieces[event.message_id, event.channel].append(event.text)
            case ToolStarted():
                cards[event.call.id] = event.card
            case ToolProgress():
                pieces[event.call_id, "output"].append(event.text)
            case _:
                assert_never(event)
    ends: list[Saved] = [
        MessageAdded(key, AssistantMessage("".join(pieces[key, "text"]), "".join(pieces[key, "thought"])))
        for key in {key for key, channel in pieces if channel != "output"} - complete
    ]
    for call in history.open_calls:
        result = cut_short(CUT_SHORT, "".join(pieces[call.id, "output"]))
        ends.append(ToolFinished(call.id, cards.get(call.id, Card(call.name, "other")), result))
    return [*ends, TurnEnded(at, "cancelled")]


def in_display_order(events: Sequence[Saved]) -> Iterator[Saved]:
    """The events with each reply's results right after it, in the order that its calls were shown."""
    finished = {event.call_id: event for event in events if isinstance(event, ToolFinished)}
    for event in events:
        if not isinstance(event, ToolFinished):
            yield event
        if isinstance(event, MessageAdded) and isinstance(event.message, AssistantMessage):
            yield from (finished[call.id] for call in event.message.calls if call.id in finished)
