"""Reads a source file as chunks: runs of lines, cut where definitions tend to begin."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from octomind_acp.core.errors import ToolError
from octomind_acp.core.redaction import Redactor
from octomind_acp.host.encodings import read_document
from octomind_acp.host.files import read_bytes
from octomind_acp.host.signatures import signature_text
from octomind_acp.host.text import with_lf

LARGEST_FILE = 512 * 2**10
_MAX_CHARACTERS = 1200
_MINIFIED = 300  # characters in the average line
_PROSE = (".md", ".mdx", ".rst", ".txt", ".adoc")  # often has a paragraph on each line
_DEFINITION = re.compile(
    r"([ \t]*)(?:[a-z()]+ ){0,3}(?:def|class|fn|func|function|impl|struct|enum|trait|interface|module) (\w+)"
)


class Chunk(NamedTuple):
    """A run of lines of one file, which is the unit that a search returns."""

    file: str
    first: int  # counted from 1
    last: int
    within: str  # the names of the definitions that it begins in
    body: str  # redacted

    @property
    def text(self) -> str:
        """The text that queries are matched against."""
        return f"{self.file} {self.within}\n{self.body}"


def read_chunks(root: Path, name: str, signature: str, redact: Redactor) -> list[Chunk]:
    """Return a file's chunks, or none if it is not readable source, has changed, or has become a link."""
    path = root / name
    try:
        data = read_bytes(path)
        if not data or signature_text(os.lstat(path)) != signature or not (document := read_document(data)):
            return []
    except (OSError, ToolError):
        return []
    lines = with_lf(document.shown).rstrip().split("\n")
    if len(data) > _MINIFIED * len(lines) and not name.lower().endswith(_PROSE):
        return []
    scopes = list(_scopes(lines))
    return [
        Chunk(name, start + 1, end, redact(scopes[start]), redact("\n".join(lines[start:end])))
        for start, end in spans(lines)
    ]


def spans(lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield slices that hold every line with text once, and neither begin nor end with a blank line."""
    offsets = [0, *accumulate(len(line) + 1 for line in lines)]

    def cut_cost(index: int) -> tuple[bool, bool, int, int]:
        text = lines[index].lstrip()
        return not text, bool(lines[index - 1].strip()), len(lines[index]) - len(text), -index

    start = 0
    while start < len(lines):
        if not lines[start].strip():
            start += 1
            continue
        end = bisect_left(offsets, offsets[start] + _MAX_CHARACTERS)
        earliest = bisect_left(offsets, offsets[start] + _MAX_CHARACTERS // 4)
        end = min(range(earliest, end + 1), key=cut_cost) if end < len(lines) else len(lines)
        while not lines[end - 1].strip():
            end -= 1
        yield start, end
        start = end


def _scopes(lines: Sequence[str]) -> Iterator[str]:
    """Yield for each line the names of the definitions that are open there, judged by indentation."""
    opened: list[tuple[int, str]] = [(-1, "")]
    for line in lines:
        if (text := line.lstrip()) and text[0] not in ")]{#":
            while opened[-1][0] >= len(line) - len(text):
                opened.pop()
            if found := _DEFINITION.match(line):
                opened.append((len(found[1]), f"{opened[-1][1]} {found[2]}".lstrip()))
        yield opened[-1][1]
