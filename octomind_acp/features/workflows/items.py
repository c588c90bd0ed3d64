"""Finds the items of a fan-out, on RE2. Like the engine of guardrails it cannot backtrack, but it reports groups."""

from collections.abc import Iterator

from octomind_acp.config.guardrails_targets import Compiler
from octomind_acp.core.codec import printable


class Splitter:
    """Raises ValueError with the cause."""

    def __init__(self, source: str) -> None:
        import re2  # type: ignore[import-untyped]  # only a fan-out needs it

        self.source = Compiler().pattern(source).source  # for the same limits and messages as every other regex
        options = re2.Options()
        options.log_errors = False
        try:
            self._regex = re2.compile(source, options)
        except re2.error as error:
            raise ValueError(f"not a valid regex: {error.args[0].decode(errors='replace')}") from None
        if not self._regex.groups:
            raise ValueError("the regex needs a group in parentheses, which holds the item")

    def items(self, text: str) -> Iterator[str]:
        """Group 1 of each match, blank ones too."""
        return ((found[1] or "").strip() for found in self._regex.finditer(printable(text)))
