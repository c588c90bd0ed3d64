"""Saves the diff of a large file as excerpts around its changes, and reads it back with its line numbers."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter

from octomind_acp.core.codec import Json
from octomind_acp.core.diffs import changed_ranges
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.tool import Diff
from octomind_acp.host.text import common_ends

EXCERPTS = "excerpts"
_OMITTED = "⋯"
_LARGEST_WHOLE = 4096  # characters
_CONTEXT_LINES, _CONTEXT_CHARACTERS = 8, 1000
_SHORTEST_GAP = 256  # characters
_MOST_EDITS_IN_LINES = 2000  # characters; this bounds the time spent on lines that have little in common

_Excerpt = tuple[Annotated[int, Field(ge=0, le=2**24)], str, str]  # the lines left out before it, its old and new text


class _Run(NamedTuple):
    """Text that is the same on both sides: its offset in each, and its length."""

    old: int
    new: int
    size: int


def is_large(diff: Diff) -> bool:
    return min(len(diff.old or ""), len(diff.new)) > _LARGEST_WHOLE


def to_excerpts(diff: Diff, redact: Redactor) -> Json:
    """Return the saved form of a diff. Keys are redacted first, since one that a cut divided would be missed."""
    old, new = redact(diff.old or ""), redact(diff.new)
    excerpts, in_old, in_new, skipped, mark = [], 0, 0, 0, ""
    for run in _unchanged(old, new):
        start, end = run.old, run.old + run.size
        if run.old or run.new:
            start = _context_end(old, start)
        if end < len(old) or run.new + run.size < len(new):
            end = _context_start(old, end)
        if end - start >= _SHORTEST_GAP:
            shift = run.new - run.old
            excerpts.append((skipped, mark + old[in_old:start], mark + new[in_new : start + shift]))
            in_old, in_new, skipped = end, end + shift, old.count("\n", start, end)
            mark = "" if old[end - 1] == "\n" else _OMITTED
    excerpts.append((skipped, mark + old[in_old:], mark + new[in_new:]))
    return {"path": diff.path, EXCERPTS: excerpts}


def from_excerpts(event: Any) -> Any:
    """Give each diff of a decoded event two texts again, with a mark on each line left out. Raises ValueError."""
    match event:
        case {"card": {"diffs": [*diffs]}}:
            for diff in diffs:
                if isinstance(diff, dict) and EXCERPTS in diff:
                    excerpts = _validator().validate_python(diff.pop(EXCERPTS))
                    diff["old"] = "".join(f"{_OMITTED}\n" * skipped + old for skipped, old, _ in excerpts)
                    diff["new"] = "".join(f"{_OMITTED}\n" * skipped + new for skipped, _, new in excerpts)
    return event


@cache
def _validator() -> TypeAdapter[list[_Excerpt]]:
    return TypeAdapter(list[_Excerpt])


def _unchanged(old: str, new: str) -> Iterator[_Run]:
    head, tail = common_ends(old, new)
    yield _Run(0, 0, head)
    old_rest, new_rest = old[head : len(old) - tail], new[head : len(new) - tail]
    if min(len(old_rest), len(new_rest)) > _LARGEST_WHOLE:
        in_old = in_new = head
        for run in _between_changes(old_rest.splitlines(True), new_rest.splitlines(True), head):
            yield from _within_lines(old[in_old : run.old], new[in_new : run.new], in_old, in_new)
            yield run
            in_old, in_new = run.old + run.size, run.new + run.size
    yield _Run(len(old) - tail, len(new) - tail, tail)


def _within_lines(old: str, new: str, in_old: int, in_new: int) -> Iterator[_Run]:
    """Yield what changed lines have in common, which is nearly all of a minified file."""
    from rapidfuzz.distance import Levenshtein  # 20 ms, and most edits never compare lines

    limit = _MOST_EDITS_IN_LINES
    if len(old) > _LARGEST_WHOLE and Levenshtein.distance(old, new, score_cutoff=limit, score_hint=64) <= limit:
        for block in Levenshtein.editops(old, new, score_hint=64).as_matching_blocks():
            yield _Run(in_old + block.a, in_new + block.b, block.size)


def _between_changes(old: Sequence[str], new: Sequence[str], start: int) -> Iterator[_Run]:
    """Yield the runs before, between and after the changes of two lists of lines that begin at this offset."""
    old_offsets, new_offsets = ([*accumulate(map(len, lines), initial=start)] for lines in (old, new))
    in_old = in_new = start
    for removed, added in changed_ranges(old, new):
        yield _Run(in_old, in_new, old_offsets[removed.start] - in_old)
        in_old, in_new = old_offsets[removed.stop], new_offsets[added.stop]
    yield _Run(in_old, in_new, old_offsets[-1] - in_old)


def _context_end(text: str, change_end: int) -> int:
    near = text[change_end : change_end + _CONTEXT_CHARACTERS]
    *lines, rest = near.split("\n", _CONTEXT_LINES + 1)
    return change_end + len(near) - (len(rest) if len(lines) > _CONTEXT_LINES else 0)


def _context_start(text: str, change_start: int) -> int:
    near = text[max(change_start - _CONTEXT_CHARACTERS, 0) : change_start]
    rest, *lines = near.rsplit("\n", _CONTEXT_LINES + 1)
    return change_start - len(near) + (len(rest) + 1 if len(lines) > _CONTEXT_LINES else 0)
