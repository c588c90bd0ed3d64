"""Makes a prompt ready for the model: linked files read in, attachments within budget, keys taken out."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from octomind_acp.core.errors import ToolError
from octomind_acp.core.messages import Attachment, Part, Text, UserMessage
from octomind_acp.core.redaction import MARKER
from octomind_acp.host.workspace import Workspace
from octomind_acp.runtime.kit import Kit

_SELECTION = re.compile(r"#L(\d{1,9})(?:[:-]L?(\d{1,9}))?$")


async def prepare_message(parts: Sequence[Part], kit: Kit, warn: Callable[[str], None]) -> UserMessage:
    ready: list[Part] = []
    room = kit.result_limit
    for part in parts:
        if isinstance(part, Text):
            if (text := kit.redact(part.text)) != part.text:
                warn(f"Your message held one of your keys. The model got {MARKER} in its place.")
            part = Text(text)
        elif isinstance(part, Attachment) and (held := await _text_of(part, kit.workspace)) is not None:
            text = kit.redact(held)
            if kit.result_limit and len(text) > room:
                warn(
                    f"Only the first {room:,} characters of {part.name} were attached (mcp_response_tokens_threshold)."
                )
                text = f"{text[:room]}\n[The other {len(text) - room:,} characters were cut.]"
            room = max(0, room - len(text))
            part = replace(part, text=text)
        ready.append(part)
    return UserMessage(tuple(ready))


async def _text_of(part: Attachment, workspace: Workspace) -> str | None:
    """A link that needs consent, or is not to a text file, is left for the model to open with its tools."""
    if part.text is not None or not part.uri.startswith("file:"):
        return part.text
    selection = _SELECTION.search(part.name) if "#" in part.uri else None
    with suppress(ToolError, OSError):
        place = workspace.locate(part.name[: selection.start()] if selection else part.name)
        if place.zone == "workspace":
            text = await workspace.read(place)
            if not selection:
                return text
            first, last = int(selection[1]), int(selection[2] or selection[1])
            return "\n".join(text.split("\n")[max(first - 1, 0) : last])
    return None
