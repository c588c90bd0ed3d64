"""Parses a line of a skill's `rules` into its checks."""

import re
from typing import NamedTuple

from octomind_acp.semantic.words import is_unspaced

# The cheapest first, which is the order in which a line's checks are tried.
KINDS = ("session", "workdir", "env", "content", "match", "bin", "file", "grep", "semantic")
LONGEST_TEXT = 8000  # characters that a regex is given at once
_LONGEST_LINE = 2000
_START = re.compile(r"\b(\w+)\(")
_BRACKET = re.compile(r"\\.|[()]")
_TOKEN = re.compile(r"([A-Za-z0-9]+)(?![?*{])|\\[bBsSwWdD\W]|\[\^?(?:\\.|[^][\\])+\]|\{[\d,]*\}|.", re.DOTALL)


class Check(NamedTuple):
    """One `kind(text)` of a rule."""

    kind: str
    text: str


Line = tuple[Check, ...]


def parse_line(line: str) -> Line:
    """Return a line's checks, without the unknown ones. Raises ValueError if it cannot be read to its end."""
    if len(line) > _LONGEST_LINE:
        raise ValueError(f"it is longer than the limit of {_LONGEST_LINE} characters")
    checks, position = [], 0
    while start := _START.search(line, position):
        position = _end(line, start.end())
        if (kind := start[1].lower()) in KINDS:
            if not (text := line[start.end() : position - 1].strip()):
                raise ValueError(f"{kind}() is empty")
            checks.append(Check(kind, text.casefold() if kind in ("content", "session", "workdir") else text))
    return tuple(sorted(checks, key=lambda check: KINDS.index(check.kind)))


def required_text(line: Line) -> str:
    """Return text that a case-folded message must have for the line to hold, which rules out most lines cheaply."""
    texts = (text if kind == "content" else _required(text) for kind, text in line if kind in ("content", "match"))
    return max(texts, key=len, default="")


def _required(regex: str) -> str:
    """Return the longest run of letters outside any group, or "" if the regex has syntax that this does not follow."""
    depth, longest = 0, ""
    for token in _TOKEN.finditer(regex):
        if token[0] in ("\\", "[", "{", "#") or (token[0] == "|" and not depth):
            return ""
        depth += (token[0] == "(") - (token[0] == ")")
        if token[1] and not depth and len(token[1]) > len(longest):
            longest = token[1]
    return "" if re.search(r"\(\?[a-zA-Z]*x", regex) else longest.lower()


def phrase_and_threshold(text: str) -> tuple[str, float | None]:
    """Split a `semantic` check. Only a number after the last comma is a threshold."""
    phrase, _, last = text.rpartition(",")
    number = re.fullmatch(r"\d+\.?\d*|\.\d+", last.lstrip())
    return (phrase.strip(), float(number[0])) if phrase and number else (text, None)


def has_words(text: str, words: str) -> bool:
    """Say whether `words` stand in `text` and are no part of longer ones. Unlike `\\b`, this also finds "c++"."""
    start = text.find(words)
    while start >= 0:
        end = start + len(words)
        if not (_in_word(text[start - 1 : start]) and _in_word(words[0])) and not (
            _in_word(text[end : end + 1]) and _in_word(words[-1])
        ):
            return True
        start = text.find(words, start + 1)
    return False


def _in_word(character: str) -> bool:
    return (character.isalnum() and not is_unspaced(character)) or character == "_"


def _end(line: str, start: int) -> int:
    """Return the position after the parenthesis that closes a check. An escaped one counts only if no other does."""
    for brackets in (_BRACKET, re.compile("[()]")):
        depth = 1
        for found in brackets.finditer(line, start):
            depth += (found[0] == "(") - (found[0] == ")")
            if not depth:
                return found.end()
    raise ValueError("a parenthesis is not closed")
