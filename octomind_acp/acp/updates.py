"""Session events as `session/update` payloads."""

from collections.abc import Iterator
from pathlib import Path
from typing import assert_never

from octomind_acp.acp.cards import ShownCall
from octomind_acp.acp.client import Client
from octomind_acp.acp.content import block_of, text_block
from octomind_acp.acp.pickers import config_options, mode_state
from octomind_acp.core.codec import Json
from octomind_acp.core.events import (
    CommandRan,
    CommandsChanged,
    Compacted,
    Concluded,
    Condensed,
    Delegated,
    Delta,
    Event,
    FeatureState,
    Folding,
    JobChanged,
    Judged,
    MessageAdded,
    Metered,
    Notice,
    OptionsChanged,
    PlanChanged,
    Posted,
    Retitled,
    SelfReported,
    SettingChanged,
    Spent,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from octomind_acp.core.markdown import code
from octomind_acp.core.messages import AssistantMessage, Text, new_id

_CHUNKS = {"text": "agent_message_chunk", "thought": "agent_thought_chunk"}
TRANSCRIPT = {"user_message_chunk", *_CHUNKS.values(), "tool_call", "tool_call_update"}
_VERDICTS = {"verified": "Verified", "rejected": "Rejected by the verifier", "unverified": "Not verified"}


class Translator:
    """For one session. A `replay` also gives what was live-only the first time: prompts, whole replies, errors."""

    def __init__(self, client: Client, cwd: Path, replay: bool) -> None:
        self._terminal_in = cwd if client.can("_meta", "terminal_output") else None
        self._notices, self._replay = client.can("session", "notices"), replay
        self._compactions, self._in_turn = client.can("session", "compaction"), False
        self._held: list[Notice] = []
        self._last: tuple[str, str | None] = "", None  # the kind and the message of the last thing shown
        self._spaced = False  # it ended with a blank line
        self._line = ""  # a replayed command, until the next message
        self.calls: dict[str, ShownCall] = {}

    def updates(self, event: Event) -> Iterator[Json]:
        """Most clients join chunks whatever their ids, so a message that follows one of its kind starts a paragraph."""
        for update in self._translate(event):
            if (kind := update["sessionUpdate"]) in TRANSCRIPT and kind != "tool_call_update":
                last_kind, last_id = self._last
                self._last = kind, update.get("messageId")
                text = update.get("content", {}).get("text") if kind == last_kind != "tool_call" else None
                if text and last_id != update["messageId"] and not (self._spaced or text.startswith("\n")):
                    update["content"] = text_block(f"\n\n{text}")
                self._spaced = kind != "tool_call" and update["content"].get("text", "").endswith("\n\n")
            yield update
        if isinstance(event, TurnEnded | CommandRan) and not self._replay:  # the client shows its own prompt next
            self._last = "", None

    def _translate(self, event: Event) -> Iterator[Json]:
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
                yield from self._notice(event)
            case CommandRan():
                self._line = event.line if self._replay and not event.output else ""
                if self._replay and event.line:
                    yield _chunk("user_message_chunk", new_id(), text_block(event.line))
                if event.output:
                    yield _chunk("agent_message_chunk", new_id(), text_block(event.output))
            case PlanChanged():
                yield {"sessionUpdate": "plan", "entries": event.entries}
            case OptionsChanged() | CommandsChanged() | Retitled() | Metered():
                yield from _status(event)
            case Judged() | SelfReported():
                yield from _supervision(event)
            case Folding() | Compacted():
                yield from self._fold(event)
            case TurnStarted():
                self._in_turn = True
                yield from self._release()
            case TurnEnded():
                self._in_turn = False
                if self._replay and event.error:
                    yield aside(f"Error: {event.error}")
            case (
                Concluded()
                | Condensed()
                | FeatureState()
                | SettingChanged()
                | Spent()
                | Posted()
                | JobChanged()
                | Delegated()
            ):
                pass
            case _:
                assert_never(event)

    def _fold(self, event: Folding | Compacted) -> Iterator[Json]:
        if self._compactions:
            yield {"sessionUpdate": "compaction_update", "compactionId": event.id, **_fold_state(event)}
        elif isinstance(event, Compacted) and not event.asked:
            self._held.append(Notice(f"Messages 1 to {event.last:,} were summarised to make room."))
            yield from self._release()

    def _release(self) -> Iterator[Json]:
        """Some editors hide text that comes outside a turn."""
        while self._held and self._in_turn:
            yield from self._notice(self._held.pop(0))

    def _notice(self, event: Notice) -> Iterator[Json]:
        if not self._notices:
            yield aside(event.text)
        elif not self._replay:  # a client that takes notices shows them as passing events, not as history
            yield {"sessionUpdate": "notice", "severity": event.severity, "title": event.text}

    def _message(self, event: MessageAdded) -> Iterator[Json]:
        message, line, self._line = event.message, self._line, ""
        if isinstance(message, AssistantMessage):
            self.calls |= {call.id: ShownCall(call, self._terminal_in) for call in message.calls}
            for channel, text in (("thought", message.thought), ("text", message.text)):
                if self._replay and text:
                    yield _chunk(_CHUNKS[channel], event.id, text_block(text))
        elif message.source in ("job", "monitor", "schedule") or (self._replay and message.source == "user"):
            for part in message.parts:
                if not (line and isinstance(part, Text) and line.endswith(part.text)):  # a skill's command has said it
                    yield _chunk("user_message_chunk", event.id, block_of(part))


def _supervision(event: Judged | SelfReported) -> Iterator[Json]:
    if isinstance(event, SelfReported):
        meta: Json = {"octomind.status": event._asdict()}
    else:
        meta = {"octomind.verified": event.verdict == "verified"}
        yield aside(_VERDICTS[event.verdict] + (f": {code(event.reason)}" if event.reason else "."))
    yield {"sessionUpdate": "session_info_update", "_meta": meta}


def _fold_state(event: Folding | Compacted) -> Json:
    if isinstance(event, Compacted):
        return {"status": "completed", "summary": [text_block(event.summary)]}
    return {"status": event.status} | ({"error": event.error} if event.error else {})


def _status(event: OptionsChanged | CommandsChanged | Retitled | Metered) -> Iterator[Json]:
    match event:
        case OptionsChanged():
            yield {"sessionUpdate": "config_option_update", "configOptions": config_options(event.config_options)}
            if event.key == "mode":
                yield {
                    "sessionUpdate": "current_mode_update",
                    "currentModeId": mode_state(event.config_options)["currentModeId"],
                }
        case CommandsChanged():
            listed = [
                {"name": name, "description": description} | ({"input": {"hint": hint}} if hint else {})
                for name, description, hint in event.commands
            ]
            yield {"sessionUpdate": "available_commands_update", "availableCommands": listed}
        case Retitled():
            yield {"sessionUpdate": "session_info_update", "title": event.title}
        case Metered():
            cost = {} if event.cost is None else {"cost": {"amount": event.cost, "currency": "USD"}}
            yield {"sessionUpdate": "usage_update", "used": event.used, "size": event.size, **cost}
        case _:
            assert_never(event)


def _chunk(kind: str, message_id: str, content: Json) -> Json:
    return {"sessionUpdate": kind, "messageId": message_id, "content": content}


def aside(text: str) -> Json:
    """A paragraph of its own, since most clients join all chunks into one text."""
    return _chunk("agent_message_chunk", new_id(), text_block(f"\n\n{text}\n\n"))
