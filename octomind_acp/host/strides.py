"""Works on a long text a stride at a time, since no other thread runs during one call on a string."""

from collections.abc import Iterable, Iterator

STRIDE = 2**18  # characters, which take under 1 ms


def strides(text: str, start: int = 0, end: int | None = None) -> Iterator[str]:
    end = len(text) if end is None else end
    return (text[at : min(at + STRIDE, end)] for at in range(start, end, STRIDE))


def joined(pieces: Iterable[str]) -> str:
    """CPython grows the string in place, where `join` would fill all of it in one call."""
    text = ""
    for piece in pieces:
        text += piece
    return text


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
