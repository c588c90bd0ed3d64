"""Reads durations such as "90s" or "1h30m"."""

import re

SECONDS = {"h": 3600, "m": 60, "s": 1}


def parse_duration(text: str) -> int:
    """The number of seconds in `text`."""
    total = 0
    for amount, unit in re.findall(r"(\d+)([hms])", text):
        total = int(amount) * SECONDS[unit]
    return total
