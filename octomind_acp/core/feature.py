"""A feature: a bundle of tools, slash commands and hooks, and the services that the runtime lends it."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import NamedTuple, Protocol

from octomind_acp.core.codec import Json
from octomind_acp.core.events import Derived, Saved
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.messages import Message, UserMessage
from octomind_acp.core.model import Provider
from octomind_acp.core.record import record
from octomind_acp.core.tool import Tool, ToolResult
from octomind_acp.core.trust import TrustItem


class ScriptOutput(NamedTuple):
    """How a command's script ended, for a front end that has streams and an exit code. Not yet redacted."""

    failed: bool
    stdout: str
    stderr: str


class CommandResult(NamedTuple):
    """What a slash command comes to."""

    text: str = ""  # Markdown for the user
    note: str = ""  # what the model should know about it from now on
    prompt: str = ""  # to run a turn with, as if the user had typed it
    expanded: bool = False  # whether that comes from a saved prompt
    result: bool = False  # whether `text` is the result of work, as a reply is
    ran: ScriptOutput | None = None
    unfinished: str = ""  # why the work stopped at a limit, short of its goal


class Command(NamedTuple):
    """`run` takes the text after the name, and raises UserError to refuse."""

    name: str
    description: str
    run: Callable[[str], Awaitable[CommandResult]]
    hint: str = ""  # what may follow the name
    exclusive: bool = False  # must not run beside a turn
    from_project: bool = False  # the user is first asked to trust the project, if that is still open
    live: bool = False  # only reports, so a prompt with it does not wait for the running turn
    secrets: Callable[[str], Iterable[str]] | None = None  # finds what must not be saved of the text after the name


class Toolset(NamedTuple):
    """Tools from one source. Of two with one name the first stands, and fixed ones come before changing ones."""

    tools: Sequence[Tool] = ()
    servers: Sequence[str] = ("core",)  # the names that they answer to in `allowed_tools`
    commands: Sequence[Command] = ()
    unfiltered: bool = False  # offered whatever `allowed_tools` says


@record
class Feature:
    """Built from narrow services, never from the session."""

    tools: Sequence[Tool] = ()
    commands: Sequence[Command] = ()
    hooks: Hooks = field(default_factory=Hooks)
    servers: Sequence[str] = ("core",)
    wrap: Callable[[Tool], Tool] | None = None  # is given every tool of the session, and returns its stand-in
    wrap_provider: Callable[[Provider], Provider] | None = None  # likewise for the provider of a turn's own requests
    on_event: Callable[[Saved | Derived], None] | None = None  # is told of each such event once it has been shown
    pinned: Callable[[], str] | None = None  # what the model must still know when earlier messages are folded away
    after_compaction: Callable[[Sequence[Message]], UserMessage | None] | None = (
        None  # likewise, given the messages that stay
    )
    dynamic_tools: Callable[[], Sequence[Toolset]] | None = (
        None  # called before each request; same objects while unchanged
    )
    trust_items: Callable[[], Sequence[TrustItem]] | None = None  # each thing of the project's that needs trust to run
    before_changes: Callable[[], None] | None = None  # a slash command is about to make a call, outside any turn
    info: Callable[[], Mapping[str, str]] | None = None  # its lines of `/info`: Markdown by label
    aclose: Callable[[], Awaitable[None]] | None = None  # when the session closes, or the config changes

    @cached_property
    def fixed(self) -> Toolset:
        return Toolset(self.tools, self.servers, self.commands)


class Upkeep(Protocol):
    """What a feature whose tools come and go may ask of its session."""

    def start(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` beside the session. It is cancelled at exit; to end it sooner is the feature's job."""

    def changed(self) -> None:
        """The feature's commands have changed, and the front end should hear of it."""

    def warn(self, text: str) -> None:
        """Tell the user now if a turn is running, and otherwise in the next."""

    def tell(self, text: str) -> None:
        """Like `warn`, for what is no fault."""

    def trusted(self, item: TrustItem | None = None) -> bool:
        """Whether the user trusts this item as it is, or with none, the project's tools."""

    def offered_before(self, server: str) -> Collection[str]:
        """The names of the tools and commands that come before the changing toolsets of that server."""

    def servers(self) -> Collection[str]:
        """The servers that offer the agent a tool just now."""

    async def perform(self, tool: Tool, arguments: Json) -> ToolResult:
        """Make a call that no model asked for, shown and approved like any other. Only for a command that `exclusive`."""
