"""Keeps a session's kit current, plans its turns, and is the Upkeep that its features are lent."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from octomind_acp.config.loading import Config, load_config
from octomind_acp.core.codec import Json, encode
from octomind_acp.core.errors import UserError
from octomind_acp.core.events import CommandsChanged, MessageAdded, Notice, Spent
from octomind_acp.core.executor import Executor
from octomind_acp.core.feature import Answer, Command, Feature
from octomind_acp.core.loop import Turn
from octomind_acp.core.messages import AssistantMessage, ToolCall, new_id
from octomind_acp.core.model import Profile, Provider, Purpose, Request
from octomind_acp.core.seams import Frontend
from octomind_acp.core.team import Team
from octomind_acp.core.tool import Tool, ToolResult
from octomind_acp.features.capabilities.feature import SessionCapabilities
from octomind_acp.features.capabilities.surroundings import Lasting
from octomind_acp.features.mcp import SessionServers
from octomind_acp.host.side_files import SideFiles
from octomind_acp.runtime.agents import Agent, instructed
from octomind_acp.runtime.assembly import Assembly
from octomind_acp.runtime.background import Jobs
from octomind_acp.runtime.children.tree import Tree
from octomind_acp.runtime.choices import Choices
from octomind_acp.runtime.consulting import Consultant
from octomind_acp.runtime.instructions import system_prompt
from octomind_acp.runtime.journal import Journal, OwnedState
from octomind_acp.runtime.kit import Kit, allowed
from octomind_acp.runtime.listing import Listing
from octomind_acp.runtime.meter import Meter, show_usage
from octomind_acp.runtime.mirroring import sync_mirrors
from octomind_acp.runtime.permissions import Gate
from octomind_acp.runtime.services import Services
from octomind_acp.runtime.site import Site
from octomind_acp.runtime.trust import Trust


class Wiring:
    """One for each session."""

    def __init__(
        self, services: Services, journal: Journal, frontend: Frontend, listing: Listing, side_folder: Path, cwd: Path
    ) -> None:
        self.services, self.journal, self.listing = services, journal, listing
        self.frontend, self.side_folder = frontend, side_folder
        self.tree = Tree(self, cwd)
        self.superiors: tuple[Wiring, ...] = ()
        self.lent: tuple[Command, ...] = ()  # by the front end, before the first kit is built
        self._notices: list[Notice] = []
        self._trust = Trust(cwd, self.warn, services.launch.sandbox)
        self.choices = self._make_choices()
        self.gate = Gate(frontend, lambda: self.choices.mode, self._latest_kit, OwnedState(journal, "permissions"))
        self._kit: Kit | None = None
        self._system: tuple[Agent, str] | None = None
        self._cleanup = AsyncExitStack()
        self.mcp = SessionServers(services.mcp_servers, self, frontend)
        self._cleanup.push_async_callback(self.mcp.aclose)
        state, history = OwnedState(journal, "capabilities"), journal.history
        capabilities = SessionCapabilities(
            Lasting(self, state, self.mcp, lambda: self.choices.mode, self._call, lambda: bool(history.open_calls))
        )
        self._cleanup.callback(capabilities.close)
        self.jobs = Jobs(journal, services)
        self._assembly = Assembly(
            services,
            journal,
            frontend,
            listing,
            self.choices,
            self,
            side_folder,
            self._cleanup,
            self.mcp,
            capabilities,
            self._consent,
            self.jobs,
            Consultant(self._latest_kit, self._profile, self._metered),
            self._team,
            lambda access: self.gate.screen(access),  # a child replaces its gate
        )

    def kit(self) -> Kit:
        """Reading the config each time lets a new key or a corrected file work with no restart."""
        config, former = self.choices.config(), self._kit
        if self._kit is None or self._kit.config != config:
            self._kit, self._system = self._build(config), None
            diagnostics = self.services.diagnostics
            self.journal.log.redact = self._kit.redact
            self.journal.listeners = [feature.hears for feature in self._kit.features if feature.hears]
            diagnostics.redactors.add(self._kit.redact)
            diagnostics.configured = config.settings.log_level
            self._cleanup.push_async_callback(self._kit.aclose)
            if former:
                self.start(former.aclose)
        self._kit.workspace.roots = [Path(root) for root in self.listing.entry.roots]
        return self._kit

    def warm(self) -> None:
        """Load what the first prompt will need while the user types it. That prompt reports any fault."""
        self.start(lambda: sync_mirrors(self.services.environ, self.warn))
        with suppress(UserError):
            kit = self.kit()
            kit.gateway.warm(self._profile(kit).name)

    async def settle_trust(self, kit: Kit) -> Kit:
        """Ask about what the project ships, if that is still open. A yes may bring its `.env`, and so a new kit."""
        if self._trust.answer is None and (shipped := self._shipped(kit)) and not self.trusted():
            await self._trust.ask(shipped, kit.config.data_dir, self._call)
            if not self.trusted():
                self.warn("This project's own tools, scripts and .env stay off. /trust asks again.")
            return self.kit()
        return kit

    async def plan_turn(self, kit: Kit) -> Turn:
        journal, settings = self.journal, self.journal.history.settings
        agent = self.choices.agent(kit.config)
        profile = self.choices.profile(kit.config, agent)
        agent = instructed(agent, settings.get("system_mode", ""), settings.get("system_text", ""))
        if self._system is None or self._system[0] != agent:
            prompt = await system_prompt(agent, kit.workspace.cwd, kit.config, kit.child_env)
            self._system = agent, kit.redact(prompt.text)
            self._notices += [Notice(text, "warning") for text in prompt.warnings]
        agent, system = self._system
        roots = "".join(f"\nAlso in the workspace: {root}" for root in kit.workspace.roots)
        return Turn(
            Request(profile, system + roots, (), (), self.listing.entry.id),
            kit.relayed(self._metered(kit, "main")),
            lambda: kit.tools_for(agent),
            self._executor(kit),
            [feature.hooks for feature in kit.features],
            journal.history,
            journal,
        )

    def show_notices(self) -> None:
        while self._notices:
            self.journal.emit(notice := self._notices.pop(0))
            self.tree.told.add(notice.text)

    def begin_request(self) -> None:
        if not self.superiors:
            self.tree.begin_request()

    def begin_changes(self) -> None:
        """Changes are coming that no prompt of the user's began, and `/undo` should take them as a turn."""
        for feature in self._latest_kit().features:
            if feature.performing:
                feature.performing()

    def note_spent(self, spent: Spent) -> None:
        self.journal.emit(spent)
        show_usage(self.journal)

    async def aclose(self) -> None:
        await self.jobs.stop_holding("turn", "exit", "nothing")
        await self._cleanup.aclose()
        self.journal.log.close()

    def start(self, work: Callable[[], Awaitable[None]]) -> None:
        self.services.later(0, work)

    def changed(self) -> None:
        self.journal.emit(CommandsChanged(self._latest_kit().registry().listing()))

    def warn(self, text: str) -> None:
        self._notify(Notice(text, "warning"))

    def tell(self, text: str) -> None:
        self._notify(Notice(text))

    def trusted(self) -> bool:
        return self._trust.given(self._latest_kit().config.data_dir)

    def offered_before(self, server: str) -> Collection[str]:
        toolsets = list(self._latest_kit().toolsets(before=server))
        names = {tool.spec.name for toolset in toolsets for tool in toolset.tools}
        return names | {"help", *(command.name for toolset in toolsets for command in toolset.commands)}

    def servers(self) -> Collection[str]:
        kit = self._latest_kit()
        agent = self.choices.agent(kit.config)
        return {name for toolset in kit.toolsets() if allowed(toolset, agent) for name in toolset.servers}

    async def perform(self, tool: Tool, arguments: Json) -> ToolResult:
        self.begin_changes()
        return await self._call(self._latest_kit().wrapped(tool), arguments)

    async def _call(self, tool: Tool, arguments: Json) -> ToolResult:
        call = ToolCall(new_id(), tool.spec.name, encode(arguments).decode())
        self.journal.emit(MessageAdded(new_id(), AssistantMessage(calls=(call,)), void=True))
        [result] = await self._executor(self._latest_kit()).run([call], {call.name: tool})
        return result

    def _notify(self, notice: Notice) -> None:
        """Some editors hide text that comes outside a turn."""
        if notice not in self._notices:
            self._notices.append(notice)
        if self.journal.history.in_turn:
            self.show_notices()

    def _make_choices(self) -> Choices:
        return Choices(self.journal, lambda: self._trust.overlay(load_config(self.services.environ)))

    def _build(self, config: Config) -> Kit:
        return self.tree.writes.watching(self._assembly.build(self._assembly.site(config)), self.listing.entry.id)

    def _team(self, site: Site) -> Team:
        from octomind_acp.runtime.children.team import Children  # most sessions never delegate

        return Children(self, site)

    def _latest_kit(self) -> Kit:
        return self._kit or self.kit()

    def _profile(self, kit: Kit) -> Profile:
        return self.choices.profile(kit.config, self.choices.agent(kit.config))

    def _metered(self, kit: Kit, purpose: Purpose) -> Provider:
        return Meter(kit.gateway, purpose, kit.config.settings, self.tree.root.journal, self.note_spent, self.services)

    def _executor(self, kit: Kit) -> Executor:
        keep = SideFiles(self.side_folder).save
        return Executor(self.gate, self.journal, kit.redact, kit.result_limit, self.services.diagnostics.bug, keep)

    def _shipped(self, kit: Kit) -> list[str]:
        """The shortest lists come first, so that a long one cannot push them out of sight."""
        lists = [self._trust.ships(), *(each.ships() for each in kit.features if each.ships)]
        return [line for lines in sorted(lists, key=len) for line in lines]

    def _consent(self) -> list[Feature]:
        async def ask_again(_: str) -> Answer:
            if not self.trusted():
                kit = self._latest_kit()
                await self._trust.ask(self._shipped(kit) or ["nothing yet"], kit.config.data_dir, self._call)
                self.kit()
            return Answer("This project is trusted." if self.trusted() else "This project is not trusted.")

        command = Command("trust", "Decide whether this project's own code may run", ask_again, waits=True)
        return [self.gate.feature(), Feature(commands=[command, *self.lent])]
