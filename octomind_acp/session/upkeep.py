"""The Upkeep that a session lends to its features."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import UserError
from octomind_acp.core.interfaces import without_advice
from octomind_acp.core.tool import Tool, ToolResult
from octomind_acp.core.trust import TrustItem
from octomind_acp.session.kit import allowed
from octomind_acp.session.planning import Planner
from octomind_acp.session.vetting import Vetting


class SessionUpkeep:
    """What sessions share, such as a server or a watcher, may keep this. Once closed, it keeps nothing of its own."""

    def __init__(self, planner: Planner, vetting: Vetting, child: bool) -> None:
        self._engine, self._child = planner.seat.engine, child
        self._planner: Planner | None = planner
        self._vetting: Vetting | None = vetting
        self.starts = True  # while False, `start` drops its work

    def close(self) -> None:
        self._planner = self._vetting = None

    def start(self, work: Callable[[], Awaitable[None]]) -> None:
        if self.starts:
            self._engine.later(0, work)

    def changed(self) -> None:
        if self._planner and not self._child:  # nobody can type a command to a child
            self._planner.kits.announce()

    def warn(self, text: str) -> None:
        if self._planner:
            self._planner.notices.warn(text)

    def tell(self, text: str) -> None:
        if self._planner:
            self._planner.notices.tell(text)

    def trusted(self, item: TrustItem | None = None) -> bool:
        return bool(self._vetting and self._vetting.trust.allows(item))

    def offered_before(self, server: str) -> Collection[str]:
        toolsets = list(self._open.kits.latest().toolsets(before=server))
        names = {tool.spec.name for toolset in toolsets for tool in toolset.tools}
        return names | {"help", *(command.name for toolset in toolsets for command in toolset.commands)}

    def servers(self) -> Collection[str]:
        kit = self._open.kits.latest()
        agent = self._open.choices.agent(kit.config)
        return {name for toolset in kit.toolsets() if allowed(toolset, agent) for name in toolset.servers}

    async def perform(self, tool: Tool, arguments: Json) -> ToolResult:
        (kit := self._open.kits.latest()).begin_changes()
        result = await self._open.call(kit.wrapped(tool), arguments)
        return replace(result, text=without_advice(result.text)) if result.failed and not result.exit_code else result

    @property
    def _open(self) -> Planner:
        if not self._planner:
            raise UserError("The session is closed.")
        return self._planner
