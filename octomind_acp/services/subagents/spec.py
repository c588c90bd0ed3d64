"""What a subagent is started with, and what it gives back."""

from collections.abc import Sequence
from typing import NamedTuple

from octomind_acp.core.events import StopReason
from octomind_acp.core.record import record

NO_WORD = "It ended without a word."  # the report of a subagent whose reply was empty


@record
class SubagentSpec:
    """Which agent to start, and on what terms. It is saved with the parent's session under these field names."""

    agent: str  # a tag; whoever makes the spec checks that the parent may reach that agent
    workdir: str = ""  # relative to the parent's folder, and inside its workspace
    readonly: bool = False
    model: str = ""  # overrides every other choice of model
    skills: Sequence[str] = ()
    capabilities: Sequence[str] = ()


class Report(NamedTuple):
    """How one prompt to a subagent ended."""

    stop: StopReason
    text: str  # its last reply, or else what went wrong
    cost: float  # US dollars, of the requests whose price is known
