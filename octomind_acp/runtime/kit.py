"""The part of a session that depends on the config. A session gets a new kit when the config changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from octomind_acp.config.loading import Config
from octomind_acp.core.feature import Feature
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.sizing import CHARACTERS_PER_TOKEN
from octomind_acp.core.tool import Tool
from octomind_acp.host.workspace import Workspace
from octomind_acp.providers.gateway import Gateway
from octomind_acp.runtime.agents import Agent
from octomind_acp.runtime.commands import Registry


@dataclass(frozen=True)
class Kit:
    """`features` are in the order in which their hooks run."""

    config: Config
    redact: Redactor
    child_env: dict[str, str]
    gateway: Gateway
    workspace: Workspace
    features: Sequence[Feature]
    registry: Registry

    @property
    def result_limit(self) -> int:
        """Characters allowed to one tool result, and to the attachments of one prompt; 0 is no limit."""
        return self.config.settings.mcp_response_tokens_threshold * CHARACTERS_PER_TOKEN

    def tools_for(self, agent: Agent) -> dict[str, Tool]:
        tools = [tool for each in self.features for tool in each.tools if agent.allows(tool.spec.name, each.servers)]
        for wrap in filter(None, (feature.wrap for feature in self.features)):
            tools = [wrap(tool) for tool in tools]
        return {tool.spec.name: tool for tool in tools}
