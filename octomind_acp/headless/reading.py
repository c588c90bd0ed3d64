"""Reads the text that is piped in."""

import sys

from octomind_acp.core.errors import BadInputError

MOST_BYTES = 8 * 1024 * 1024


def read_piped() -> str:
    """All of stdin, which may be empty. Raises BadInputError."""
    try:
        data = sys.stdin.buffer.read(MOST_BYTES + 1) if sys.stdin else b""
    except OSError as error:
        raise BadInputError(f"Cannot read stdin: {error.strerror}.") from None
    return text_of(data, "The input on stdin")


def text_of(data: bytes, what: str) -> str:
    """Without a BOM, carriage returns before newlines, or blank lines at either end. Raises BadInputError."""
    if len(data) > MOST_BYTES:
        raise BadInputError(f"{what} is over the limit of {MOST_BYTES // 2**20} MiB. Name a file to read instead.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInputError(f"{what} is not UTF-8: {error.reason} on line {line}.") from None
    if "\0" in text:
        raise BadInputError(f"{what} is not UTF-8 text: it holds a NUL byte.")
    return text.replace("\r\n", "\n").strip("\n") if text.strip() else ""
