"""Reads which lines a model chose, and writes a result with only those."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby

_RANGE = r"([0-9]{1,7})(?: ?[-\u2013] ?([0-9]{1,7}))?"
_ANSWER = re.compile(rf"^[`* ]*KEEP:[* ]*((?:{_RANGE}, *)*{_RANGE})[`*. \r]*$", re.IGNORECASE | re.MULTILINE)
_MOST_RANGES = 500


def chosen(answer: str, total: int) -> set[int]:
    """Line numbers from 1. Empty unless the answer is sound throughout."""
    answers = _ANSWER.findall(answer)
    found = re.findall(_RANGE, answers[0][0]) if len(answers) == 1 else []
    ranges = [(int(first), int(last or first)) for first, last in found]
    if len(ranges) > _MOST_RANGES or not all(1 <= first <= last <= total for first, last in ranges):
        return set()
    return set().union(*(range(first, last + 1) for first, last in ranges))


def excerpt(lines: Sequence[str], keep: Collection[int]) -> str:
    """The kept lines as they are, with a mark in place of each run of others."""
    pieces: list[str] = []
    for kept, run in groupby(range(1, len(lines) + 1), keep.__contains__):
        numbers = list(run)
        pieces += lines[numbers[0] - 1 : numbers[-1]] if kept else [f"[lines {numbers[0]}-{numbers[-1]} left out]"]
    return "\n".join(pieces)
