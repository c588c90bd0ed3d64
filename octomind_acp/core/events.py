"""Everything that happens in a session. Front ends translate these; the log stores them."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from octomind_acp.core.messages import AssistantMessage, ToolCall, UserMessage
from octomind_acp.core.tool import Card, ToolResult

StopReason = Literal["end_turn", "max_tokens", "max_steps", "refusal", "cancelled", "error"]
Withdrawn = Literal["nothing", "media", "all"]


@dataclass(frozen=True)
class TurnStarted:
    """Work begins, at a Unix time."""

    at: float
    type: Literal["turn_started"] = "turn_started"


@dataclass(frozen=True)
class MessageAdded:
    """A message is complete. A `void` one was shown and then retried, so no model sees it."""

    id: str
    message: UserMessage | AssistantMessage
    void: bool = False
    type: Literal["message_added"] = "message_added"


@dataclass(frozen=True)
class ToolFinished:
    """A call has its result. Every call gets exactly one, whatever happens."""

    call_id: str
    card: Card
    result: ToolResult
    type: Literal["tool_finished"] = "tool_finished"


@dataclass(frozen=True)
class FeatureState:
    """One value that its owner wants back after a restart."""

    owner: str
    key: str
    value: Any
    type: Literal["feature_state"] = "feature_state"


@dataclass(frozen=True)
class Notice:
    """Words for the user that the model does not see."""

    text: str
    severity: Literal["info", "warning"] = "info"
    type: Literal["notice"] = "notice"


@dataclass(frozen=True)
class TurnEnded:
    """Work is over. `withdrawn` is how much of the input that no model has answered leaves the model's view."""

    at: float
    stop: StopReason
    error: str = ""
    withdrawn: Withdrawn = "nothing"
    type: Literal["turn_ended"] = "turn_ended"


@dataclass(frozen=True)
class Delta:
    """More of a reply that is still being written."""

    message_id: str
    channel: Literal["text", "thought"]
    text: str
    type: Literal["delta"] = "delta"


@dataclass(frozen=True)
class ToolStarted:
    """A call is waiting or running. It comes again when the card or the status changes."""

    call: ToolCall
    card: Card
    running: bool
    type: Literal["tool_started"] = "tool_started"


@dataclass(frozen=True)
class ToolProgress:
    """More live output of a running call."""

    call_id: str
    text: str
    type: Literal["tool_progress"] = "tool_progress"


Saved = TurnStarted | MessageAdded | ToolFinished | FeatureState | Notice | TurnEnded
Live = Delta | ToolStarted | ToolProgress  # each is superseded by a saved event
Event = Saved | Live


class Sink(Protocol):
    """Takes events in order."""

    def emit(self, event: Event) -> None:
        """Never waits, so a cancelled turn can still close its calls."""

    async def drain(self) -> None:
        """Wait while the receiver is behind. Whoever emits without bound calls this in between."""
