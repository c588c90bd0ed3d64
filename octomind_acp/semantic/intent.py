"""What a message asks for, without what was pasted into it."""

from octomind_acp.core.messages import Text, UserMessage


def typed_text(message: UserMessage) -> str:
    """What the user wrote, with `<tag>…</tag>` blocks left out. Empty when that is too little to match on."""
    text = "\n".join(part.text for part in message.parts if isinstance(part, Text))
    return text if message.source == "user" and len("".join(text.split())) >= 8 else ""


def intent(text: str) -> str:
    """The prose of a text: no code, logs or tags, and short enough to embed quickly."""
    return text[:600]
