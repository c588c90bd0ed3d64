"""Makes a server's tool names and input schemas acceptable to every provider."""

import re
import zlib
from collections.abc import Container

from octomind_acp.core.codec import Json

_VALID_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_COMBINERS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_TOP = (*_COMBINERS, "not", "enum", "const", "$schema", "$ref", "required")


def offered_name(server: str, tool: str, taken: Container[str]) -> str:
    """The tool's own name if that will do, then with the server's before it, then with a checksum of both after it."""
    own, full = (re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in (tool, f"{server}_{tool}"))
    checksum = zlib.crc32(repr((server, tool)).encode())
    last_resort = f"mcp_{full[:51]}_{checksum:08x}"
    return next((name for name in (own, full) if _VALID_NAME.fullmatch(name) and name not in taken), last_resort)


def acceptable(schema: object) -> Json:
    """A plain object at the top. Alternatives there are merged, and the server still checks which one a call meets."""
    top = schema if isinstance(schema, dict) else {}
    always = [top, _resolved(top, top), *_branches(top, "allOf")]
    properties: Json = {}
    for part in (*_branches(top, "anyOf"), *_branches(top, "oneOf"), *reversed(always)):
        if isinstance(own := part.get("properties"), dict):
            properties |= {name: each if isinstance(each, dict) else {} for name, each in own.items()}
    lists = (part["required"] for part in always if isinstance(part.get("required"), list))
    required = list(dict.fromkeys(name for names in lists for name in names if isinstance(name, str)))
    kept = {key: value for key, value in top.items() if key not in _REFUSED_AT_TOP}
    return kept | {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _branches(top: Json, combiner: str) -> list[Json]:
    branches = top.get(combiner)
    return [_resolved(each, top) for each in branches if isinstance(each, dict)] if isinstance(branches, list) else []


def _resolved(part: Json, top: Json) -> Json:
    match str(part.get("$ref")).split("/"):
        case ["#", group, name] if isinstance(top.get(group), dict) and isinstance(top[group].get(name), dict):
            return dict(top[group][name])
    return part
