"""What `/mcp` and the `mcp` tool can do to the servers of a session. Each change is shown and approved."""

import os
import re
import tomllib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import ClassVar, Literal

from octomind_acp.config.loading import MAX_BYTES
from octomind_acp.config.reading import read_text
from octomind_acp.config.servers import exact_address
from octomind_acp.config.settings import McpServer
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.markdown import bullets, code, fenced
from octomind_acp.core.tool import Access, PreparedCall, Progress, SimpleCall, ToolCard, ToolResult
from octomind_acp.features.mcp.launch import public_address
from octomind_acp.features.mcp.roster import Member, Roster
from octomind_acp.tools.arguments import Arguments

_NEW_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")  # it becomes part of a file's name
_BUILT_IN = ("core", "runtime", "orchestration", "agent")
NO_SERVERS = "There are no MCP servers."


class Order(Arguments):
    """The arguments of the `mcp` tool."""

    by_action: ClassVar = {
        "list": (),
        "add": ("name", "server_type", "command", "args", "url", "timeout_seconds", "tools"),
        **dict.fromkeys(("enable", "disable", "restart", "remove", "persist", "unpersist"), ("name",)),
    }

    action: Literal["list", "add", "enable", "disable", "restart", "remove", "persist", "unpersist"]
    name: str = ""
    server_type: Literal["stdio", "http", "sse"] | None = None
    command: str | None = None
    args: list[str] | None = None
    url: str | None = None
    timeout_seconds: float | None = None
    tools: list[str] | None = None


class Control:
    """`offer` brings the session's tools up to date. Only an order `by_user` may name a variable."""

    def __init__(self, roster: Roster, offer: Callable[[], object], by_user: bool) -> None:
        self._roster, self._offer, self._by_user = roster, offer, by_user

    def plan(self, arguments: Json) -> PreparedCall:
        order = Order.model_validate(arguments)
        try:
            self._roster.sync()
            if order.action == "list":
                return self._action("List the MCP servers", self.listing)
            if order.action == "add":
                return self._add(order)
            steps = {"enable": self._enable, "disable": self._disable, "restart": self._restart}
            steps |= {"remove": self._remove, "persist": self._persist, "unpersist": self._unpersist}
            return steps[order.action](self.member(order.name))
        except UserError as fault:
            raise ToolError(str(fault)) from None

    def member(self, name: str) -> Member:
        """Raises UserError."""
        if name not in (members := self._roster.members):
            raise UserError(f"There is no MCP server named {name!r}. The servers are: {', '.join(members) or 'none'}.")
        return members[name]

    async def listing(self) -> str:
        await self._roster.wait_briefly()
        self._offer()
        return "\n\n".join(map(self._describe, self._roster.members.values())) or NO_SERVERS

    async def outcome(self, name: str) -> str:
        """How the server stands once it has started or failed."""
        self._roster.sync()
        if server := self.member(name).server:
            await server.settled()
        self._offer()
        return self._describe(self.member(name))

    def _describe(self, member: Member) -> str:
        server, entry = member.server, member.entry
        lines = [f"{entry.transport}, from the {member.origin}: {code(public_address(entry))}"]
        if member.toolset.tools:
            lines.append("Tools: " + ", ".join(code(tool.spec.name) for tool in member.toolset.tools))
        if server and server.launch.displaced:
            lines.append(f"Runs {self._roster.where_displaced(server.launch)}")
        if server and server.launch.sandbox:
            lines.append("Runs in the sandbox")
        if server and server.state == "needs sign-in":
            lines.append(f"{code(f'/mcp login {entry.name}')} signs in")
        reason = f"\n\n{fenced(server.reason)}" if server and server.reason else ""
        text = f"{code(entry.name)}: {server.state if server else member.idle}\n{bullets(lines)}{reason}"
        return self._roster.setup.redact(text)

    def _action(
        self, title: str, work: Callable[[], Awaitable[str]], consent_to: str = "", about: str = ""
    ) -> PreparedCall:
        """With no subject there is no "always allow", since the next order of its kind may start anything."""

        async def run(_: Progress) -> ToolResult:
            try:
                text = await work()
            except UserError as fault:
                raise ToolError(str(fault)) from None
            member = self._roster.members.get(about)
            return ToolResult(text, failed=bool(member and (not member.server or member.server.state == "failed")))

        card = ToolCard(title, "execute" if consent_to else "other", detail=self._roster.setup.redact(consent_to))
        return SimpleCall(card, Access("run" if consent_to else "none"), run)

    def _add(self, order: Order) -> PreparedCall:
        roster, name = self._roster, order.name
        if not _NEW_NAME.fullmatch(name):
            raise UserError("A server's name is up to 64 letters, digits, `_` and `-`.")
        if name in roster.members or name in _BUILT_IN:
            raise UserError(f"There is already a server named {name}.")
        if order.url and (order.command or order.args):
            raise UserError("A server has either a `url`, or a `command` with `args`. Give only one of the two.")
        given = order.model_dump(exclude={"action", "server_type"}) | {"type": order.server_type}
        entry = McpServer.model_validate({key: value for key, value in given.items() if value is not None})
        if not self._by_user and any("{{ENV:" in text for text in (entry.command, entry.url, *entry.args)):
            raise UserError("Only the user may use {{ENV:...}}, in the config or with /mcp add.")
        roster.launch(entry, "session")

        async def add() -> str:
            roster.added[name], roster.added_by[name] = entry, "user" if self._by_user else "model"
            return await self.outcome(name)

        return self._action(f"Add the MCP server {name}", add, exact_address(entry), name)

    def _enable(self, member: Member) -> PreparedCall:
        name = member.entry.name
        if member.server and member.server.state == "failed":
            return self._restart(member)
        if not self._by_user and not member.server and name not in self._roster.switched:
            raise UserError(f"{name} is {member.idle}. Only the user can change that.")

        async def enable() -> str:
            if not member.server:
                self._roster.switched[name] = True
            return await self.outcome(name)

        starts = "" if member.server else exact_address(member.entry)
        return self._action(f"Enable the MCP server {name}", enable, starts, name)

    def _restart(self, member: Member) -> PreparedCall:
        name = member.entry.name
        if not member.server:
            raise UserError(f"{name} is {member.idle}, so there is nothing to restart.")

        async def restart() -> str:
            if server := self.member(name).server:
                server.start()
            return await self.outcome(name)

        return self._action(f"Restart the MCP server {name}", restart, exact_address(member.entry), name)

    def _disable(self, member: Member) -> PreparedCall:
        async def disable() -> str:
            if member.server or member.held_back:
                self._roster.switched[member.entry.name] = False
            return await self.outcome(member.entry.name)

        return self._action(f"Disable the MCP server {member.entry.name}", disable, self._stopping(member))

    def _remove(self, member: Member) -> PreparedCall:
        name = self._added(member, "disable it instead")

        async def remove() -> str:
            self._roster.added.pop(name, None)
            self._roster.added_by.pop(name, None)
            self._roster.switched.pop(name, None)
            self._offer()
            return f"Removed {code(name)} from this session."

        return self._action(f"Remove the MCP server {name}", remove, self._stopping(member))

    def _stopping(self, member: Member) -> str:
        """What the model needs consent to stop: a guard may depend on the server, and the user on its tools."""
        return "" if self._by_user else public_address(member.entry)

    def _persist(self, member: Member) -> PreparedCall:
        import tomlkit  # saves 20 ms wherever nothing is written

        name, agent = self._added(member, "it is not saved again"), self._roster.setup.agent()
        if not self._by_user and self._roster.setup.sandbox.is_on and member.entry.transport == "stdio":
            raise UserError("A saved server runs outside the sandbox, so only the user can save it, with /mcp persist.")
        table = member.entry.model_dump(exclude_unset=True) | {"type": member.entry.transport}
        if not agent.uses(member.entry):
            table["auto_bind"] = [agent.tag]
        path, text = self._file(name), tomlkit.dumps({"mcp": {"servers": [table]}})
        if os.path.lexists(path):
            raise UserError(f"{path} exists already.")

        async def persist() -> str:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(path, "x", encoding="utf-8", opener=lambda at, flags: os.open(at, flags, 0o600)) as file:
                file.write(text)
            return f"Saved {code(str(path))}."

        return self._action(f"Start the MCP server {name} in every session", persist, f"# {path}\n{text}")

    def _unpersist(self, member: Member) -> PreparedCall:
        name = member.entry.name
        path = self._file(name)
        if not _NEW_NAME.fullmatch(name) or not path.exists() or not _holds_only(path, name):
            raise UserError(f"There is no {path} that holds {name} and nothing else. Edit the config by hand.")

        async def unpersist() -> str:
            path.unlink()
            if member.origin == "config" and member.server:
                self._roster.added[name] = member.entry
            return f"Deleted {code(str(path))}. If the server is running, it stays for this session."

        return self._action(f"Delete the saved MCP server {name}", unpersist, str(path))

    def _added(self, member: Member, otherwise: str) -> str:
        if member.origin != "session":
            raise UserError(f"{member.entry.name} comes from the {member.origin}, so {otherwise}.")
        return member.entry.name

    def _file(self, name: str) -> Path:
        return self._roster.setup.config.config_dir / f"mcp-{name}.toml"


def _holds_only(path: Path, name: str) -> bool:
    try:
        document = tomllib.loads(read_text(path, MAX_BYTES))
    except ValueError:
        return False
    match document:
        case {"mcp": {"servers": [{"name": found}], **beside}, **outside}:
            return found == name and not beside and not outside
    return False
