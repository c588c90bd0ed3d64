"""Compiles the regexes of skills, which are cached and have a lower limit on their size than others."""

import re
from functools import lru_cache

from octomind_acp.core.regex import Pattern, RegexCompiler, weight

# Matching costs the regex's size for each character, and holds the interpreter's lock. So both are kept small.
_MOST_WEIGHT = 2000


@lru_cache(maxsize=4096)
def compiled(source: str) -> Pattern:
    """Compile a regex. Raises ValueError with the cause."""
    if weight(source) > _MOST_WEIGHT:
        raise ValueError("the regex is too large to match quickly; use smaller counts in {n,m}")
    return RegexCompiler().pattern(source)


def literal(text: str) -> str:
    """Escape a text for use in a regex."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
