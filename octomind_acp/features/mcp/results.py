"""Turns a call's result into text and media. What cannot be passed on is named in the text."""

import base64

from octomind_acp.core.codec import Json, decode, encode
from octomind_acp.core.messages import Media
from octomind_acp.core.tool import ToolResult

_MOST_MEDIA = 8
_LARGEST_MEDIUM = 5 * 2**20  # in base64; providers refuse more
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def result_of(wire: Json) -> ToolResult:
    lines: list[str] = []
    media: list[Media] = []
    for block in wire.get("content", ()):
        match block:
            case {"type": "text", "text": str(text)}:
                lines.append(text)
            case {"type": "image" | "audio", "data": str(data), "mimeType": str(mime)}:
                lines.append(_take(Media(mime, data), "", media))
            case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
                lines.append(f"[Resource {uri}]\n{text}")
            case {"type": "resource", "resource": {"uri": str(uri), "blob": str(data)} as resource}:
                lines.append(_take(Media(resource.get("mimeType", "binary"), data), f" at {uri}", media))
            case {"type": "resource_link", "uri": str(uri)}:
                about = ": ".join(block[key] for key in ("name", "description") if block.get(key))
                lines.append(f"[Link to {uri}] {about}")
            case _:
                lines.append(f"[Content of the kind {block.get('type')!r}, which cannot be shown]")
    structured = wire.get("structuredContent")
    if structured is not None and not _repeats(structured, lines):
        lines.append(encode(structured).decode())
    return ToolResult("\n".join(lines) or "The tool returned nothing.", bool(wire.get("isError")), tuple(media))


def _take(medium: Media, where: str, media: list[Media]) -> str:
    """Add a medium to `media` if a model could take it, and return the line that stands for it."""
    try:
        raw = base64.b64decode("".join(medium.data.split()), validate=True)
    except ValueError:
        return f"[{medium.mime} data{where} left out: it is not valid base64]"
    label = f"{medium.mime} data{where}, {len(raw):,} bytes"
    if medium.mime.startswith("text/"):
        return f"[{label}]\n{raw.decode(errors='replace')}"
    if not raw or not (medium.mime in _IMAGES or medium.mime.startswith("audio/")):
        return f"[{label}, left out: a model cannot take it]"
    if len(medium.data) > _LARGEST_MEDIUM or len(media) == _MOST_MEDIA:
        return f"[{label}, left out: over the limit of {_MOST_MEDIA} media of {_LARGEST_MEDIUM >> 20} MiB each]"
    media.append(Media(medium.mime, base64.b64encode(raw).decode()))
    return f"[{label}, attached]"


def _repeats(structured: object, lines: list[str]) -> bool:
    """Say whether the text already gives the structured content, perhaps unwrapped from an object of one member."""
    values = [structured, *(structured.values() if isinstance(structured, dict) and len(structured) == 1 else ())]
    return any(line in values or _parsed(line) in values for line in lines)


def _parsed(line: str) -> object:
    try:
        return decode(line)
    except ValueError:
        return line
