"""Compiles the regexes that users write in guardrails, skills and workflows. Matching never backtracks.

The dialect is Rust's, and pydantic-core has the engine. That only says whether a text matches, so RE2 reads groups.
"""

import re
from collections.abc import Iterator
from dataclasses import field

from pydantic_core import SchemaError, SchemaValidator, core_schema

from octomind_acp.core.codec import printable
from octomind_acp.core.record import record

_COSTLY = re.compile(r"\\[wWpP]|\{\s*+(\d++)[\s,]*+(\d*+)\s*+\}")
_UNICODE_CLASS = 10  # compiles to far more states than a character does
MAX_WEIGHT = 20_000


@record
class Pattern:
    """A regex in Rust's dialect. That engine never backtracks, so its time is linear in the text."""

    source: str
    _engine: SchemaValidator = field(compare=False, repr=False)

    def finds(self, text: str) -> bool:
        return self._engine.isinstance_python(printable(text))


class RegexCompiler:
    """Compiles the regexes of one file.

    Matching also costs the size of the regex, which counted repetition multiplies, so they share one budget.
    """

    def __init__(self) -> None:
        self._spent = 0

    def pattern(self, source: str) -> Pattern:
        """Compile one regex. Raises ValueError with the cause."""
        if "\b" in source:
            raise ValueError(r"in double quotes, \b is a backspace; put the regex in single quotes")
        self._spent += weight(source)
        if self._spent > MAX_WEIGHT:
            raise ValueError("the file's regexes are too large to match quickly; use smaller counts in {n,m}")
        try:
            return Pattern(source, SchemaValidator(core_schema.str_schema(pattern=source, regex_engine="rust-regex")))
        except SchemaError as error:
            cause = str(error).splitlines()[-1].rpartition("rror: ")[2].strip()
            raise ValueError(f"not a valid regex: {cause}") from None


class GroupFinder:
    """Finds what a regex's first group holds. A regex that cannot be used raises ValueError with the cause."""

    def __init__(self, source: str) -> None:
        import re2  # type: ignore[import-untyped]  # only a workflow's fan-out needs it

        self.source = RegexCompiler().pattern(source).source  # for the same limits and messages as every other regex
        options = re2.Options()
        options.log_errors = False
        try:
            self._regex = re2.compile(source, options)
        except re2.error as error:
            raise ValueError(f"not a valid regex: {error.args[0].decode(errors='replace')}") from None
        if not self._regex.groups:
            raise ValueError("the regex needs a group in parentheses, which holds the item")

    def items(self, text: str) -> Iterator[str]:
        """Return group 1 of each match, stripped, and blank ones too."""
        return ((found[1] or "").strip() for found in self._regex.finditer(printable(text)))


def weight(source: str) -> int:
    """Estimate the regex's length with its counts written out. A group is taken to hold all that precedes it."""
    weight, end, repeated = 0, 0, 1
    for found in _COSTLY.finditer(source):
        weight, end = weight + found.start() - end, found.end()
        before = source[found.start() - 1]
        if not found[1]:
            weight, repeated = weight + _UNICODE_CLASS, _UNICODE_CLASS  # any later count may be of this class
            continue
        count = max(1, int((found[2] or found[1]).lstrip("0")[:9] or 0))
        if before in ")}?*+" or before.isspace():
            weight = min(weight * count, MAX_WEIGHT + 1)
        else:
            weight += count * repeated
    return weight + len(source) - end
