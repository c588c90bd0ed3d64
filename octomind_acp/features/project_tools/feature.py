"""Watches for `.agents/tools/`, and loads the rest of the feature only in a project that has it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from octomind_acp.context import FeatureContext
from octomind_acp.core.feature import Feature, Toolset
from octomind_acp.core.trust import TrustItem
from octomind_acp.features.project_tools import FOLDER, SERVER
from octomind_acp.host.watching import watch_paths

if TYPE_CHECKING:
    from octomind_acp.features.project_tools.registry import ToolRegistry


def build(ctx: FeatureContext) -> Feature:
    tools = _ProjectTools(ctx)
    return Feature(
        servers=(SERVER,),
        dynamic_tools=tools.toolsets,
        trust_items=tools.trust_items,
        background_tasks=[tools.watch],
        aclose=tools.aclose,
    )


class _ProjectTools:
    """Brings the `ToolRegistry` up to date whenever the tools are needed or the folder changes."""

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx, self._folder = ctx, str(ctx.project.cwd / FOLDER)
        self._registry: ToolRegistry | None = None
        self._refreshed = False
        self._in_watcher = False
        self._watching = anyio.CancelScope()

    def toolsets(self) -> Sequence[Toolset]:
        if not (registry := self._refresh()):
            return ()
        # A script is often saved before it is finished or has its run bit, so warnings wait until tools are needed.
        if not self._in_watcher:
            registry.show_warnings()
        return registry.toolsets()

    def trust_items(self) -> list[TrustItem]:
        return registry.trust_items() if (registry := self._refresh()) else []

    async def watch(self) -> None:
        root = Path(os.path.realpath(self._ctx.project.cwd))

        def paths() -> list[Path]:
            return [root / FOLDER, *(self._registry.links() if self._registry else ())]

        with self._watching:
            await watch_paths(root, paths, self._on_change)

    async def aclose(self) -> None:
        self._watching.cancel()
        if self._registry:
            await self._registry.aclose()

    def _on_change(self) -> None:
        self._in_watcher = True
        try:
            self._refresh()
        finally:
            self._in_watcher = False

    def _refresh(self) -> "ToolRegistry | None":
        if not self._registry and os.path.exists(self._folder):
            from octomind_acp.features.project_tools.registry import ToolRegistry  # saves the rest of the feature

            self._registry = ToolRegistry(self._ctx)
        # The session announces the commands that it opens with, so that first look needs no announcement.
        announce, self._refreshed = self._refreshed or self._in_watcher, True
        if self._registry and self._registry.refresh() and announce:
            self._ctx.announce_commands()
        return self._registry
