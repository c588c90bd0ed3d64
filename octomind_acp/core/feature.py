"""A feature: a bundle of tools, slash commands and hooks, which the runtime wires in."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from octomind_acp.core.hooks import Hooks
from octomind_acp.core.tool import Tool


@dataclass(frozen=True)
class Answer:
    """What a slash command comes to."""

    text: str = ""  # Markdown for the user
    note: str = ""  # what the model should know about it from now on
    prompt: str = ""  # to run a turn with, as if the user had typed it


@dataclass(frozen=True)
class Command:
    """`run` takes the text after the name, and raises UserError to refuse."""

    name: str
    description: str
    run: Callable[[str], Awaitable[Answer]]
    hint: str = ""  # what may follow the name
    waits: bool = False  # must not run beside a turn


@dataclass(frozen=True)
class Feature:
    """Built from narrow services, never from the session."""

    tools: Sequence[Tool] = ()
    commands: Sequence[Command] = ()
    hooks: Hooks = field(default_factory=Hooks)
    wrap: Callable[[Tool], Tool] | None = None  # is given every tool of the session, and returns its stand-in
    servers: Sequence[str] = ("core",)  # the names that its tools answer to in `allowed_tools`
