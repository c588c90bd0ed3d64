"""The `/share` command, which saves the session as one HTML file on this machine."""

from octomind_acp.context import FeatureContext
from octomind_acp.core.feature import Command, CommandResult, Feature


def build(ctx: FeatureContext) -> Feature:
    async def share(text: str) -> CommandResult:
        from octomind_acp.features.share.export import export  # saves 12 ms for the page and its Markdown parser

        return await export(ctx, text)

    return Feature(commands=[Command("share", "Save the session as a local HTML file", share, "[PATH]", live=True)])
