"""Reads the file of `octomind tap route`: one JSON object a line."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from octomind_acp.config.reading import NOT_UTF8, read_text
from octomind_acp.core.errors import UserError
from octomind_acp.core.text import NotTextError, plain, utf8_text

MAX_BYTES = 16 * 1024 * 1024
_SHAPES = 'write {"domain": "…", "brief": "…"} or {"prompt": "…"}'


class Line(NamedTuple):
    """One brief or prompt to route, with the expected answer if it is labelled."""

    place: str  # file and line, for messages
    text: str
    domain: str | None  # None for a prompt
    labelled: bool
    label: str | None

    @property
    def kind(self) -> str:
        """What is picked for it, which is also the key of its label and of its result."""
        return "capability" if self.domain is None else "agent"


def read_lines(file: str) -> list[Line]:
    """Read the file, or stdin for `-`. Raises UserError for the first line that is wrong."""
    name, text = ("stdin", _stdin()) if file == "-" else (file, read_text(Path(file), MAX_BYTES))
    # Not `splitlines`, since a JSON string may hold U+2028 as it is.
    return [_line(f"{name}: line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _stdin() -> str:
    if len(data := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise UserError(f"stdin: larger than the limit of {MAX_BYTES // 1024} KiB")
    try:
        return plain(utf8_text(data))
    except NotTextError:
        raise UserError(f"stdin: {NOT_UTF8}") from None


def _line(place: str, source: str) -> Line:
    try:
        found = json.loads(source)
    except json.JSONDecodeError as error:
        raise UserError(f"{place}: not JSON: {error.msg} at column {error.colno}") from None
    except (RecursionError, ValueError):
        raise UserError(f"{place}: nested too deeply, or a number is too long") from None
    if not isinstance(found, dict) or ("brief" in found) == ("prompt" in found):
        raise UserError(f"{place}: {_SHAPES}")
    keys, kind = (("brief", "domain"), "agent") if "brief" in found else (("prompt",), "capability")
    for key in keys:
        if not isinstance(found.get(key), str):
            raise UserError(f'{place}: "{key}" must be a string')
    if not isinstance(label := found.get(kind), str | None):
        raise UserError(f'{place}: "{kind}" must be a string or null')
    return Line(place, found[keys[0]], found["domain"].strip() if kind == "agent" else None, kind in found, label)
