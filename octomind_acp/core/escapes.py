"""Makes text safe to show in a terminal."""

import re

# Control characters, and those that reorder text: either could disguise what the user is asked to approve.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """With each character that a terminal would obey spelled out, except newlines and tabs."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
