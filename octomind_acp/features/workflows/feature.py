"""Workflows as a feature: `/workflow`, and the action that is lent to `tap`. The rest loads at the first use."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from octomind_acp.core.events import Sink
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.jobs import Background
from octomind_acp.core.subagents import Subagents, SubagentSpec
from octomind_acp.host.workspace import Workspace


class Facts(Protocol):
    """What only the runtime knows about a step."""

    @property
    def placeholders(self) -> Collection[str]:
        """The names that any prompt may use."""

    async def values(self, prompt: str, brief: SubagentSpec) -> Mapping[str, str]:
        """Of the placeholders in `prompt`."""

    def require_model(self, name: str) -> None:
        """Raises UserError unless the user has set up its provider."""

    def guarded(self, name: str, real: Path) -> bool:
        """Whether a guardrail would block a `view` of the file."""

    async def room_in(self, team: Subagents) -> None:
        """Wait while as many specialists are working as may. The place is free until the caller's next await."""


class Surroundings(NamedTuple):
    """What workflows are lent."""

    data_dir: Path
    workspace: Workspace
    team: Callable[[], Subagents]
    facts: Callable[[], Facts]
    role: Callable[[], str]
    background: Background
    sink: Sink


def workflows_feature(around: Surroundings) -> Feature:
    async def run(text: str) -> CommandResult:
        from octomind_acp.features.workflows.starting import run_command  # 35 ms that most sessions never need

        return await run_command(text, around)

    about = "List workflows, or run one"
    return Feature(commands=[Command("workflow", about, run, "[name] [input]", exclusive=True, from_project=True)])


async def launch_workflow(around: Surroundings, name: str, text: str) -> str:
    """For a model: starts it in the background, or without a name lists them. Raises UserError."""
    from octomind_acp.features.workflows.starting import launch

    return launch(name, text, around)
