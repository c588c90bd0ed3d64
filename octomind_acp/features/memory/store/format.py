"""A memory as the text of a file: reads one, writes a new one, and changes some keys of one in place."""

import json
import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from octomind_acp.config.front_matter import split
from octomind_acp.core.text import BOM, plain
from octomind_acp.features.memory.record import TYPES, Memory, timestamp

LARGEST = 256 * 1024  # bytes of a file
_VERSION = "1"
_ALWAYS = ("memory_type", "importance")
_FRONT = re.compile(r"(\s*---[ \t]*\n)(.*?)(^---[ \t]*$)", re.DOTALL | re.MULTILINE)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("should be text; put it in double quotes")
    return value


def _word(value: Any) -> str:
    return _text(value).strip().lower()


def _flag(value: Any) -> bool:
    return str(value).lower() not in ("false", "no", "off", "0", "[]")


def _type(value: Any) -> str:
    if (word := _word(value)) not in TYPES:
        raise ValueError(f"should be one of {', '.join(TYPES)}")
    return word


def _number(value: Any) -> float:
    try:
        if math.isfinite(number := float(_text(value))):
            return max(0.0, number)
    except ValueError:
        pass
    raise ValueError("should be a number")


def _time(value: Any) -> str:
    try:
        moment = datetime.fromisoformat(_text(value).upper())
        return timestamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise ValueError("should be a time such as 2027-01-05T09:00:00Z") from None


def _list(value: Any) -> tuple[str, ...]:
    items = value.strip("[]").split(",") if isinstance(value, str) else value if isinstance(value, list) else [value]
    return tuple(filter(None, (item.strip() if isinstance(item, str) else json.dumps(item) for item in items)))


_READERS: dict[str, Callable[[Any], Any]] = {
    "title": _text,
    "memory_type": _type,
    "importance": lambda value: min(1.0, _number(value)),
    "confidence": _word,
    "scope": _word,
    "tags": _list,
    "created": _time,
    "source": _text,
    "role": _text,
    "project": _text,
    "related": _list,
    "evidence": _list,
    "outcome": _word,
    "last_used": _time,
    "use_count": lambda value: int(_number(value)),
    "user_rule": _flag,
    "supersedes": _list,
    "artifacts": _list,
    "quote": _text,
    "author": _word,
    "forgotten": _flag,
}
SAVED = ("content", *_READERS)


def parse(text: str) -> dict[str, Any]:
    """Return the fields of a Memory that the text gives. Raises ValueError with the key and the cause."""
    front, body = split(text)
    if front.pop("version", _VERSION) != _VERSION:
        raise ValueError(f"version: only {_VERSION} can be read")
    front["content"] = front.get("content") or body.strip()
    fields: dict[str, Any] = {}
    for name in SAVED:
        if (value := front.pop(name, "")) not in (("",) if name == "content" else ("", "null", "~")):
            try:
                fields[name] = _READERS[name](value) if name in _READERS else _text(value)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
    if not fields.get("content", "").strip():
        raise ValueError("it has no text, either in `content` or below the front matter")
    return fields | {"extra": front}


def render(memory: Memory) -> str:
    """Return the text of a new file. The content is its body, where it is easiest to read and edit."""
    blank = Memory("")
    given = {name: getattr(memory, name) for name in _READERS}
    shown = {name: value for name, value in given.items() if name in _ALWAYS or value != getattr(blank, name)}
    lines = "".join(_line(name, value) for name, value in {**shown, **memory.extra}.items())
    return f"---\n{lines}version: {_VERSION}\n---\n\n{memory.content.strip()}\n"


def edited(exact: str, changes: Mapping[str, Any]) -> str:
    """Return the text with only these keys changed. Its comments, other keys, body, BOM and line endings stay."""
    text = plain(exact)
    found = _FRONT.match(text)
    opening, front, rest = (found[1], found[2], text[found.end(2) :]) if found else ("---\n", "", f"---\n{text}")
    for name, value in changes.items():
        if name == "content" and not split(text)[0].get(name):
            rest = f"---\n\n{value.strip()}\n"
        else:
            front = _with_key(front, name, value)
    text = opening + front + rest
    return (BOM if exact.startswith(BOM) else "") + (text.replace("\n", "\r\n") if "\r\n" in exact else text)


def _with_key(front: str, name: str, value: Any) -> str:
    pattern = rf"""^["']?{re.escape(name)}["']?[ \t]*:(?:[^"'\n#]*?([ \t]+# .*)|.*)\n(?:\n*[ \t-].*\n)*"""
    line = _line(name, value)
    front, count = re.subn(pattern, lambda old: f"{line[:-1]}{old[1] or ''}\n", front, flags=re.I | re.M)
    return front if count else front + line


def _line(name: str, value: Any) -> str:
    if isinstance(value, str) and name in ("memory_type", "confidence", "scope", "outcome") and value.isalpha():
        return f"{name}: {value}\n"
    return f"{name}: {json.dumps(round(value, 4) if isinstance(value, float) else value, ensure_ascii=False)}\n"
