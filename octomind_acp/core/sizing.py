"""Rough measures: token counts for when no provider has given real ones, and lengths of time."""

from collections.abc import Sequence
from typing import assert_never

from octomind_acp.core.codec import encode
from octomind_acp.core.events import Spent
from octomind_acp.core.messages import (
    CANCELLED_MARK,
    AssistantMessage,
    Message,
    Text,
    ToolMessage,
    UserMessage,
    media_of,
)
from octomind_acp.core.model import Profile
from octomind_acp.core.tool import ToolSpec

CHARACTERS_PER_TOKEN = 4
BOUNDLESS = 10**9  # tokens, where no limit is known
_MEDIA_TOKENS = 1500


def message_text(message: Message) -> str:
    """Return what a model reads of a message, without its media."""
    match message:
        case UserMessage():
            texts = [part.text for part in message.content() if isinstance(part, Text)]
            return "\n".join([*texts, CANCELLED_MARK] if message.cancelled else texts)
        case AssistantMessage():
            return " ".join([message.text, *(f"{call.name}({call.arguments})" for call in message.calls)]).strip()
        case ToolMessage():
            return message.text
        case _:
            assert_never(message)


def tokens_in(text: str) -> int:
    return -(-len(text) // CHARACTERS_PER_TOKEN)


def tokens_of(message: Message) -> int:
    return tokens_in(message_text(message)) + _MEDIA_TOKENS * len(media_of(message))


def tokens_of_tools(tools: Sequence[ToolSpec]) -> int:
    return len(encode(tools)) // CHARACTERS_PER_TOKEN


def window_of(profile: Profile, last: Spent | None) -> int:
    """Return the context window as configured, or else that of the last request, if it went to the same model."""
    listed = last.window if last and profile.name in ("", last.model) else 0
    return profile.context_window or listed or BOUNDLESS


def capacity_of(profile: Profile, last: Spent | None, ceiling: int) -> int:
    """Return the most tokens that a request may hold. A ceiling of 0 is none."""
    return min(window_of(profile, last), ceiling or BOUNDLESS)


def duration(seconds: float) -> str:
    """Word a length of time as a person would, in at most two units."""
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60}m"
