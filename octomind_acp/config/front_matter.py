"""Splits a Markdown file into its front matter and its body, whether that is true YAML or `key: value` by line."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from octomind_acp.core.codec import printable
from octomind_acp.core.text import plain

MAX_CHARACTERS = 64 * 1024
MAX_DEPTH = 16

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""["']?(\w[\w.-]*)["']?[ \t]*:(.*)""")
_JSON_STRINGS = re.compile(r'\[(?:"(?:\\.|[^"\\])*+",? *)++\]')
# A comment's mark, a parenthesis, or what hides one in a regex.
_MARK = re.compile(r"(?P<comment>(?<!\S)#(?!\S)|(?<=\)\s)\s*#)|\\.|\[(?:\\.|[^][\\])*\]|[()]")


def split(text: str) -> tuple[dict[str, Any], str]:
    """Return the fields by lower-case key, and the body. Values are strings, or lists and dicts of them: never numbers.

    Each key is read by itself, so a line that YAML would refuse spoils no other. Raises ValueError with the cause.
    """
    text = plain(text)
    if not (opening := _OPENING.match(text)):
        return {}, text
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ValueError("the front matter has no closing --- line")
    if closing.start() > MAX_CHARACTERS:
        raise ValueError(f"the front matter is larger than the limit of {MAX_CHARACTERS // 1024} KiB")
    blocks: dict[str, list[str]] = {}
    block: list[str] = []
    for line in text[opening.end() : closing.start()].split("\n"):
        if found := _KEY.match(line):
            block = blocks[found[1].lower()] = [found[2].strip()]
        elif not line.startswith("#"):
            block.append(line)
    return {key: _value(*lines) for key, lines in blocks.items()}, text[closing.end() :].strip("\n")


def _value(first: str, *rest: str) -> Any:
    lines = [line for line in map(str.strip, rest) if line and not line.startswith("#")]
    if not first or first.startswith("#"):
        if lines and all(line.startswith("- ") for line in lines):
            return [_scalar(line[2:].strip()) for line in lines]
        if lines and lines[0].partition(" ")[0] == "-":
            return [_item(*item) for item in _items(rest)]
        pairs = [found for line in lines if (found := _KEY.match(line)) and found[2][1:2] not in ("", "|", ">", "[")]
        if lines and len(pairs) == len(lines):
            return {pair[1]: _scalar(pair[2].strip()) for pair in pairs}
    if not lines and not first.startswith(("[", "{", "|", ">")):
        return _scalar(first)
    if not lines and _JSON_STRINGS.fullmatch(first):  # which YAML reads slowly, and not always alike
        with suppress(ValueError):
            return [printable(item) for item in json.loads(first, strict=False)]
    if not lines and (flat := re.fullmatch(r"\[([^][{}]*)\]", first)):
        items = [item.strip() for item in flat[1].split(",") if item.strip()]
        if all(item[0] not in "\"'" or (len(item) > 1 and item[-1] == item[0]) for item in items):
            return [_scalar(item) for item in items]
    return _yaml("\n".join([first, *rest]), " ".join([first, *lines]).strip())


def _items(lines: Sequence[str]) -> list[list[str]]:
    """Return the lines of each item of a list, the first without its dash."""
    items: list[list[str]] = []
    margin = 0
    for line in lines:
        text = line.lstrip()
        indent = len(line) - len(text)
        if text.partition(" ")[0] == "-" and (not items or indent <= margin):
            items.append([text[1:].strip()])
            margin = indent
        elif items:
            items[-1].append(line)
    return items


def _item(first: str, *rest: str) -> Any:
    """Parse one item of a list by itself, so that a bad one spoils no other."""
    lines = [line for line in map(str.strip, rest) if line and not line.startswith("#")]
    if not lines:
        return _scalar(first)
    if first.startswith(("'", '"', "[", "{", "|", ">", "- ")) or _KEY.match(first):
        margin = min(len(line) - len(line.lstrip()) for line in rest if line.strip())
        block = "".join(f"\n  {line[margin:]}" for line in rest)
        return _yaml(f"\n- {first}{block}", [" ".join([first, *lines])])[0]
    return _uncommented(" ".join([first, *lines]).strip())


def _uncommented(text: str) -> str:
    """Remove a trailing comment. Between the parentheses of a check, # is part of a regex."""
    depth, last = 0, text.rfind(")")
    for mark in _MARK.finditer(text):
        if mark["comment"] and (depth <= 0 or mark.start() > last):
            return text[: mark.start()].strip()
        depth += (mark[0] == "(") - (mark[0] == ")")
    return text


def _scalar(text: str) -> str:
    if not text.startswith(("'", '"')):
        return _uncommented(text)
    quote, inner = text[0], text[1:-1]
    closed = len(text) > 1 and text.endswith(quote)
    if closed and quote == "'":
        return inner.replace("''", "'")
    with suppress(ValueError):
        return printable(json.loads(text, strict=False))
    return str(_yaml(text, inner if closed else text))


def _yaml(value: str, otherwise: object) -> Any:
    """Parse a value as YAML, or return `otherwise` if it is invalid or has an alias."""
    import yaml  # 20 ms, which most files never need

    loader, document, depth = getattr(yaml, "CBaseLoader", yaml.BaseLoader), f"key: {value}\n", 0
    try:
        for event in yaml.parse(document, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise ValueError(f"the front matter is nested deeper than the limit of {MAX_DEPTH}")
            if isinstance(event, yaml.AliasEvent):  # a few of them can stand for billions of values
                return otherwise
        return yaml.load(document, loader)["key"]
    except (yaml.YAMLError, UnicodeError):
        return otherwise
