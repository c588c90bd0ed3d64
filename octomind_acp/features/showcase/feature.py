"""Offers the `showcase` tool while the model is `replay:showcase`."""

from functools import cache

from octomind_acp.context import FeatureContext
from octomind_acp.core.feature import Feature, Toolset


def build(ctx: FeatureContext) -> Feature:
    @cache
    def toolsets() -> list[Toolset]:
        from octomind_acp.features.showcase.tool import ShowcaseTool  # saves every other session building its model

        return [Toolset([ShowcaseTool(ctx)])]

    picked, default = ctx.history.settings, ctx.settings.model.name
    return Feature(dynamic_tools=lambda: toolsets() if picked.get("model", default) == "replay:showcase" else ())
