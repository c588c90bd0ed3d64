"""Declares `/workflow`, and provides the launcher behind the `workflow` action of the `tap` tool."""

from typing import TYPE_CHECKING

from octomind_acp.context import FeatureContext
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.interfaces import WorkflowLauncher

if TYPE_CHECKING:
    from octomind_acp.features.workflows.runner import WorkflowRunner


def build(ctx: FeatureContext) -> Feature:
    workflows, about = _Workflows(ctx), "List workflows, or run one"
    command = Command("workflow", about, workflows.command, "[name] [input]", exclusive=True, from_project=True)
    return Feature(commands=[command], provides=workflows)


class _Workflows(WorkflowLauncher):
    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx = ctx

    async def command(self, text: str) -> CommandResult:
        return await self._runner().run_command(text)

    async def launch(self, name: str, text: str) -> str:
        return self._runner().launch(name, text)

    def _runner(self) -> "WorkflowRunner":
        from octomind_acp.features.workflows.runner import WorkflowRunner  # saves most sessions 35 ms

        return WorkflowRunner(self._ctx)
