"""Finds what a model meant in its answer to a side question."""

import json
import re
from collections.abc import Iterator

from octomind_acp.core.codec import Json

_MOST_TRIES = 50
_THINKING = re.compile(r"\A(\s*<think>.*?(</think>|\Z)|((?!<think>).)*?(?<![`'\"])</think>)", re.DOTALL | re.IGNORECASE)
_FENCED = re.compile(r"```(?:json)?\s*(\{.*\})\s*```", re.DOTALL | re.IGNORECASE)
_BARE_PASS = re.compile(r"(?:verdict: ?)?pass(?:ed)?\.?(?: gaps: none\.?)?", re.IGNORECASE)


def verdict_schema(reasons: str) -> Json:
    """The JSON schema of a verdict whose reasons for failing are listed under this key."""
    properties = {
        "verdict": {"type": "string", "enum": ["pass", "fail"]},
        reasons: {"type": "array", "items": {"type": "string"}},
    }
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def is_pass(answer: str, reasons: str) -> bool:
    """Whether the whole answer is a passing verdict. One that stands among other words may be a quotation."""
    text = without_thinking(answer.lstrip("\ufeff")).strip()
    if _BARE_PASS.fullmatch(" ".join(text.replace("*", "").split())):
        return True
    try:  # as pairs, so that a repeated key cannot hide a "fail"
        pairs = json.loads(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return False
    fields = [(key.lower(), value) for key, value in pairs] if isinstance(pairs, tuple) else []
    verdicts = [str(value).lower() for key, value in fields if key == "verdict"]
    objects = any(value and (key == reasons or not isinstance(value, str)) for key, value in fields)
    return verdicts == ["pass"] and not objects


def without_thinking(answer: str) -> str:
    """It comes first. If never closed it runs to the end, and some servers put its opening tag in the prompt."""
    return _THINKING.sub("", answer)


def objects_in(answer: str) -> Iterator[Json]:
    """The JSON objects among the prose, in order. The parts of one that was cut short do not count."""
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
