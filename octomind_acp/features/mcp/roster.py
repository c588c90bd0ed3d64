"""The servers of one session: which it should have, the shared ones that it holds, and the tools that they offer."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal, Protocol
from weakref import WeakSet

import anyio

from octomind_acp.agents.capabilities import Capability
from octomind_acp.config.loading import Config
from octomind_acp.config.settings import McpServer
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json, decode, encode
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.feature import Toolset
from octomind_acp.core.interfaces import Elicitor
from octomind_acp.core.markdown import code, fenced
from octomind_acp.core.record import record
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.trust import TrustItem
from octomind_acp.features.mcp.jobs import Follower
from octomind_acp.features.mcp.launch import Launch, Surroundings, launch_of
from octomind_acp.features.mcp.schemas import offered_name
from octomind_acp.features.mcp.server import LINK, Server
from octomind_acp.features.mcp.server_trust import ProjectCode, project_code
from octomind_acp.features.mcp.tool import Binding, McpTool
from octomind_acp.host.signatures import any_changed
from octomind_acp.host.threads import import_in_thread
from octomind_acp.host.workspace import Workspace
from octomind_acp.sandbox.policy import Sandbox
from octomind_acp.services.jobs import Jobs

Origin = Literal["capability", "config", "editor", "session"]

TRUST_HINT = "`/trust` lets it start in the project, as `octomind trust` does for a server of the config"
MOST_TOOLS = 100  # OpenAI takes 128 in all
_LARGEST_SCHEMA = 64 * 1024
_BRIEF_WAIT = 4  # seconds


class Audience(Protocol):
    """The agent whom the tools are for."""

    @property
    def tag(self) -> str:
        """Its name in `auto_bind`."""

    def uses(self, server: McpServer) -> bool:
        """Whether it gets this server of the config."""

    def allows(self, tool_name: str, servers: Sequence[str]) -> bool:
        """Whether its `allowed_tools` lets this tool through."""


@record
class Setup:
    """What changes with the config."""

    config: Config
    workspace: Workspace
    child_env: Mapping[str, str] = field(repr=False)
    sandbox: Sandbox
    redact: Redactor
    agent: Callable[[], Audience]  # raises ConfigError
    jobs: Jobs


@dataclass(eq=False)
class Member:
    """One server of the session. It has no `server` while it is off, and `idle` then says why."""

    entry: McpServer
    origin: Origin
    server: Server | None = None
    idle: str = ""
    code: ProjectCode | None = None  # what it takes from the project
    trusted: bool = False  # whether the user had trusted that when it was last looked at
    awaited: bool = False  # a prompt has waited for it
    told: str = ""  # the trouble that the user last heard of
    toolset: Toolset = field(default_factory=Toolset)
    watch: Callable[[], None] = lambda: None

    @property
    def held_back(self) -> bool:
        """Whether it waits for trust in what it would run."""
        return self.code is not None and self.server is None


class Roster:
    """It outlives a change of config, so that a server whose settings are the same keeps running."""

    def __init__(self, pool: dict[Launch, Server], upkeep: FeatureContext, user: Elicitor, setup: Setup) -> None:
        self._pool, self._upkeep, self.user, self.setup = pool, upkeep, user, setup
        self.members: dict[str, Member] = {}
        self.from_editor: Sequence[McpServer] = ()
        self.lent: Sequence[Capability] = ()  # the user has agreed to their servers
        self.lent_env: Mapping[str, str] = {}
        self.added: dict[str, McpServer] = {}
        self.added_by: dict[str, Literal["user", "model"]] = {}  # not for one that was only unpersisted
        self.switched: dict[str, bool] = {}  # by `enable` and `disable`
        self._redactors: WeakSet[Redactor] = WeakSet()  # a running turn may still have an earlier one
        self._names: dict[tuple[str, str], str] = {}
        self._warned: set[str] = set()
        self._stopping: list[anyio.Event] = []
        self._synced: object = None
        self._offered: object = None
        self._closed = False

    def sync(self) -> None:
        """Start and release servers until they are the ones wanted."""
        setup, agent = self.setup, self.setup.agent()
        wanted = (
            setup,
            agent,
            self.from_editor,
            self.lent,
            self.lent_env,
            dict(self.added),
            dict(self.switched),
        )
        if self._closed or (wanted == self._synced and not any(map(self._is_stale, self.members.values()))):
            return
        self._synced, former = wanted, self.members
        self._redactors.add(setup.redact)
        configured, faults = setup.config.settings.mcp.read_servers()
        for fault in faults:
            self._warn_once(f"An MCP server in the config was skipped: {fault}")
        sources: dict[Origin, Collection[McpServer]] = {
            "capability": [entry for each in reversed(self.lent) for entry in each.servers],  # the first stands
            "config": configured,
            "editor": self.from_editor,
            "session": self.added.values(),
        }
        self.members = {entry.name: Member(entry, origin) for origin, entries in sources.items() for entry in entries}
        for member in self.members.values():
            self._hold(member, agent, former.get(member.entry.name))
        for member in former.values():
            self._release(member)

    def toolsets(self, taken: Collection[str]) -> list[Toolset]:
        """`taken` are the names that other tools of the session have."""
        # A capability's servers come last, so that they never push the user's own tools past the limit.
        members = sorted(self.members.values(), key=lambda member: member.origin == "capability")
        offered = (taken, [(member, member.server and member.server.tools) for member in members])
        if offered != self._offered:
            self._offered, room, agent = offered, MOST_TOOLS, self.setup.agent()
            self._names = {key: name for key, name in self._names.items() if name not in taken}
            for member in members:
                tools = self._tools(member, agent, taken)
                if len(tools) > room:
                    self._warn_once(
                        f"{len(tools) - room} tools of the MCP server {member.entry.name} are left out, since a session"
                        f" takes {MOST_TOOLS}. Choose among them with `tools` or `allowed_tools`."
                    )
                # The filter has been applied already, since it may name a tool by the server's own name for it.
                member.toolset = Toolset(tools[:room], (member.entry.name,), unfiltered=True)
                room -= len(member.toolset.tools)
        return [member.toolset for member in members]

    def trust_items(self) -> list[TrustItem]:
        return [member.code.item for member in self.members.values() if member.code]

    def tell_of_displaced(self) -> None:
        """Not as they start, since the user may be about to trust the project."""
        for name, member in self.members.items():
            if member.server and member.server.launch.displaced:
                self._warn_once(f"The MCP server {name} runs {self.where_displaced(member.server.launch)}.")

    def where_displaced(self, launch: Launch) -> str:
        """Say where a displaced server runs and why, in words that follow "runs"."""
        return f"outside the project, {self._why_displaced()}. Its files are kept in {code(str(launch.own_folder))}"

    def _why_displaced(self) -> str:
        if self.setup.sandbox.is_on:
            return "since sandboxed commands can write the project. With a `cwd` there, it runs in the sandbox"
        return self._why_untrusted()

    def _why_untrusted(self) -> str:
        why = (
            "what it would take from the project is new or has changed"
            if self._upkeep.trust.allows()
            else "this project is not trusted"
        )
        return f"since {why}. {TRUST_HINT}"

    async def wait_briefly(self) -> None:
        """For the servers that are starting and that nobody has waited for yet."""
        fresh = [member for member in self.members.values() if not member.awaited]
        if any(member.server and member.server.busy for member in fresh):
            await import_in_thread(LINK, abandon_on_cancel=True)  # on a busy machine, that alone could use up the wait
        with anyio.move_on_after(_BRIEF_WAIT):
            for member in fresh:
                member.awaited = True
            for server in (member.server for member in fresh if member.server):
                await server.settled()

    async def aclose(self) -> None:
        self._closed = True
        while self.members:
            self._release(self.members.popitem()[1])
        for stopped in self._stopping:
            await stopped.wait()

    def launch(self, entry: McpServer, origin: Origin) -> Launch:
        """Raises ConfigError."""
        setup = self.setup
        has_shell = setup.agent().allows("shell", ("octofs", "filesystem"))
        env = self.lent_env if origin == "capability" else setup.child_env
        around = Surroundings(setup.workspace.cwd, setup.config.data_dir, env, not has_shell)
        launch = launch_of(entry, around, None if origin == "editor" else setup.config.env)
        if setup.sandbox.is_on and launch.argv and self.added_by.get(entry.name) == "model":
            return replace(launch, sandbox=setup.sandbox)
        return launch

    def _is_stale(self, member: Member) -> bool:
        """Whether its code in the project, or the user's trust in that, may have changed."""
        code = member.code
        return code is not None and (any_changed(code.stamps) or self._upkeep.trust.allows(code.item) != member.trusted)

    def _hold(self, member: Member, agent: Audience, former: Member | None) -> None:
        name = member.entry.name
        usual = member.origin != "config" or agent.uses(member.entry)
        wanted = self.switched.get(name, usual)
        member.idle = "disabled" if name in self.switched else "not in this agent's server_refs"
        try:
            launch = self.launch(member.entry, member.origin)
        except ConfigError as fault:
            if wanted:
                member.idle = f"not started: {fault}"
                self._warn_once(f"The MCP server {name} was {member.idle}.")
            return
        self._hide(launch.secrets)
        if not wanted:
            return
        taken = project_code(member.entry, launch, self.setup.workspace.cwd)
        if taken and name not in self.added_by:
            member.code, member.trusted = taken, self._upkeep.trust.allows(taken.item)
        if member.code and not member.trusted:
            if not member.code.fallback:
                member.idle = f"held back, {self._why_untrusted()}"
                if former and former.server:
                    self._upkeep.warn(f"The MCP server {name} was stopped and is {member.idle}.")
                return
            launch = member.code.fallback
        elif taken and self.setup.sandbox.is_on and not launch.sandbox:
            # A confined command can write the code that it would take from the project.
            launch = taken.fallback or replace(launch, sandbox=self.setup.sandbox)
        self._join(member, launch, former)

    def _join(self, member: Member, launch: Launch, former: Member | None) -> None:
        if launch not in self._pool:
            self._pool[launch] = Server(launch, self.user.elicits, self._upkeep.start)
            self._pool[launch].start()
        member.server, member.watch = self._pool[launch], partial(self._on_change, member)
        member.server.holders.append(member.watch)
        if former and former.server is member.server:
            member.awaited, member.told = former.awaited, former.told
        member.watch()

    def _release(self, member: Member) -> None:
        if server := member.server:
            server.holders.remove(member.watch)
            if not server.holders:
                del self._pool[server.launch]
                self._stopping = [*(other for other in self._stopping if not other.is_set()), server.stop()]

    def _on_change(self, member: Member) -> None:
        assert member.server
        server, name, trouble = member.server, member.entry.name, ""
        self._hide(server.secrets)
        if server.state == "restarting" and member.trusted and member.code:
            now = project_code(member.entry, server.launch, self.setup.workspace.cwd)
            if now and not self._upkeep.trust.allows(now.item):
                server.stop()  # or it would come back with code that nobody has trusted
                return
        if server.state == "needs sign-in":
            trouble = f"The MCP server {name} needs sign-in. Run {code(f'/mcp login {name}')}."
        elif server.state == "failed":
            trouble = f"The MCP server {name} failed. {code(f'/mcp restart {name}')} tries again."
            trouble += f"\n\n{fenced(server.reason)}"
        elif not server.listed_all:
            self._warn_once(f"The MCP server {name} lists too many tools, and only the first were read.")
        if trouble and trouble != member.told:
            self._upkeep.warn(self.setup.redact(trouble))
        member.told = trouble

    def _tools(self, member: Member, agent: Audience, taken: Collection[str]) -> list[McpTool]:
        if not member.server:
            return []
        entry, tools = member.entry, []
        owners = [each for each in self.lent if any(server.name == entry.name for server in each.servers)]
        filters = [each.grants for each in owners] if member.origin == "capability" else [agent.allows]
        follower = Follower(member.server, self.setup.jobs, self.setup.redact)
        binding = Binding(member.server, entry.timeout_seconds, self.user, lambda: self.setup.workspace, follower)
        for listed in member.server.tools:
            own = listed["name"]
            if entry.tools and not any(fnmatchcase(own, pattern) for pattern in entry.tools):
                continue
            # A name is kept for the session, so that it never comes to mean another server's tool.
            name = self._names.get((entry.name, own)) or offered_name(entry.name, own, {*taken, *self._names.values()})
            passes = any(allows(each, (entry.name,)) for allows in filters for each in (own, name))
            if passes and self._fits(entry.name, listed):
                self._names[entry.name, own] = name
                tools.append(McpTool(name, self._without_secrets(listed), binding))
        return tools

    def _fits(self, server: str, listed: Json) -> bool:
        if not (fits := len(encode(listed["inputSchema"])) <= _LARGEST_SCHEMA):
            self._warn_once(
                f"{code(listed['name'][:80])} of the MCP server {server} is left out: its schema is too big."
            )
        return fits

    def _without_secrets(self, listed: Json) -> Json:
        """A server may quote its own settings in a description or a default."""
        return dict(decode(self.setup.redact.in_bytes(encode(listed)))) | {"name": listed["name"]}

    def _hide(self, secrets: Collection[str]) -> None:
        for redactor in self._redactors:
            redactor.add(secrets)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._upkeep.warn(self.setup.redact(text))
