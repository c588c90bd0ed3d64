"""Converts between a file's own bytes and text as the model sees it, with LF and no BOM."""

import codecs
import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from octomind_acp.core.codec import printable
from octomind_acp.core.diffs import changed_ranges
from octomind_acp.core.record import record
from octomind_acp.core.text import BOM

UTF_8 = "utf-8"


@record
class Splice:
    """A replacement of `text[start:end]` with `new`."""

    start: int
    end: int
    new: str


@record
class Document:
    """A text file's content. `body` has the file's own line endings, and invalid UTF-8 as surrogates."""

    body: str
    bom: bool = False
    encoding: str = UTF_8

    @classmethod
    def of(cls, content: str) -> "Document":
        return cls(content.removeprefix(BOM), content.startswith(BOM))

    @classmethod
    def decode(cls, data: bytes) -> "Document":
        """Read bytes as UTF-8. `encodings.read_document` also knows other encodings."""
        return cls(data.decode("utf-8-sig", "surrogateescape"), data.startswith(codecs.BOM_UTF8))

    def encode(self) -> bytes:
        errors = "surrogateescape" if self.encoding == UTF_8 else "strict"
        return (BOM * self.bom + self.body).encode(self.encoding, errors)

    @cached_property
    def text(self) -> str:
        return with_lf(self.body)

    @cached_property
    def shown(self) -> str:
        """The text with one U+FFFD for each invalid byte, so that its offsets agree with those of `text`."""
        return printable(self.text)

    @property
    def has_invalid_bytes(self) -> bool:
        return self.shown != self.text

    def rewritten(self, text: str) -> "Document":
        """Return a document with this LF text, in the encoding and line endings of the present one."""
        return replace(self, body=_restyle(self.body, text, _ending_near(self.body, 0)))

    def spliced(self, splices: Iterable[Splice]) -> "Document":
        """Apply splices, given in order and by offsets in `text`. Everything around them stays as it is."""
        return replace(self, body="".join(self._pieces(splices)))

    def _pieces(self, splices: Iterable[Splice]) -> Iterator[str]:
        in_text, in_body = 0, 0
        for splice in splices:
            start = self._advance(in_body, in_text, splice.start)
            end = self._advance(start, splice.start, splice.end)
            yield self.body[in_body:start]
            ending = _ending_near(self.body, start) if "\n" in splice.new else "\n"
            yield _restyle(self.body[start:end], splice.new, ending)
            in_text, in_body = splice.end, end
        yield self.body[in_body:]

    def _advance(self, in_body: int, in_text: int, goal: int) -> int:
        """Return the offset in `body` of `goal` in `text`, given an earlier pair of offsets that correspond."""
        if len(self.body) == len(self.text):
            return goal
        while (newline := self.text.find("\n", in_text, goal)) >= 0:
            in_text, in_body = newline + 1, self.body.index("\n", in_body) + 1
        return in_body + goal - in_text


class TextCache:
    """Keeps the texts of files, and drops the oldest when together they exceed `budget` characters."""

    def __init__(self, budget: int) -> None:
        self._room = budget
        self._texts: dict[Path, str] = {}

    def get(self, path: Path) -> str | None:
        return self._texts.get(path)

    def put(self, path: Path, text: str) -> None:
        self.pop(path)
        self._texts[path] = text
        self._room -= len(text)
        while self._room < 0:
            self.pop(next(iter(self._texts)))

    def pop(self, path: Path) -> str | None:
        text = self._texts.pop(path, None)
        self._room += len(text or "")
        return text


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:24]


def common_ends(old: str, new: str) -> tuple[int, int]:
    """Count how many characters two texts share at the start and, of the rest, at the end."""
    most = min(len(old), len(new))
    head = common_run(old, 0, new, 0, most)
    return head, _shared(most - head, lambda low, high: old[-high : -low or None] == new[-high : -low or None])


def common_run(old: str, in_old: int, new: str, in_new: int, most: int) -> int:
    """Count how many characters two texts share from these offsets on."""
    return _shared(most, lambda low, high: old[in_old + low : in_old + high] == new[in_new + low : in_new + high])


def _shared(most: int, agree: Callable[[int, int], bool]) -> int:
    """Find by bisection the longest run, up to `most`, over which `agree` holds."""
    low, high = 0, most
    while low < high:
        middle = min((low + high + 1) // 2, 2 * low + 1024)
        low, high = (middle, high) if agree(low, middle) else (low, middle - 1)
    return low


def _ending_near(body: str, offset: int) -> str:
    """Return the ending of the line at `offset`, or of the one before when that line has none."""
    newline = body.find("\n", offset)
    if newline < 0:
        newline = body.rfind("\n")
    return "\r\n" if newline > 0 and body[newline - 1] == "\r" else "\n"


def _restyle(body: str, text: str, fallback: str) -> str:
    """Give LF text the endings of the `body` it replaces: kept lines their own, new ones their neighbour's."""
    crlf, total = body.count("\r\n"), body.count("\n")
    if crlf in (0, total):
        return text.replace("\n", "\r\n" if crlf else "\n" if total else fallback)
    old_endings = ["\r\n" if line.endswith("\r") else "\n" for line in body.split("\n")[:-1]]
    *lines, last = text.split("\n")
    endings: list[str] = []
    done = 0
    for removed, added in changed_ranges(with_lf(body).split("\n")[:-1], lines):
        endings += old_endings[done : removed.start]
        replaced = old_endings[removed.start : removed.stop] or [old_endings[max(removed.start - 1, 0)]]
        endings += [replaced[min(index, len(replaced) - 1)] for index in range(len(added))]
        done = removed.stop
    endings += old_endings[done:]
    return "".join(line + ending for line, ending in zip(lines, endings, strict=True)) + last
