"""Puts together what a turn works with, and makes the calls and the requests that are part of none."""

from octomind_acp.agents.agent import Agent, instructed
from octomind_acp.agents.system_prompt import system_prompt
from octomind_acp.core.codec import Json, encode
from octomind_acp.core.events import MessageAdded
from octomind_acp.core.executor import Executor
from octomind_acp.core.loop import Turn
from octomind_acp.core.messages import AssistantMessage, ToolCall, new_id
from octomind_acp.core.model import Profile, Provider, Purpose, Request
from octomind_acp.core.record import record
from octomind_acp.core.tool import Tool, ToolResult
from octomind_acp.host.installation import require_same_version
from octomind_acp.host.side_files import SideFiles
from octomind_acp.permissions.checker import PermissionChecker
from octomind_acp.services.notices import Notices
from octomind_acp.services.options import SessionOptions
from octomind_acp.services.usage import MeteredProvider, UsageTracker
from octomind_acp.session.kit import Kit
from octomind_acp.session.kits import Kits
from octomind_acp.session.seat import Seat


@record
class Planner:
    """One for each session."""

    seat: Seat
    choices: SessionOptions
    kits: Kits
    gate: PermissionChecker
    notices: Notices
    purse: UsageTracker

    async def turn(self, kit: Kit) -> Turn:
        require_same_version()
        journal, settings = self.seat.journal, self.seat.journal.history.settings
        agent = self.choices.agent(kit.config)
        profile = self.choices.profile(kit.config, agent)
        agent = instructed(agent, settings.get("system_mode", ""), settings.get("system_text", ""))
        agent, system = kit.system if kit.system and kit.system[0] == agent else await self._system(kit, agent)
        roots = "".join(f"\nAlso in the workspace: {root}" for root in kit.workspace.roots)
        return Turn(
            Request(profile, system + roots, (), (), self.seat.listing.entry.id),
            kit.relayed(self.metered(kit, "main")),
            lambda: kit.tools_for(agent),
            self._executor(kit),
            [feature.hooks for feature in kit.features],
            journal.history,
            journal,
        )

    async def call(self, tool: Tool, arguments: Json) -> ToolResult:
        """One that no model asked for."""
        call = ToolCall(new_id(), tool.spec.name, encode(arguments).decode())
        self.seat.journal.emit(MessageAdded(new_id(), AssistantMessage(calls=(call,)), void=True))
        [result] = await self._executor(self.kits.latest()).run([call], {call.name: tool})
        return result

    def profile(self, kit: Kit) -> Profile:
        return self.choices.profile(kit.config, self.choices.agent(kit.config))

    def metered(self, kit: Kit, purpose: Purpose) -> Provider:
        return MeteredProvider(
            kit.gateway, purpose, kit.config.settings, self.purse.payer, self.purse.note, self.seat.engine
        )

    async def _system(self, kit: Kit, agent: Agent) -> tuple[Agent, str]:
        prompt = await system_prompt(agent, kit.workspace.cwd, kit.config, kit.child_env)
        kit.system = agent, kit.redact(prompt.text)
        for text in prompt.warnings:
            self.notices.warn(text)
        return kit.system

    def _executor(self, kit: Kit) -> Executor:
        seat, keep = self.seat, SideFiles(self.seat.side_folder).save
        return Executor(self.gate, seat.journal, kit.redact, kit.result_limit, seat.engine.diagnostics.bug, keep)
