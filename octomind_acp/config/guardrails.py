"""Reads `.agents/guardrails.toml` into rules, or says on which line it is wrong and why."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, ValidationInfo

from octomind_acp.config.guardrails_targets import Call, Condition, Target, TargetCompiler
from octomind_acp.config.loading import parse_toml
from octomind_acp.config.reading import read_text
from octomind_acp.config.tags import canonical
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.record import record
from octomind_acp.core.regex import Pattern

MAX_BYTES = 128 * 1024
_MOST_WARNINGS = 10
_RULE_KEYS = {"match", "script", "command"}  # whatever holds one of these was meant as a rule
_CAUSES = {  # in place of pydantic's words, which speak of Python
    "missing": "this key is missing",
    "tuple_type": "Input should be a string or a list of strings",
    "string_pattern_mismatch": "Input should be one line, and not empty",
}


@record
class InheritedTarget(Target):
    """A target from the file of a folder above the session's. Its `path=` is about paths from that folder."""

    folder: Path = Path()
    below: str = ""  # the path from there to the session's folder

    def matches(self, call: Call) -> bool:
        if self.argument != "path" or not call.relative_path:
            return Target.matches(self, call)
        path = Path(os.path.normpath(self.folder / self.below / call.relative_path))
        shown = path.relative_to(self.folder).as_posix() if path.is_relative_to(self.folder) else str(path)
        written = str(call.params.get("path", ""))
        return Target.matches(
            self, replace(call, params={"path": written if os.path.isabs(written) else shown}, relative_path=shown)
        )


class _Compiler(TargetCompiler):
    """Ties each target to the folder whose file it comes from."""

    def __init__(self, folder: Path, below: str) -> None:
        super().__init__()
        self.folder, self.below = folder, below

    def target(self, text: str) -> Target:
        own = super().target(text)
        if not self.below:
            return own
        return InheritedTarget(own.capability, own.argument, own.pattern, self.folder, self.below)


def _compiled(parse: Callable[[TargetCompiler, str], object]) -> PlainValidator:
    def validate(value: object, info: ValidationInfo[TargetCompiler]) -> object:
        if not isinstance(value, str):
            raise ValueError("Input should be a valid string")
        return parse(info.context, value)

    return PlainValidator(validate)


_one_or_many = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Pattern = Annotated[Pattern, _compiled(TargetCompiler.pattern)]
_Target = Annotated[Target, _compiled(lambda compiler, text: compiler.target(text))]
_Conditions = Annotated[tuple[Annotated[Condition, _compiled(TargetCompiler.condition)], ...], _one_or_many]
_Names = Annotated[tuple[str, ...], _one_or_many]
_Word = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]  # it goes into paths, variables and the trust question


class Rule(BaseModel):
    """A rule of any kind, with the folder whose file it comes from."""

    model_config = ConfigDict(defer_build=True, frozen=True)

    folder: Path  # the one that holds the file's `.agents`
    below: str  # the path from there to the session's folder, which is empty for the session's own file


class Guard(Rule):
    """Blocks a call."""

    match: _Target
    message: str
    when: _Conditions = ()
    has: _Names = ()  # servers that must all be there


class Hook(Rule):
    """Runs after a call."""

    script: _Word
    match: _Target | None = None
    result: _Pattern | None = None
    on: Literal["success", "error", "any"] = "any"


class _OnMessage(Rule):
    name: _Word
    match: _Pattern | None = None
    roles: _Names = ()

    def applies(self, role: str, text: str) -> bool:
        named = any(entry == role.partition(":")[0] or canonical(entry) == canonical(role) for entry in self.roles)
        return (named or not self.roles) and (not self.match or self.match.finds(text))


class Pipe(_OnMessage):
    """Rewrites or rejects the user's message."""

    script: _Word = Field(alias="command")
    when: Literal["first", "any"] = "any"


class Validator(_OnMessage):
    """Runs when the model wants to end its turn."""

    script: _Word
    when: _Conditions = ()


_KINDS: dict[str, type[Rule]] = {"guard": Guard, "pipe": Pipe, "hook": Hook, "validator": Validator}


@dataclass
class Rules:
    """The rules of one version of the file. With a `fault`, none of its rules is from that version."""

    guards: list[Guard] = field(default_factory=list)
    pipes: list[Pipe] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    validators: list[Validator] = field(default_factory=list)
    targets: list[tuple[str, Target]] = field(default_factory=list)  # each with its file and line
    warnings: list[str] = field(default_factory=list)  # what is in the file but has no effect
    fault: str = ""
    text: str = ""  # what the rules were read from

    @property
    def scripted(self) -> list[Pipe | Hook | Validator]:
        return [*self.pipes, *self.hooks, *self.validators]

    @property
    def every(self) -> list[Guard | Pipe | Hook | Validator]:
        return [*self.guards, *self.scripted]


def combined(files: Sequence[Rules]) -> Rules:
    """Return the rules of several folders' files, which all hold."""
    whole = Rules(fault=next((each.fault for each in files if each.fault), ""))
    for each in files:
        whole.guards += each.guards
        whole.pipes += each.pipes
        whole.hooks += each.hooks
        whole.validators += each.validators
        whole.targets += each.targets
        whole.warnings += each.warnings
    return whole


def read_rules(path: Path, below: str = "") -> Rules:
    """Read a guardrails file. The result is the same object while the text is the same."""
    try:
        return parse_rules(path, read_text(path, MAX_BYTES), below)
    except ConfigError as error:
        return Rules(fault=str(error))


@lru_cache(maxsize=16)
def parse_rules(path: Path, text: str, below: str = "") -> Rules:
    reader = _Reader(path, text, below)
    try:
        for table, value in parse_toml(path, text).items():
            reader.read_table(table, value)
    except ConfigError as error:
        return Rules(fault=str(error), text=text)
    del reader.rules.warnings[_MOST_WARNINGS:]
    return reader.rules


class _Reader:
    """Collects rules. tomllib keeps no positions, so lines are found again in the text."""

    def __init__(self, path: Path, text: str, below: str) -> None:
        self.rules = Rules(text=text)
        self._path, self._compiler = path, _Compiler(path.parent.parent, below)
        self._headers: dict[str, list[int]] = {}
        self._keys: dict[tuple[int, str], int] = {}  # by the line of their header, which is 0 at the top
        header = 0
        for number, line in enumerate(text.split("\n"), 1):
            if found := re.match(r"""\s*\[[\[\s"']*([\w-]+)["'\s]*\]""", line):
                self._headers.setdefault(found[1], []).append(header := number)
            elif found := re.match(r"""\s*["']?([\w-]+)["']?\s*[=.]""", line):
                self._keys.setdefault((header, found[1].lower()), number)

    def read_table(self, table: str, value: object) -> None:
        """Read the rules under one name. `[[guards]]`, `[[Guard]]` and `[guard]` are unambiguous, so they work too."""
        kind = table.lower().removesuffix("s")
        entries = value if isinstance(value, list) else [value]
        headers = self._headers.get(table) or [self._keys.get((0, table.lower()), 1)]
        if kind not in _KINDS:
            place = self._place(headers[0])
            if kind in _RULE_KEYS:
                raise ConfigError(f"{place}: {table!r} comes before any header, such as [[guard]]")
            if any(isinstance(entry, dict) and _RULE_KEYS & set(entry) for entry in entries):
                raise ConfigError(f"{place}: {table!r} is no kind of rule; the kinds are {', '.join(_KINDS)}")
            self.rules.warnings.append(f"{place}: {table!r} is unknown, and has no effect.")
            return
        for index, entry in enumerate(entries):
            header = headers[min(index, len(headers) - 1)]
            if not isinstance(entry, dict):
                raise ConfigError(f"{self._place(header)}: a {kind} is a table that starts with [[{kind}]]")
            self._add(kind, self._validate(kind, entry, header), header)

    def _place(self, header: int, key: str = "") -> str:
        return f"{self._path}: line {self._keys.get((header, key), header)}"

    def _validate(self, kind: str, written: dict[str, Any], header: int) -> Rule:
        entry = {key.lower(): value for key, value in written.items()}
        if len(entry) < len(written):
            raise ConfigError(f"{self._place(header)}: this {kind} has one key twice, in different case")
        origin = {"folder": self._compiler.folder, "below": self._compiler.below}
        known = [each.alias or name for name, each in _KINDS[kind].model_fields.items() if name not in origin]
        for key in entry:
            if key not in known and len(self.rules.warnings) < _MOST_WARNINGS:
                hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(key, known, 1))
                self.rules.warnings.append(
                    f"{self._place(header, key)}: a {kind} has no key {key!r}; it is ignored.{hint}"
                )
        try:
            return _KINDS[kind].model_validate(entry | origin, context=self._compiler)
        except ValidationError as error:
            problem = error.errors()[0]
            key, cause = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
            cause = _CAUSES.get(problem["type"], cause)
            raise ConfigError(f"{self._place(header, key)}: {kind}.{key}: {cause}") from None

    def _add(self, kind: str, rule: Rule, header: int) -> None:
        peers = getattr(self.rules, f"{kind}s")
        if isinstance(rule, _OnMessage) and any(peer.name == rule.name for peer in peers):
            raise ConfigError(f"{self._place(header, 'name')}: the name {rule.name!r} is used twice")
        peers.append(rule)
        if isinstance(rule, Guard | Hook) and rule.match:
            self.rules.targets.append((self._place(header, "match"), rule.match))
        if isinstance(rule, Guard | Validator):
            self.rules.targets += ((self._place(header, "when"), condition.target) for condition in rule.when)
