"""The interface between a session and the work that goes on beside its turns."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Literal, NamedTuple, Protocol

from octomind_acp.core.events import JobKind

# What waits for a job: the turn that started it, the exit of the process, or nothing.
Holds = Literal["turn", "exit", "nothing"]


class StoppedError(Exception):
    """A job's work was stopped from elsewhere. The message is what the model reads."""


class Job(NamedTuple):
    """A piece of background work.

    `work` returns what the model is to read, and raises ToolError or UserError with the same when it fails.
    """

    id: str  # may be used again once the job has ended
    kind: JobKind
    label: str
    work: Callable[[], Awaitable[str]]
    holds: Holds  # a job that holds a turn also stops when that turn is cut short
    details: Callable[[], Mapping[str, str]] = dict  # short texts by label, as of now
    summary: Callable[[], str] = str  # what it has done, which follows its result however it ends


class JobRunner(Protocol):
    """The part of a session's `Jobs` that the shell tool needs."""

    def new_id(self, kind: JobKind) -> str: ...

    def launch(self, job: Job) -> None: ...
