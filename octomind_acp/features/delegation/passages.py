"""Cuts a specialist's prompt into the short texts that a task is compared with."""

import re
from collections.abc import Container, Iterable
from typing import NamedTuple

_PASSAGE = 40  # words
_OWN_WORDING = 40  # characters
_MOST = 120  # texts of each kind, which bounds the time that one prompt takes to embed
_LONGEST = 60_000  # characters of a prompt that are read
_MARKUP = re.compile(r"\{\{[^{}]{0,80}\}\}|</?[A-Za-z_][\w-]{0,40}>|[*`#|✅]+|-{3,}")
# What an agent leaves to others would otherwise draw exactly those tasks to it.
_DISOWNED = re.compile(r"\W*(?:❌|(?:don\Wt|do not|you do not|you don\Wt) own\b|out of scope\b|not yours\b)", re.I)
BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z\"])")
_CLAUSE_END = re.compile(r"[,;·](?![^()]{0,200}\))\s+|(?<=[.!?])\s+(?=[A-Z])")
_SECTION = re.compile(r"\s*<(/?)([a-z_]+)>")


class PromptTexts(NamedTuple):
    claims: tuple[str, ...]  # who the agent says it is, and what it owns
    passages: tuple[str, ...]  # all of it, in order


def clauses(description: str) -> list[str]:
    return list(filter(None, re.split(r"[,;:.] | — ", description)))[:_MOST]


def long_lines(system: str) -> set[str]:
    """Return the lines that are too long for two authors to write alike by chance."""
    return {line for line in system[:_LONGEST].splitlines() if len(line) > _OWN_WORDING}


def split_prompt(system: str, boilerplate: Container[str] = ()) -> PromptTexts:
    """Split a system prompt into claims and passages, leaving out the lines in `boilerplate`."""
    claims, lines = list[str](), list[str]()
    for section, line in _owned_lines(line for line in system[:_LONGEST].splitlines() if line not in boilerplate):
        lines.append(line)
        if section == "scope":
            claims += _CLAUSE_END.split(line.removeprefix("Own:").strip())
        elif section == "identity" or len(lines) == 1:
            claims += sentences(line)
    return PromptTexts(tuple(dict.fromkeys(filter(None, claims)))[:_MOST], tuple(_passages(lines))[:_MOST])


def sentences(line: str) -> list[str]:
    return _SENTENCE_END.split(line) if line else []


def _owned_lines(lines: Iterable[str]) -> list[tuple[str, str]]:
    """Return each line without markup, with the name of its section. Lines that disown work are left out."""
    kept, section, under_disowned = [], "", False
    for line in lines:
        if tag := _SECTION.match(line):
            section = "" if tag[1] else tag[2]
        if under_disowned and BULLET.match(line):
            continue
        disowned = bool(_DISOWNED.match(line))
        under_disowned = disowned and len(line.split()) <= 8
        if not disowned and (plain := " ".join(_MARKUP.sub(" ", BULLET.sub("", line)).split())):
            kept.append((section, plain))
    return kept


def _passages(lines: list[str]) -> list[str]:
    """Group the lines' words into passages, keeping sentences whole where they fit."""
    done: list[list[str]] = [[]]
    for sentence in (each.split() for line in lines for each in sentences(line)):
        for start in range(0, len(sentence), _PASSAGE):
            piece = sentence[start : start + _PASSAGE]
            if len(done[-1]) + len(piece) // 2 > _PASSAGE:
                done.append([])
            done[-1] += piece
    return [" ".join(words) for words in done if words]
