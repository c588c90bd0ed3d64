"""Reads the text that is piped in."""

import sys

from octomind_acp.core.errors import BadInputError
from octomind_acp.core.text import BOM, NotTextError, utf8_text

MOST_BYTES = 8 * 1024 * 1024


def read_piped() -> str:
    """Return what is piped in, without waiting for a person at a terminal. Raises BadInputError."""
    return "" if sys.stdin and sys.stdin.isatty() else read_stdin()


def read_stdin() -> str:
    """Return all of stdin, which may be empty. Raises BadInputError."""
    try:
        data = sys.stdin.buffer.read(MOST_BYTES + 1) if sys.stdin else b""
    except OSError as error:
        raise BadInputError(f"Cannot read stdin: {error.strerror}.") from None
    return text_of(data, "The input on stdin")


def text_of(data: bytes, what: str) -> str:
    """Decode input, dropping a BOM, the CR of each CRLF and blank lines at either end. Raises BadInputError."""
    if len(data) > MOST_BYTES:
        raise BadInputError(f"{what} is over the limit of {MOST_BYTES // 2**20} MiB. Name a file to read instead.")
    try:
        text = utf8_text(data).removeprefix(BOM)
    except NotTextError as error:
        fault = f"UTF-8: {error} on line {error.line}" if error.line else f"UTF-8 text: {error}"
        raise BadInputError(f"{what} is not {fault}.") from None
    return text.replace("\r\n", "\n").strip("\n") if text.strip() else ""
