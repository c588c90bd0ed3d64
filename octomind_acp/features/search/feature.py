"""The `semantic_search` tool. All but its spec loads at the first call."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.feature import Feature
from octomind_acp.core.tool import PreparedCall, ToolSpec

if TYPE_CHECKING:
    from octomind_acp.features.search.calls import Searches


class _SearchTool:
    spec = ToolSpec(
        "semantic_search",
        "Find code by describing what it does, when you do not know its name. For exact text use view.",
        {
            "type": "object",
            "properties": {
                "query": {"type": "string"},
                "path": {"type": "string", "description": "Only under this folder"},
                "max_results": {"type": "integer"},
            },
            "required": ["query"],
        },
        "search",
    )

    def __init__(self, load: Callable[[], "Searches"]) -> None:
        self._load = load
        self._searches: Searches | None = None

    def plan(self, arguments: Json) -> PreparedCall:
        self._searches = self._searches or self._load()
        return self._searches.plan(arguments)

    async def aclose(self) -> None:
        if self._searches:
            await self._searches.aclose()


def build(ctx: FeatureContext) -> Feature:
    def load() -> "Searches":
        # SQLite, pathspec and process handling, which a session that never searches does without.
        from octomind_acp.features.search.calls import Searches
        from octomind_acp.features.search.index import Supplies

        cache = ctx.config.data_dir / "cache" / "search"
        return Searches(Supplies(ctx.workspace, ctx.env, cache, ctx.embedder, ctx.redact, ctx.start))

    tool = _SearchTool(load)
    return Feature([tool], servers=("octocode",), aclose=tool.aclose)
