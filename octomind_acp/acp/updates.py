"""Session events as `session/update` payloads."""

from collections.abc import Iterator
from pathlib import Path
from typing import assert_never

from octomind_acp.acp.cards import ShownCall
from octomind_acp.acp.content import block_of, text_block
from octomind_acp.core.codec import Json
from octomind_acp.core.events import (
    Delta,
    Event,
    FeatureState,
    MessageAdded,
    Notice,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from octomind_acp.core.messages import AssistantMessage, new_id

_CHUNKS = {"text": "agent_message_chunk", "thought": "agent_thought_chunk"}


class Translator:
    """For one session. A `replay` also gives what was live-only the first time: prompts, whole replies, errors."""

    def __init__(self, terminal_in: Path | None, replay: bool) -> None:
        self._terminal_in, self._replay = terminal_in, replay
        self.calls: dict[str, ShownCall] = {}

    def updates(self, event: Event) -> Iterator[Json]:
        match event:
            case Delta():
                yield _chunk(_CHUNKS[event.channel], event.message_id, text_block(event.text))
            case MessageAdded():
                yield from self._message(event)
            case ToolStarted():
                yield self.calls[event.call.id].started(event.card, event.running)
            case ToolProgress():
                yield self.calls[event.call_id].progressed(event.text)
            case ToolFinished():
                yield from self.calls.pop(event.call_id).finished(event.card, event.result)
            case Notice():
                yield _aside(event.text)
            case TurnEnded():
                if self._replay and event.error:
                    yield _aside(f"Error: {event.error}")
            case TurnStarted() | FeatureState():
                pass
            case _:
                assert_never(event)

    def _message(self, event: MessageAdded) -> Iterator[Json]:
        message = event.message
        if isinstance(message, AssistantMessage):
            self.calls |= {call.id: ShownCall(call, self._terminal_in) for call in message.calls}
            for channel, text in (("thought", message.thought), ("text", message.text)):
                if self._replay and text:
                    yield _chunk(_CHUNKS[channel], event.id, text_block(text))
        elif self._replay and message.source == "user":
            for part in message.parts:
                yield _chunk("user_message_chunk", event.id, block_of(part))


def _chunk(kind: str, message_id: str, content: Json) -> Json:
    return {"sessionUpdate": kind, "messageId": message_id, "content": content}


def _aside(text: str) -> Json:
    """A paragraph of its own, since most clients join all chunks into one text."""
    return _chunk("agent_message_chunk", new_id(), text_block(f"\n\n{text}\n\n"))
