"""Converts text: bytes to plain text, text to what a terminal or a model may be given, and a model's answer to data."""

import json
import re
from collections.abc import Iterator
from typing import Any

BOM = "\ufeff"
_LINE = 200  # characters
_MOST_TRIES = 50  # at finding a JSON object
_IN_ATTRIBUTE = str.maketrans({'"': "&quot;", "<": "&lt;", ">": "&gt;", "\n": "&#10;"})

# The patterns are compiled when they are first used, since a start needs none of them.
# Control characters, and those that reorder text: either could disguise what the user is asked to approve.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_THINKING = r"(?is)\A(\s*<think>.*?(</think>|\Z)|((?!<think>).)*?(?<![`'\"])</think>)"
_FENCED = r"(?is)```(?:json)?\s*(\{.*\})\s*```"
_BARE_PASS = r"(?i)(?:verdict: ?)?pass(?:ed)?\.?(?: gaps: none\.?)?"


class NotTextError(ValueError):
    """Bytes are not text. `line` is where they stop being UTF-8, and 0 when the fault is a NUL byte."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


def utf8_text(data: bytes) -> str:
    """Decode a file, keeping its BOM and line endings. Raises NotTextError, which never holds the content."""
    try:
        text = data.decode("utf-8")
    except UnicodeDecodeError as error:
        raise NotTextError(error.reason, data.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        raise NotTextError("it holds a NUL byte")
    return text


def plain(text: str) -> str:
    """Remove what editors change on their own: the BOM and the kind of line ending, a lone CR included."""
    text = text.removeprefix(BOM)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def one_line(text: str, limit: int = _LINE) -> str:
    """Return the start of the text on one line, with an ellipsis if it is cut."""
    return " ".join(text[:limit].split()) + "…" * (len(text) > limit)


def escape_controls(text: str) -> str:
    """Spell out each character that a terminal would obey, except newlines and tabs."""
    return re.sub(_UNSAFE, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def tagged(name: str, text: str, /, **attributes: object) -> str:
    """Put text between tags for a model to read.

    Neither the text nor an attribute can close the tag. All else stays as it is, since the model may copy it.
    """
    listed = "".join(f' {key}="{str(value).translate(_IN_ATTRIBUTE)}"' for key, value in attributes.items())
    body = re.sub(rf"(?i)<(?=\s*/\s*{name}\b)", r"<\\", text)
    return f"<{name}{listed}>\n{body}\n</{name}>"


def verdict_schema(reasons: str) -> dict[str, Any]:
    """Return the JSON schema of a verdict whose reasons for failing are listed under this key."""
    properties = {
        "verdict": {"type": "string", "enum": ["pass", "fail"]},
        reasons: {"type": "array", "items": {"type": "string"}},
    }
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def is_pass(answer: str, reasons: str) -> bool:
    """Say whether the whole answer is a passing verdict. One that stands among other words may be a quotation."""
    text = without_thinking(answer.lstrip(BOM)).strip()
    if re.fullmatch(_BARE_PASS, " ".join(text.replace("*", "").split())):
        return True
    try:  # as pairs, so that a repeated key cannot hide a "fail"
        pairs = json.loads(fenced[1] if (fenced := re.fullmatch(_FENCED, text)) else text, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return False
    fields = [(key.lower(), value) for key, value in pairs] if isinstance(pairs, tuple) else []
    verdicts = [str(value).lower() for key, value in fields if key == "verdict"]
    objects = any(value and (key == reasons or not isinstance(value, str)) for key, value in fields)
    return verdicts == ["pass"] and not objects


def without_thinking(answer: str) -> str:
    """Remove the `<think>` block that begins an answer.

    If never closed it runs to the end, and some servers put its opening tag in the prompt.
    """
    return re.sub(_THINKING, "", answer)


def objects_in(answer: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects among the prose, in order. The parts of one that was cut short do not count."""
    end = 0
    for _ in range(_MOST_TRIES):
        if (start := answer.find("{", end)) < 0:
            return
        try:
            found, end = json.JSONDecoder(strict=False).raw_decode(answer, start)
        except json.JSONDecodeError as error:
            end = max(error.pos, start + 1)
        except (ValueError, RecursionError):
            end = start + 1
        else:
            yield found
