"""Works on a long text a stride at a time, since no other thread runs during one call on a string."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache

STRIDE = 2**16  # characters, which take under 0.2 ms
_LARGE = 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def strides(text: str, start: int = 0, end: int | None = None) -> Iterator[str]:
    end = len(text) if end is None else end
    return (text[at : min(at + STRIDE, end)] for at in range(start, end, STRIDE))


def joined(pieces: Iterable[str]) -> str:
    """CPython grows the string in place, where `join` would fill all of it in one call."""
    text = ""
    for piece in pieces:
        text += piece
        if len(text) > _LARGE:
            _remap_large_blocks()
    return text


@cache
def _remap_large_blocks() -> None:
    """Left to itself, glibc comes to keep blocks of up to 32 MiB on its heap, where growing one may copy all of it."""
    if sys.platform == "linux":
        import ctypes  # 3 ms, which only a large file needs

        if tune := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none, and always remaps
            tune(_M_MMAP_THRESHOLD, 4 * _LARGE)
            tune(_M_TRIM_THRESHOLD, 8 * _LARGE)  # as it would have set it


def find(text: str, part: str, start: int = 0) -> int:
    """Like `str.find`, for a `part` that is not empty."""
    step = max(STRIDE, len(part))
    for at in range(start, len(text), step):
        if (found := text.find(part, at, at + step + len(part) - 1)) >= 0:
            return found
    return -1


def count(text: str, part: str, end: int | None = None) -> int:
    """Like `str.count`, for a `part` that cannot overlap itself."""
    end = len(text) if end is None else end
    return sum(text.count(part, at, min(at + STRIDE + len(part) - 1, end)) for at in range(0, end, STRIDE))
