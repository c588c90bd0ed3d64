"""MCP servers as a feature: their tools, the `mcp` tool and `/mcp`. The rest loads when a session first needs it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from octomind_acp.agents.capabilities import CapabilityServers
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.feature import Command, CommandResult, Feature, Toolset
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.tool import PreparedCall, ToolSpec
from octomind_acp.core.trust import TrustItem

if TYPE_CHECKING:
    from octomind_acp.agents.capabilities import Capability
    from octomind_acp.features.mcp.control import Control
    from octomind_acp.features.mcp.launch import Launch
    from octomind_acp.features.mcp.roster import Roster
    from octomind_acp.features.mcp.server import Server

_SERVER = "runtime"
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_PARAMETERS = {
    "action": _TEXT | {"enum": ["list", "add", "enable", "disable", "restart", "remove", "persist", "unpersist"]},
    "name": _TEXT,
    "server_type": _TEXT | {"enum": ["stdio", "http", "sse"]},
    "command": _TEXT,
    "args": _TEXTS,
    "url": _TEXT,
    "timeout_seconds": {"type": "number"},
    "tools": _TEXTS,
}
_HINT = "[add|enable|disable|restart|remove|persist|unpersist|login|logout NAME]"


class _McpTool:
    spec = ToolSpec(
        "mcp",
        "Manage MCP servers when asked. add connects one for this session; persist saves it.",
        {"type": "object", "properties": _PARAMETERS, "required": ["action"]},
        "other",
    )

    def __init__(self, control: Callable[[], "Control"]) -> None:
        self._control = control

    def plan(self, arguments: Json) -> PreparedCall:
        return self._control().plan(arguments)


def _typed_secrets(text: str) -> set[str]:
    from octomind_acp.features.mcp.command import typed_secrets  # a session that never types /mcp never loads it

    return typed_secrets(text)


def build(ctx: FeatureContext) -> Feature:
    return ctx.resources.get(SessionServers).feature(ctx)


class _ServerPool(dict["Launch", "Server"]):
    """The running servers of the process, which sessions share."""


class SessionServers(CapabilityServers):
    """A session's MCP servers, which outlive a change of config."""

    def __init__(self) -> None:
        self._roster: Roster | None = None

    def feature(self, ctx: FeatureContext) -> Feature:
        self._ctx = ctx
        return Feature(
            [_McpTool(lambda: self._control(by_user=False))],
            [
                Command(
                    "mcp", "List and manage MCP servers", self._command, _HINT, exclusive=True, secrets=_typed_secrets
                )
            ],
            Hooks(on_input=lambda _: self.ready()),
            servers=(_SERVER,),
            dynamic_tools=self._toolsets,
            trust_items=self._ships,
            provides=self,
        )

    def run_for(self, capabilities: Sequence["Capability"], env: Mapping[str, str]) -> None:
        """Run the servers of these capabilities, and of no other, with `env` as their environment."""
        if capabilities or self._roster:
            roster = self._current()
            roster.lent, roster.lent_env = capabilities, env
            self._toolsets()

    def own_names(self) -> Collection[str]:
        """The servers that the user or the editor defined."""
        members = self._current().members if self._toolsets() else {}
        return [name for name, member in members.items() if member.origin != "capability"]

    def tools_of(self, server: str) -> Sequence[str]:
        return [tool.spec.name for toolset in self._toolsets() if server in toolset.servers for tool in toolset.tools]

    async def ready(self) -> None:
        """Wait a little for the servers that are starting."""
        if self._toolsets():
            self._current().tell_of_displaced()
            await self._current().wait_briefly()

    async def aclose(self) -> None:
        if self._roster:
            await self._roster.aclose()

    def _current(self) -> "Roster":
        from octomind_acp.features.mcp.roster import Roster, Setup  # a session with no server never loads these

        ctx = self._ctx
        setup = Setup(ctx.config, ctx.project, ctx.env, ctx.sandbox, ctx.redact, ctx.agent, ctx.jobs)
        pool = ctx.engine.resources.get(_ServerPool)
        self._roster = roster = self._roster or Roster(pool, ctx, ctx.frontend, setup)
        roster.setup, roster.from_editor = setup, ctx.open_options().mcp_servers
        return roster

    def _toolsets(self) -> Sequence[Toolset]:
        if self._roster or self._ctx.settings.mcp.has_servers or self._ctx.open_options().mcp_servers:
            with suppress(ConfigError):  # there is no such agent, which a prompt will say, and /role must still work
                (roster := self._current()).sync()
                return roster.toolsets(self._ctx.features.names_before(_SERVER))
        return ()

    def _ships(self) -> Sequence[TrustItem]:
        return self._current().trust_items() if self._toolsets() else ()

    def _control(self, by_user: bool) -> "Control":
        from octomind_acp.features.mcp.control import Control  # as for the roster

        return Control(self._current(), self._toolsets, by_user)

    async def _command(self, text: str) -> CommandResult:
        from octomind_acp.features.mcp.command import run_command  # as for the roster

        control = self._control(by_user=True)
        tool = _McpTool(lambda: control)
        return await run_command(text, self._current(), control, lambda order: self._ctx.perform(tool, order))
