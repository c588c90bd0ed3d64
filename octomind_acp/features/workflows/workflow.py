"""Defines the tables of a workflow file, and what each key may hold."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, field_validator, model_validator

from octomind_acp.core.regex import GroupFinder, Pattern, RegexCompiler

INPUT, END = "input", "$end"
MAX_BRANCHES = 100
# The first form is an escape, as in every other prompt.
VARIABLE = re.compile(r"\{\{\{\{[^{}]*\}\}\}\}|\{\{(?P<name>[\w-]+)\}\}")

_Name = Annotated[str, Field(pattern=r"^[\w-]{1,100}$")]
_Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
_Session = Annotated[Literal["fresh", "continue"], BeforeValidator(lambda value: str(value).strip().lower())]


def _regex(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("Input should be a valid string")
    return value


class _Table(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Condition(_Table):
    """A test of one output, which is the latest unless it is named."""

    output: str = ""
    contains: str = ""
    matches: Annotated[Pattern, PlainValidator(lambda value: RegexCompiler().pattern(_regex(value)))] | None = None

    @model_validator(mode="after")
    def _has_one_test(self) -> Self:
        if bool(self.contains) == bool(self.matches):
            raise ValueError("needs either contains or matches")
        return self

    def holds(self, text: str) -> bool:
        return self.matches.finds(text) if self.matches else self.contains in text

    def __str__(self) -> str:
        test = f"matches {self.matches.source}" if self.matches else f"contains {self.contains!r}"
        return f"{self.output or 'the latest output'} {test}"


class _Step(_Table):
    name: _Name
    parallel: bool = False
    loop: bool = False
    conditional: bool = False


class Plain(_Step):
    """A step that sends one prompt to one subagent."""

    role: str = Field(min_length=1)
    prompt: str
    session: _Session = "fresh"
    timeout: float = Field(0, ge=0)  # seconds for each try; 0 is no limit
    retries: int = Field(0, ge=0, le=10)
    model: str = ""
    workdir: str = ""
    skills: _Names = []
    capabilities: _Names = []
    readonly: bool = False
    count: int = Field(1, ge=2, le=MAX_BRANCHES)  # copies, in a parallel block

    @field_validator("prompt")
    @classmethod
    def _says_something(cls, prompt: str) -> str:
        if not prompt.strip():
            raise ValueError("it is empty")
        return prompt

    @property
    def variables(self) -> list[str]:
        return [found["name"] for found in VARIABLE.finditer(self.prompt) if found["name"]]


class Block(_Step):
    """A step that holds other steps."""

    run: list[Plain] = Field(min_length=1)


class Parallel(Block):
    """A block whose steps run at once. With `source` and `match`, it runs one step for each match."""

    min_success: int | None = Field(None, ge=1)
    max_parallel: int | None = Field(None, ge=1)
    source: str = ""
    match: Annotated[GroupFinder, PlainValidator(lambda value: GroupFinder(_regex(value)))] | None = None


class Loop(Block):
    exit_when: Condition
    max_iterations: int = Field(10, ge=1, le=100)


class Conditional(Block):
    condition: Condition
    on_match: _Names = []
    on_no_match: _Names = []


Step = Plain | Parallel | Loop | Conditional


class Edge(_Table):
    start: str = Field(alias="from")
    to: str
    when: Condition | None = None


class Workflow(_Table):
    """A whole workflow file. With `entry` it is a graph, and otherwise its steps run in order."""

    name: str = Field(min_length=1)
    description: str = ""
    max_cost: float | None = Field(None, gt=0)  # US dollars
    steps: list[Step] = Field(min_length=1, max_length=200)
    entry: str = ""
    max_transitions: int = Field(0, ge=1, le=1000)
    edges: list[Edge] = Field([], max_length=1000)

    def plain_steps(self) -> Iterator[Plain]:
        for step in self.steps:
            yield from step.run if isinstance(step, Block) else [step]
