"""The seam between a session and work that goes on beside its turns."""

import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal, NamedTuple, Protocol

from octomind_acp.core.errors import ToolError
from octomind_acp.core.events import JobChanged, JobKind

MOST_RUNNING = 32  # of one kind


class StoppedError(Exception):
    """A job's work was stopped from elsewhere. The message is what the model reads."""


class Job(NamedTuple):
    """`work` returns what the model is to read, and raises ToolError or UserError with the same when it fails."""

    id: str  # may be used again once the job has ended
    kind: JobKind
    label: str
    work: Callable[[], Awaitable[str]]
    holds: Literal["turn", "exit", "nothing"]  # what waits for it; "turn" also stops with a turn that is cut short
    details: Callable[[], Mapping[str, str]] = dict  # short texts by label, as of now
    traces: Callable[[], str] = str  # what it has done, which follows its result however it ends


class Background(Protocol):
    """One session's jobs and its inbox. Every job's end is posted once, even if the agent is killed meanwhile."""

    @property
    def jobs(self) -> Mapping[str, JobChanged]:
        """By id, the oldest first, those of earlier processes too."""

    def launch(self, job: Job) -> None:
        """Never waits."""

    def details(self, job_id: str) -> Mapping[str, str]:
        """Live while the job runs."""

    def traces(self, job_id: str) -> str:
        """What a running job has done so far. Empty once it has ended."""

    def behind(self, key: str, source: str) -> bool:
        """Whether that post is about to be read, or the model is still answering any from that source."""

    async def stop(self, job_id: str) -> bool:
        """Wait until it has stopped. False if it was not running."""

    def post(self, key: str, source: str, text: str, wakes: bool = True) -> None:
        """Save a message for the model's next step, unless one with this key ever was. It may start a turn."""


def new_job_id(kind: JobKind, background: Background) -> str:
    """Raises ToolError when there is no room for another."""
    if sum((job.kind, job.state) == (kind, "running") for job in background.jobs.values()) >= MOST_RUNNING:
        raise ToolError(f"{MOST_RUNNING} {kind}s are running, which is the limit. Wait for one, or stop it.")
    return f"{kind}-{os.urandom(4).hex()}"
