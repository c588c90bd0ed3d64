"""JSON whose long strings are read and written a slice at a time.

One call of the codec on 20 MB holds the interpreter's lock for 20 to 45 ms, even on a thread, and every session waits.
"""

import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

import anyio

from octomind_acp.core.codec import decode, encode

SLICE = 2**18  # bytes or characters
MAX_VALUES = 500_000  # in one message of a peer; three bytes of JSON can take a hundred of memory

_MARK = os.urandom(16).hex()  # stands for a string that is kept apart
_UNFINISHED = rb"(?s)(?:\\u[dD][89abAB]..)?(?:\\[^\\]{0,5})?\Z|[\xc0-\xff][\x80-\xbf]*\Z"  # an escape or a character
_LONGEST_ESCAPE = 12  # a surrogate pair


class Incoming:
    """One JSON value, whose strings are read while the rest of it is still coming."""

    def __init__(self, start: bytes = b"") -> None:
        self._data = bytearray()
        self._taken = self._values = 0
        self._outline = bytearray()  # what is taken, with a numbered mark for each string that lay across a cut
        self._strings: list[str] = []
        self._in_string = self._broken = False
        self.feed(start)

    def __len__(self) -> int:
        return len(self._data)

    def feed(self, data: bytes) -> None:
        self._data += data
        while len(self._data) - self._taken >= SLICE and not self._broken:
            self._take(self._data[self._taken : self._taken + SLICE])

    @property
    def blank(self) -> bool:
        return not self._data or self._data.isspace()

    def value(self, most: int = sys.maxsize) -> Any:
        """Call it once, at the end. Raises ValueError like `decode`, and OverflowError for over `most` values.

        Less than a slice is not counted, and an empty list or object counts twice.
        """
        if self._taken:
            self._take(self._data[self._taken :], last=True)
            if self._values >= most:
                raise OverflowError
            with suppress(ValueError):  # only the whole can give the place of the fault
                if not (self._broken or self._in_string):
                    return _with_strings(_read(self._outline), self._restored)
        return _read(self._data)

    def _take(self, piece: bytearray, last: bool = False) -> None:
        quotes = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")  # the quotes that are left bound the strings
        if not last and (held := re.search(_UNFINISHED, quotes[-_LONGEST_ESCAPE:])) and held[0]:
            del piece[-len(held[0]) :], quotes[-len(held[0]) :]
        self._taken += len(piece)
        if self._in_string:
            inside, closed, quotes = quotes.partition(b'"')
            self._extend(piece[: len(inside)])
            self._in_string, piece = not closed, piece[len(inside) + 1 :]
        structure = b"".join(quotes.split(b'"')[::2])
        self._values += sum(map(structure.count, b",[{"))
        if quotes.count(b'"') % 2:
            opening = quotes.rindex(b'"')
            self._outline += b'%b"%b%d"' % (bytes(piece[:opening]), _MARK.encode(), len(self._strings))
            self._strings.append("")
            self._extend(piece[opening + 1 :])
            self._in_string = True
        else:
            self._outline += piece

    def _extend(self, written: bytearray) -> None:
        text = self._strings.pop()  # with no other reference to it, CPython makes it longer in place
        try:
            text += decode(b'"%b"' % bytes(written))
        except ValueError:
            self._broken = True
        self._strings.append(text)

    def _restored(self, text: str) -> str:
        return self._strings[int(text[len(_MARK) :])] if text.startswith(_MARK) else text


def encode_in_pieces(value: object) -> Iterator[bytes]:
    """Together, they are what `encode` gives. Each is whole UTF-8."""
    outline, long = _outline(value)
    return _pieces(outline, long) if long else iter([outline])


async def encode_aside(value: object) -> bytes:
    """Like `encode`. It waits, for a thread, only if a string is long."""
    outline, long = _outline(value)
    return await anyio.to_thread.run_sync(b"".join, _pieces(outline, long)) if long else outline


async def join_aside(pieces: Sequence[bytes]) -> bytes:
    """It waits, for a thread, only if they come to some megabytes."""
    if sum(map(len, pieces)) > 16 * SLICE:
        return await anyio.to_thread.run_sync(b"".join, pieces)
    return b"".join(pieces)


def _outline(value: object) -> tuple[bytes, list[str]]:
    """The JSON with a mark for each long string, and those strings."""
    long: list[str] = []

    def marked(text: str) -> str:
        if len(text) <= SLICE:
            return text
        long.append(text)
        return f"{_MARK}{len(long)}"

    return encode(_with_strings(value, marked)), long


def _pieces(outline: bytes, long: Sequence[str]) -> Iterator[bytes]:
    first, *between = re.split(rb"%b\d+" % _MARK.encode(), outline)
    yield first
    for text, after in zip(long, between, strict=True):
        for start in range(0, len(text), SLICE):
            yield encode(text[start : start + SLICE])[1:-1]
        yield after


def _with_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        return [_with_strings(each, change) for each in value]
    if isinstance(value, dict):
        return {_with_strings(key, change): _with_strings(each, change) for key, each in value.items()}
    return _with_strings(vars(value), change) if is_dataclass(value) else value


def _read(data: bytearray) -> Any:
    return decode(bytes(data).removeprefix(BOM_UTF8))
