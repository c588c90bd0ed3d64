"""Prints what `octomind tap route` picked, and how that compares with the file's labels."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from octomind_acp.cli.screen import Screen
from octomind_acp.cli.taps.route_lines import Line

_EXCERPT = 60  # characters


class Result(NamedTuple):
    """What was chosen for one line, and the closest candidates."""

    line: Line
    chosen: str | None
    closest: list[str]

    @property
    def verdict(self) -> str:
        if not self.line.labelled:
            return ""
        if self.chosen == self.line.label:
            return "right"
        return "wrong" if self.chosen else "refused"

    def as_json(self) -> str:
        return json.dumps({self.line.kind: self.chosen, "closest": self.closest})


def show_table(screen: Screen, results: Sequence[Result]) -> None:
    rows = [("Verdict", "Chosen", "Label", "Closest", "Text"), *map(_row, results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    shown = range(5) if any(each.line.labelled for each in results) else (1, 3, 4)
    for row in rows:
        text = "  ".join(row[column].ljust(widths[column]) for column in shown).rstrip()
        screen.line(text, "bold" if row is rows[0] else "red" if row[0] == "wrong" else "plain")
    for kind, title in (("agent", "Briefs"), ("capability", "Prompts")):
        for score in _scores(title, [each for each in results if each.line.kind == kind and each.line.labelled]):
            screen.line(score, "bold")


def _row(result: Result) -> tuple[str, ...]:
    line = result.line
    label = (line.label or "none") if line.labelled else ""
    runners_up = [name for name in result.closest if name != result.chosen][:2]
    text = " ".join(line.text[: 10 * _EXCERPT].split())
    excerpt = text if len(text) <= _EXCERPT else f"{text[: _EXCERPT - 3]}..."
    return result.verdict, result.chosen or "none", label, ", ".join(runners_up), excerpt


def _scores(title: str, results: Sequence[Result]) -> list[str]:
    scores = []
    if named := [each for each in results if each.line.label]:
        parts = [_share(word, [each.verdict == word for each in named]) for word in ("right", "wrong", "refused")]
        parts.append(_share("in the top five", [each.line.label in each.closest for each in named]))
        scores.append(f"{title} with a label: {len(named)}; {', '.join(parts)}")
    if nulls := [each for each in results if not each.line.label]:
        scores.append(f"{title} labelled null: {len(nulls)}; {_share('refused', [not each.chosen for each in nulls])}")
    return scores


def _share(word: str, hits: Sequence[bool]) -> str:
    return f"{word} {sum(hits)} ({sum(hits) / len(hits):.1%})"
