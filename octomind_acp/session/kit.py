"""The part of a session that depends on the config. A session gets a new kit when the config changes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import is_

from octomind_acp.agents.agent import Agent
from octomind_acp.config.loading import Config
from octomind_acp.core.feature import Feature, Toolset
from octomind_acp.core.model import Provider
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.sizing import CHARACTERS_PER_TOKEN
from octomind_acp.core.tool import Tool
from octomind_acp.host.workspace import Workspace
from octomind_acp.providers.gateway import Gateway
from octomind_acp.services.commands import CommandRegistry


@dataclass
class Kit:
    """`features` are in the order in which their hooks run, and their wraps are put on."""

    config: Config
    redact: Redactor
    child_env: dict[str, str]
    gateway: Gateway
    workspace: Workspace
    features: list[Feature]
    project: Workspace  # into which its features hook; `workspace` may begin in a folder of it
    confined: bool  # its commands run in the sandbox
    system: tuple[Agent, str] | None = None  # the latest system prompt, and whom it is for
    _made_from: list[object] = field(default_factory=list)
    _tools: dict[str, Tool] = field(default_factory=dict)

    @property
    def result_limit(self) -> int:
        """Characters allowed to one tool result, and to the attachments of one prompt; 0 is no limit."""
        return self.config.settings.mcp_response_tokens_threshold * CHARACTERS_PER_TOKEN

    def toolsets(self, before: str = "") -> Iterator[Toolset]:
        """The fixed ones, then those that change, up to those of the server named."""
        yield from (feature.fixed for feature in self.features)
        for feature in self.features:
            if feature.dynamic_tools:
                if before in feature.servers:
                    return
                yield from feature.dynamic_tools()

    def registry(self) -> CommandRegistry:
        return CommandRegistry(command for toolset in self.toolsets() for command in toolset.commands)

    def tools_for(self, agent: Agent) -> dict[str, Tool]:
        """The tools as they are now: the same dict, until one of them changes."""
        toolsets = list(self.toolsets())
        sources = [agent, *(toolset.tools for toolset in toolsets)]
        if len(sources) != len(self._made_from) or not all(map(is_, sources, self._made_from)):
            self._made_from, self._tools = sources, {}
            for toolset in toolsets:
                for tool in allowed(toolset, agent):
                    if tool.spec.name not in self._tools:
                        self._tools[tool.spec.name] = self.wrapped(tool)
        return self._tools

    def wrapped(self, tool: Tool) -> Tool:
        for feature in self.features:
            tool = feature.wrap(tool) if feature.wrap else tool
        return tool

    def relayed(self, provider: Provider) -> Provider:
        for feature in self.features:
            provider = feature.wrap_provider(provider) if feature.wrap_provider else provider
        return provider

    def begin_changes(self) -> None:
        """Changes are coming that no prompt of the user's began, and `/undo` should take them as a turn."""
        for feature in self.features:
            if feature.before_changes:
                feature.before_changes()

    def dismantle(self) -> None:
        """Once it will never be used again, undo the cycles in it, which only a full collection would free."""
        self.features.clear()  # some are lent this list, and each call is lent the tools
        self._tools.clear()
        self.project.unreadable, self.project.keep_unsaved = lambda: lambda *_: True, None

    async def aclose(self) -> None:
        for feature in self.features:
            if feature.aclose:
                await feature.aclose()


def allowed(toolset: Toolset, agent: Agent) -> list[Tool]:
    return [tool for tool in toolset.tools if toolset.unfiltered or agent.allows(tool.spec.name, toolset.servers)]
