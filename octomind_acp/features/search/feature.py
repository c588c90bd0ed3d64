"""The `semantic_search` tool. All but its spec loads at the first call."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from octomind_acp.core.codec import Json
from octomind_acp.core.feature import Feature, Upkeep
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.tool import PreparedCall, ToolSpec
from octomind_acp.host.workspace import Workspace
from octomind_acp.semantic.embedder import Embedder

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


def search_feature(
    workspace: Workspace, env: Mapping[str, str], data_dir: Path, embedder: Embedder, redact: Redactor, upkeep: Upkeep
) -> Feature:
    def load() -> "Searches":
        # SQLite, pathspec and process handling, which a session that never searches does without.
        from octomind_acp.features.search.calls import Searches
        from octomind_acp.features.search.index import Supplies

        return Searches(Supplies(workspace, env, data_dir / "cache" / "search", embedder, redact, upkeep.start))

    tool = _SearchTool(load)
    return Feature([tool], servers=("octocode",), aclose=tool.aclose)
