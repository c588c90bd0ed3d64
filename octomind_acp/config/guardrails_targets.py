"""The patterns of a guardrails file: regexes, and targets that pick out tool calls."""

import re
from dataclasses import field

from pydantic_core import SchemaError, SchemaValidator, core_schema

from octomind_acp.core.codec import Json, encode, printable
from octomind_acp.core.record import record

_TARGET = re.compile(r"([^\s()]+)\s*(?:\((?:(\w+)=)?(.*)\))?", re.DOTALL)
_COSTLY = re.compile(r"\\[wWpP]|\{\s*+(\d++)[\s,]*+(\d*+)\s*+\}")
_UNICODE_CLASS = 10  # compiles to far more states than a character does
MAX_WEIGHT = 20_000
READ, WRITE = "filesystem-read", "filesystem-write"
BUILT_IN = {"view": READ, "text_editor": WRITE, "shell": "shell"}  # the capability of each tool of ours


@record
class Pattern:
    """A regex in Rust's dialect. That engine never backtracks, so its time is linear in the text."""

    source: str
    _engine: SchemaValidator = field(compare=False, repr=False)

    def finds(self, text: str) -> bool:
        return self._engine.isinstance_python(printable(text))


@record
class Call:
    """A call as rules see it. `capability` is empty for a tool that none owns."""

    capability: str
    params: Json
    relative_path: str = ""  # what its `path` or `cwd` leads to, as seen from the session's folder


@record
class Target:
    """`capability`, `capability(regex)` or `capability(argument=regex)`."""

    capability: str
    argument: str = ""
    pattern: Pattern | None = None

    def __str__(self) -> str:
        argument = f"{self.argument}=" if self.argument else ""
        return f"{self.capability}({argument}{self.pattern.source})" if self.pattern else self.capability

    def matches(self, call: Call) -> bool:
        if call.capability != self.capability or not self.pattern:
            return call.capability == self.capability
        if self.argument in ("path", "cwd") and call.relative_path and self.pattern.finds(call.relative_path):
            return True
        value = call.params.get(self.argument, "") if self.argument else call.params
        return self.pattern.finds(value if isinstance(value, str) else encode(value).decode())


@record
class Condition:
    """`+target` holds once such a call was made, and `-target` until then."""

    called: bool
    target: Target


class Compiler:
    """Parses the patterns of one file. Each method raises ValueError with the cause.

    Matching also costs the size of the regex, which counted repetition multiplies, so they share one budget.
    """

    def __init__(self) -> None:
        self._spent = 0

    def pattern(self, source: str) -> Pattern:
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

    def target(self, text: str) -> Target:
        if not (found := _TARGET.fullmatch(text.strip())):
            raise ValueError("a target is capability, capability(regex) or capability(argument=regex)")
        capability, argument, source = found.groups()
        return Target(capability, argument or "", None if source is None else self.pattern(source))

    def condition(self, text: str) -> Condition:
        text = text.strip()
        if not text.startswith(("+", "-")):
            raise ValueError("each entry starts with + (was called) or - (was not called)")
        return Condition(text[0] == "+", self.target(text[1:]))


def weight(source: str) -> int:
    """Roughly how long the regex is with its counts written out. A group is taken to hold all that precedes it."""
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
