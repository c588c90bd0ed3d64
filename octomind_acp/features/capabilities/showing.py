"""Which tools a request shows, and in what order."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from octomind_acp.agents.capabilities import Capability
from octomind_acp.core.tool import ToolSpec
from octomind_acp.features.capabilities.catalogue import on_demand
from octomind_acp.features.capabilities.surroundings import Audience, Setup


class Rare(NamedTuple):
    """A built-in tool that the agent has, and sees only while a capability that grants it is on."""

    servers: Sequence[str]
    capability: str  # the one that a call to it switches on


class Showing:
    """Keeps each tool in its place from request to request, so that a provider's cache holds as far as it can."""

    def __init__(self) -> None:
        self._rare: dict[str, Rare] = {}
        self._rare_for: tuple[Setup, Audience] | None = None
        self._shown: list[ToolSpec] = []
        self._shown_for: object = None

    def rare(self, setup: Setup) -> dict[str, Rare]:
        """By the tool's name."""
        if (key := (setup, agent := setup.agent())) != self._rare_for:
            named = {entry.strip().rpartition(":")[2] for entry in agent.allowed_tools}
            tools = [(tool.spec.name, toolset.servers) for toolset in setup.built_in() for tool in toolset.tools]
            self._rare_for = key
            self._rare = {
                name: Rare(servers, capability.name)
                for capability in on_demand().values()
                for name, servers in tools
                if capability.grants(name, servers) and agent.allows(name, servers) and name not in named
            }
        return self._rare

    def hidden(self, setup: Setup, on: Collection[Capability]) -> list[str]:
        rare = self.rare(setup).items()
        return [name for name, tool in rare if not any(each.grants(name, tool.servers) for each in on)]

    def shown(self, specs: Iterable[ToolSpec], setup: Setup, on: Collection[Capability]) -> list[ToolSpec]:
        """The same list, until a tool comes, goes or changes."""
        specs, hidden = list(specs), self.hidden(setup, on)
        if (specs, hidden) != self._shown_for:
            places = {spec.name: place for place, spec in enumerate(self._shown)}
            self._shown_for = specs, hidden
            self._shown = sorted(
                (spec for spec in specs if spec.name not in hidden),
                key=lambda spec: (places.get(spec.name, len(places)), spec.name in self._rare),
            )
        return self._shown
