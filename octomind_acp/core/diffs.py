"""Compares two texts line by line. Every diff that a user or a model is shown is made here."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Change = tuple[range, range]  # indexes of lines in the old text, and of those that stand for them in the new

_CONTEXT = 3  # lines
_MOST_PAIRS = 4 * 10**8  # of lines; an exact comparison takes a bit of memory for each
_ANCHOR = 8  # lines in a row that are taken to belong together when a comparison has to be split
_NO_NEWLINE = "\\ No newline at end of file"
_OMISSION = re.compile(r"\[\.\.\. unchanged up to line (\d{1,12}) \.\.\.\]")


class Hunk(NamedTuple):
    """Nearby changes with their context. A line starts with a space, `-`, `+` or, for a remark, a backslash."""

    old: range
    new: range
    lines: list[str]

    @property
    def header(self) -> str:
        return f"@@ -{_span(self.old)} +{_span(self.new)} @@"


def omission(last: int) -> str:
    """Return the line that stands on both sides of a diff for unchanged text, which ends at line `last` of the old."""
    return f"[... unchanged up to line {last} ...]\n"


def unified_diff(old: str, new: str) -> Iterator[Hunk]:
    """Yield the hunks that turn `old` into `new`. Line numbers count the lines that an `omission` stands for."""
    # The last newline is worth a remark only where it is part of the change.
    remark = bool(old and new) and old.endswith("\n") != new.endswith("\n")
    before, after = _lines(old, remark), _lines(new, remark)
    omitted = searched = 0
    for group in _grouped(changed_ranges(before, after)):
        for place in range(searched, searched := group[0][0].start):
            if found := _OMISSION.fullmatch(before[place]):
                omitted = int(found[1]) - place - 1
        lead, tail = min(_CONTEXT, group[0][0].start), min(_CONTEXT, len(before) - group[-1][0].stop)
        old_lines = range(group[0][0].start - lead, group[-1][0].stop + tail)
        new_lines = range(group[0][1].start - lead, group[-1][1].stop + tail)
        lines, done = [], old_lines.start
        for removed, added in group:
            lines += [f" {line}" for line in before[done : removed.start]]
            lines += [f"-{before[place]}" for place in removed] + [f"+{after[place]}" for place in added]
            done = removed.stop
        lines += [f" {line}" for line in before[done : old_lines.stop]]
        old_lines, new_lines = (range(each.start + omitted, each.stop + omitted) for each in (old_lines, new_lines))
        yield Hunk(old_lines, new_lines, [row for line in lines for row in line.split("\n")])


def changed_ranges(old: Sequence[str], new: Sequence[str]) -> list[Change]:
    """Return the ranges in which two lists of lines differ."""
    # A line that only one side has can match nothing. Leaving those out makes a rewrite as quick as a small edit.
    shared = set(old).intersection(new)
    ids = {line: number for number, line in enumerate(shared)}
    old_places, new_places = ([n for n, line in enumerate(lines) if line in shared] for lines in (old, new))
    matches = _matches([ids[old[n]] for n in old_places], [ids[new[n]] for n in new_places])
    changes, in_old, in_new = [], 0, 0
    for a, b in [*((old_places[a], new_places[b]) for a, b in matches), (len(old), len(new))]:
        if a > in_old or b > in_new:
            changes.append((range(in_old, a), range(in_new, b)))
        in_old, in_new = a + 1, b + 1
    return changes


def _matches(old: list[int], new: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the pairs of indexes that a longest common subsequence joins, or nearly that for very long lists."""
    from rapidfuzz.distance import Indel, Levenshtein  # 20 ms, and most edits never compare lines

    if len(old) * len(new) <= _MOST_PAIRS:
        for block in Indel.editops(old, new).as_matching_blocks():
            yield from zip(range(block.a, block.a + block.size), range(block.b, block.b + block.size), strict=True)
        return
    # Levenshtein needs little memory but keeps fewer lines, so it only finds the runs between which Indel compares.
    in_old = in_new = 0
    for block in Levenshtein.editops(old, new, score_hint=64).as_matching_blocks():
        pairs = (block.a - in_old) * (block.b - in_new)
        if 0 < block.size < _ANCHOR and pairs < _MOST_PAIRS // 100:
            continue
        if pairs <= _MOST_PAIRS:
            yield from ((in_old + a, in_new + b) for a, b in _matches(old[in_old : block.a], new[in_new : block.b]))
        in_old, in_new = block.a + block.size, block.b + block.size
        yield from zip(range(block.a, in_old), range(block.b, in_new), strict=True)


def _lines(text: str, remark: bool) -> list[str]:
    """Split at newlines only, as an editor does. `splitlines` would also split at a form feed."""
    *lines, last = text.split("\n")
    return [*lines, f"{last}\n{_NO_NEWLINE}" if remark else last] if last else lines


def _grouped(changes: list[Change]) -> list[list[Change]]:
    groups: list[list[Change]] = []
    for change in changes:
        if not groups or change[0].start - groups[-1][-1][0].stop > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(change)
    return groups


def _span(lines: range) -> str:
    return str(lines.start + 1) if len(lines) == 1 else f"{lines.start + bool(lines)},{len(lines)}"
