"""Encodes and decodes JSON for the wire, the log and model requests."""

import json
import re
from codecs import BOM_UTF8
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json

Json = dict[str, Any]

MAX_VALUES = 500_000  # in one message of a peer; three bytes of JSON can take a hundred of memory

_SURROGATE = re.compile("[\ud800-\udfff]")


def printable(text: str) -> str:
    """Replace what UTF-8 cannot carry: halves of surrogate pairs, and bytes that were read with surrogateescape."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def encode(value: object) -> bytes:
    """Return plain data and dataclasses as compact UTF-8 JSON."""
    try:
        return to_json(value, inf_nan_mode="strings")  # 1e999 is read as infinity, which JSON has no word for
    except (PydanticSerializationError, UnicodeEncodeError):
        return printable(json.dumps(value, default=vars, ensure_ascii=False, separators=(",", ":"))).encode()


def decode(data: bytes | str) -> Any:
    """Parse JSON nested up to 200 deep. Raises ValueError with the place and the cause."""
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError as error:
        if "surrogate" not in str(error) and "hex escape" not in str(error):
            raise
    # A JavaScript client that cuts a string inside an emoji sends half a pair, which is valid JSON.
    try:
        return from_json(encode(json.loads(data, parse_constant=decode)))  # which refuses NaN
    except RecursionError:
        raise ValueError("recursion limit exceeded") from None


def decode_message(data: bytes) -> Any:
    """Parse a peer's message like `decode`, but raise OverflowError first if it holds over MAX_VALUES values."""
    if _count_values(data) > MAX_VALUES:  # an upper bound, since it counts the punctuation in strings too
        unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
        # Each value brings at most two strings, its key and itself, so a message with more is over the limit anyway.
        if _count_values(re.sub(rb'"[^"]*"', b"", unescaped, count=2 * MAX_VALUES)) > MAX_VALUES:
            raise OverflowError
    return decode(data.removeprefix(BOM_UTF8))


def _count_values(data: bytes) -> int:
    """Count JSON values by their punctuation. An empty list or object counts twice."""
    return 1 + sum(map(data.count, b",[{"))


def explain(error: ValidationError) -> str:
    """List each bad field with its cause. Values are left out, since one may be a key."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" if problem["loc"] else problem["msg"]
        for problem in error.errors(include_url=False, include_input=False)[:5]
    )
