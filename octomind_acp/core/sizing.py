"""Rough measures: token counts for when no provider has given real ones, and lengths of time."""

from typing import assert_never

from octomind_acp.core.messages import AssistantMessage, Message, Text, ToolMessage, UserMessage, media_of

CHARACTERS_PER_TOKEN = 4
_MEDIA_TOKENS = 1500


def words_of(message: Message) -> str:
    """What a model reads of a message, without its media."""
    match message:
        case UserMessage():
            return "\n".join(part.text for part in message.content() if isinstance(part, Text))
        case AssistantMessage():
            return " ".join([message.text, *(f"{call.name}({call.arguments})" for call in message.calls)]).strip()
        case ToolMessage():
            return message.text
        case _:
            assert_never(message)


def tokens_in(text: str) -> int:
    return -(-len(text) // CHARACTERS_PER_TOKEN)


def tokens_of(message: Message) -> int:
    return tokens_in(words_of(message)) + _MEDIA_TOKENS * len(media_of(message))


def duration(seconds: float) -> str:
    """As a person would say it, in at most two units."""
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60}m"
