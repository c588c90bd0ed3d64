"""The seam between a session and the agents to whom it hands work."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import NamedTuple, Protocol

from octomind_acp.core.events import StopReason
from octomind_acp.core.record import record
from octomind_acp.core.usage import UsageTotals

NO_WORD = "It ended without a word."  # the report of a child whose reply was empty


class Specialist(Protocol):
    """An agent, as one who picks among them sees it."""

    @property
    def tag(self) -> str:
        """`domain:name`, or the name of a role."""

    @property
    def title(self) -> str:
        """A few words."""

    @property
    def description(self) -> str:
        """What it is for."""

    @property
    def system(self) -> str:
        """Its prompt, with placeholders unexpanded."""


@record
class SubagentSpec:
    """Whom to start, and on what terms. It is saved with the caller's session."""

    agent: str  # a tag; whether the caller may reach it is for whoever writes the brief to check
    workdir: str = ""  # from the caller's folder, and inside its workspace
    readonly: bool = False
    model: str = ""  # beats every other choice
    skills: Sequence[str] = ()
    capabilities: Sequence[str] = ()


class Report(NamedTuple):
    """How one prompt to a child ended."""

    stop: StopReason
    text: str  # its last reply, or else what went wrong
    cost: float  # US dollars, of the requests whose price is known


class Subagent(Protocol):
    """A session of its own, which is open only while it works, and remembers its earlier prompts."""

    @property
    def id(self) -> str:
        """`tap-<role with dashes>-<6 hex digits>`."""

    @property
    def brief(self) -> SubagentSpec:
        """With the full tag and an absolute workdir."""

    @property
    def title(self) -> str:
        """Its agent's."""

    @property
    def totals(self) -> UsageTotals:
        """What the latest prompt has spent, also if it was cancelled."""

    def ask(self, prompt: str) -> Awaitable[Report]:
        """Raises UserError at once when it is busy or a cap is reached. Otherwise await this; cancelling stops it.

        Outside a turn, it is for a command that `exclusive` and is `from_project`.
        """

    def details(self) -> Mapping[str, str]:
        """The tokens, cost and last call of the latest prompt, as of now."""

    def traces(self) -> str:
        """In words, the files that the latest prompt has changed and the commands that it has run so far."""


class Subagents(Protocol):
    """One session's children. Every method may raise UserError."""

    def reachable(self) -> Sequence[Specialist]:
        """Those to whom this session's agent may hand a task."""

    def find(self, name: str) -> Specialist:
        """The agent that a tag, an old name or a bare domain stands for."""

    def hire(self, brief: SubagentSpec) -> Subagent:
        """Nothing runs until it is asked."""

    def allow(self, tasks: int) -> None:
        """Raise the cap on tasks by so many until the user next writes. Only for work that the user started."""

    def recall(self, child_id: str, readonly: bool = False) -> Subagent:
        """One that this session hired, in an earlier process too. `readonly` can only be switched on."""
