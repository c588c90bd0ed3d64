"""Finds the agent that a tag names: a built-in one, or a role from the config."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from octomind_acp.config.capabilities import entry_grants
from octomind_acp.config.loading import Config
from octomind_acp.config.profiles import resolve_profile
from octomind_acp.config.settings import McpServer, Role, Settings
from octomind_acp.config.tags import canonical
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.model import Profile
from octomind_acp.core.record import record
from octomind_acp.semantic.ranking import near_names

_PROMPTS = Path(__file__).parent.parent / "prompts"
_BUILT_IN = {
    "assistant:chief": ("Assistant", "Answers questions and carries out everyday tasks, coding included."),
    "developer:chief": ("Developer", "Reads, changes and tests the code of a project."),
}
_WHERE = "Working directory: {{CWD}}"


@record
class Agent:
    """Who answers in a session."""

    tag: str
    title: str
    description: str
    system: str  # placeholders are still unexpanded
    role: Role | None = None  # holds the model overrides of an agent from the config
    allowed_tools: tuple[str, ...] = ()  # empty allows all
    editor_prompt: str = ""  # follows `system`, and has no placeholders

    def allows(self, tool_name: str, servers: Sequence[str]) -> bool:
        """Whether the agent is offered a tool, whose server goes by these names."""
        return not self.allowed_tools or any(entry_grants(entry, tool_name, servers) for entry in self.allowed_tools)

    def uses(self, server: McpServer) -> bool:
        """Whether the agent gets a server of the config."""
        return self.role is None or server.name in self.role.mcp.server_refs or self.tag in server.auto_bind


def instructed(agent: Agent, mode: str, text: str) -> Agent:
    """The agent with an editor's system prompt, which `override`s its own or is `append`ed to it."""
    return replace(agent, system=_WHERE if mode == "override" else agent.system, editor_prompt=text) if mode else agent


def find_agent(tag: str | None, config: Config) -> Agent:
    """The agent for `tag`, or for the configured default. Raises ConfigError with the nearest tags."""
    settings = config.settings
    wanted = tag or settings.default
    roles = {role.name: role for role in settings.roles}
    if role := roles.get(wanted) or roles.get(canonical(wanted)):
        return _from_role(role, settings)
    if canonical(wanted) in _BUILT_IN:
        return _built_in(canonical(wanted), settings)
    source = "" if tag else f"{settings.default_source}: default: "
    raise ConfigError(
        f"{source}There is no agent {wanted!r}. Nearest: {', '.join(near_names(wanted, _tags(settings)))}."
    )


def list_agents(config: Config) -> list[Agent]:
    """The built-in agents, then the user's."""
    return [find_agent(tag, config) for tag in _tags(config.settings)]


def reachable(caller: Agent, config: Config) -> list[Agent]:
    """Those to whom `caller` may hand a task."""
    return [agent for agent in list_agents(config) if agent.tag != caller.tag]


def profile_for(agent: Agent, settings: Settings, runtime_name: str | None = None) -> Profile:
    """The model that `agent` talks to. `runtime_name` is one that the user chose for this run."""
    return resolve_profile(settings, "main", agent.tag, agent.role, runtime_name)


def _tags(settings: Settings) -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *(role.name for role in settings.roles)]))


def _built_in(tag: str, settings: Settings) -> Agent:
    return Agent(tag, *_BUILT_IN[tag], _prompt(tag), None, _with_bound(settings.mcp.allowed_tools, tag, settings))


@cache
def _prompt(tag: str) -> str:
    names = (tag.partition(":")[0], "working")
    return "\n\n".join((_PROMPTS / f"{name}.md").read_text("utf-8").strip() for name in names)


def _from_role(role: Role, settings: Settings) -> Agent:
    allowed = settings.mcp.allowed_tools if role.mcp.allowed_tools is None else role.mcp.allowed_tools
    return Agent(
        role.name, role.name, "A role from your config.", role.system, role, _with_bound(allowed, role.name, settings)
    )


def _with_bound(allowed: list[str] | None, tag: str, settings: Settings) -> tuple[str, ...]:
    """A filter, widened by the servers that bind themselves to this agent."""
    if not allowed:
        return ()
    return (*allowed, *(f"{server.name}:*" for server in settings.mcp.read_servers()[0] if tag in server.auto_bind))
