"""An agent: who answers in a session, and with which tools."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace

from octomind_acp.agents.capabilities import Capability, entry_grants
from octomind_acp.config.settings import McpServer, Role
from octomind_acp.core.record import record

NO_TOOLS = ("none:",)  # matches nothing, where an empty filter would allow all
_WHERE = "Working directory: {{CWD}}"


@record
class AgentDefinition:
    """The part of an agent that takes reading its whole manifest."""

    system: str  # placeholders are still unexpanded
    welcome: str = ""  # and here too
    allowed_tools: tuple[str, ...] = ()  # empty allows all
    ceiling: tuple[str, ...] = ()  # the user's own filter, which a manifest cannot widen
    withheld: tuple[str, ...] = ()  # names of tools that `allowed_tools` covers only by accident
    server_refs: tuple[str, ...] | None = None  # the servers of the config that it gets; None is all
    capabilities: tuple[Capability, ...] = ()  # those with something to run, which takes consent
    reach: tuple[str, ...] = ()  # tags outside its domain, and perhaps `*`
    warnings: tuple[str, ...] = ()


@record
class Agent:
    """Who answers in a session."""

    tag: str
    title: str
    description: str
    definition: Callable[[], AgentDefinition] = field(
        repr=False
    )  # late, so that a list of agents costs only their headers
    tap: str = ""  # empty for a role from the config
    role: Role | None = None  # holds the model overrides of an agent from the config
    editor_prompt: str = ""  # follows `system`, and has no placeholders
    overridden: bool = False  # the editor's prompt takes the place of its own

    @property
    def system(self) -> str:
        return _WHERE if self.overridden else self.definition().system

    @property
    def welcome(self) -> str:
        return self.definition().welcome

    @property
    def allowed_tools(self) -> tuple[str, ...]:
        return self.definition().allowed_tools

    @property
    def capabilities(self) -> tuple[Capability, ...]:
        return self.definition().capabilities

    def allows(self, tool_name: str, servers: Sequence[str]) -> bool:
        """Whether the agent is offered a tool, whose server goes by these names."""
        definition = self.definition()
        if tool_name in definition.withheld and "core" in servers:
            return False
        return all(
            any(entry_grants(entry, tool_name, servers) for entry in entries)
            for entries in (definition.allowed_tools, definition.ceiling)
            if entries
        )

    def uses(self, server: McpServer) -> bool:
        """Whether the agent gets a server of the config."""
        refs = self.definition().server_refs
        return refs is None or server.name in refs or self.tag in server.auto_bind


def instructed(agent: Agent, mode: str, text: str) -> Agent:
    """The agent with an editor's system prompt, which `override`s its own or is `append`ed to it."""
    return replace(agent, overridden=mode == "override", editor_prompt=text) if mode else agent
