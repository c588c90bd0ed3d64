"""Workflows as a feature: `/workflow`, and the action that is lent to `tap`. The rest loads at the first use."""

from octomind_acp.context import FeatureContext
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.interfaces import WorkflowLauncher
from octomind_acp.core.record import record


def build(ctx: FeatureContext) -> Feature:
    async def run(text: str) -> CommandResult:
        from octomind_acp.features.workflows.starting import run_command  # 35 ms that most sessions never need

        return await run_command(text, ctx)

    about = "List workflows, or run one"
    return Feature(
        commands=[Command("workflow", about, run, "[name] [input]", exclusive=True, from_project=True)],
        provides=_Launcher(ctx),
    )


@record
class _Launcher(WorkflowLauncher):
    ctx: FeatureContext

    async def launch(self, name: str, text: str) -> str:
        from octomind_acp.features.workflows.starting import launch

        return launch(name, text, self.ctx)
