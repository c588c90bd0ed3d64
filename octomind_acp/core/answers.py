"""Finds what a model meant in its answer to a side question."""

import json
import re
from collections.abc import Iterator

from octomind_acp.core.codec import Json

_MOST_TRIES = 50
_THINKING = re.compile(r"\A(\s*<think>.*?(</think>|\Z)|((?!<think>).)*?(?<![`'\"])</think>)", re.DOTALL | re.IGNORECASE)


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
