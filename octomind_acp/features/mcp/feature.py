"""MCP servers as a feature: their tools, the `mcp` tool and `/mcp`. The rest loads when a session first needs it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from octomind_acp.config.loading import Config
from octomind_acp.config.settings import McpServer
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.feature import Command, CommandResult, Feature, Toolset, Upkeep
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.interfaces import Elicitor
from octomind_acp.core.jobs import Background
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.tool import PreparedCall, ToolSpec
from octomind_acp.core.trust import TrustItem
from octomind_acp.host.workspace import Workspace
from octomind_acp.sandbox.policy import Sandbox

if TYPE_CHECKING:
    from octomind_acp.agents.capabilities import Capability
    from octomind_acp.features.mcp.control import Control
    from octomind_acp.features.mcp.launch import Launch
    from octomind_acp.features.mcp.roster import Audience, Roster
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


class SessionServers:
    """One for each session. `pool` is the process's, and holds the servers that sessions share."""

    def __init__(self, pool: dict["Launch", "Server"], upkeep: Upkeep, user: Elicitor) -> None:
        self._pool, self._upkeep, self._user = pool, upkeep, user
        self.from_editor: Sequence[McpServer] = ()
        self._roster: Roster | None = None

    def feature(
        self,
        config: Config,
        workspace: Workspace,
        child_env: Mapping[str, str],
        sandbox: Sandbox,
        redact: Redactor,
        agent: Callable[[], "Audience"],
        jobs: Background,
    ) -> Feature:
        self._configured = config.settings.mcp.has_servers
        self._setup = config, workspace, child_env, sandbox, redact, agent, jobs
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
        )

    def lend(self, capabilities: Sequence["Capability"], env: Mapping[str, str]) -> None:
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

        setup = Setup(*self._setup)
        self._roster = roster = self._roster or Roster(self._pool, self._upkeep, self._user, setup)
        roster.setup, roster.from_editor = setup, self.from_editor
        return roster

    def _toolsets(self) -> Sequence[Toolset]:
        if self._roster or self._configured or self.from_editor:
            with suppress(ConfigError):  # there is no such agent, which a prompt will say, and /role must still work
                (roster := self._current()).sync()
                return roster.toolsets(self._upkeep.offered_before(_SERVER))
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
        return await run_command(text, self._current(), control, lambda order: self._upkeep.perform(tool, order))
