"""The specs of `remember`, `memorize` and `forget`, which stand in for octobrain's. The rest loads at a first call."""

from collections.abc import Callable

from octomind_acp.core.codec import Json
from octomind_acp.core.record import record
from octomind_acp.core.tool import Access, Kind, PreparedCall, ToolSpec
from octomind_acp.features.memory.surroundings import Surroundings

Screen = Callable[[Access], None]  # raises ToolError for what plan mode or a read-only task rules out

_TEXT = {"type": "string"}
_FIELDS = {"content": _TEXT, "title": _TEXT, "tags": {"type": "array", "items": _TEXT}}


def _spec(name: str, description: str, properties: Json, kind: Kind) -> ToolSpec:
    """The first property is required."""
    return ToolSpec(
        name, description, {"type": "object", "properties": properties, "required": [*properties][:1]}, kind
    )


SPECS = (
    _spec("remember", "Search what was learned in earlier sessions.", {"query": _TEXT}, "search"),
    _spec(
        "memorize",
        "Save a note for later sessions. To save a rule of the user's, give their exact sentence as content.",
        _FIELDS
        | {
            "importance": {"type": "number", "description": "0 to 1"},
            "scope": {"type": "string", "enum": ["scoped", "global"], "description": "global: a rule for all projects"},
        },
        "other",
    ),
    _spec("forget", "Archive a memory, so that it is no longer recalled.", {"memory_id": _TEXT}, "other"),
)


@record
class MemoryTool:
    spec: ToolSpec
    around: Surroundings
    screen: Screen

    def plan(self, arguments: Json) -> PreparedCall:
        from octomind_acp.features.memory.tools_calls import PLANS  # the store, retrieval and three schemas

        return PLANS[self.spec.name](self, arguments)
