"""Asks the user whether to trust the project: once before its first turn, and again on `/trust`."""

from collections.abc import Awaitable, Callable

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import HOW_TO_TRUST
from octomind_acp.core.feature import Answer, Command
from octomind_acp.core.record import record
from octomind_acp.core.tool import Tool, ToolResult
from octomind_acp.runtime.kit import Kit
from octomind_acp.runtime.kits import Kits
from octomind_acp.runtime.trust import Trust


@record
class Vetting:
    """`call` makes a call that no model asked for, which is how the question is put."""

    trust: Trust
    kits: Kits
    call: Callable[[Tool, Json], Awaitable[ToolResult]]
    warn: Callable[[str], None]

    def trusted(self) -> bool:
        return self.trust.given(self.kits.latest().config.data_dir)

    async def settled_kit(self) -> Kit:
        """Ask about what the project ships, if that is still open. A yes may bring its `.env`, and so a new kit."""
        kit = self.kits.current()
        if self.trust.answer is None and (shipped := self._shipped(kit)) and not self.trusted():
            await self.trust.ask(shipped, kit.config.data_dir, self.call)
            if not self.trusted():
                self.warn(f"This project's own tools, scripts and .env stay off. {HOW_TO_TRUST}")
            return self.kits.current()
        return kit

    def command(self) -> Command:
        return Command("trust", "Decide whether this project's own code may run", self._ask_again, waits=True)

    async def _ask_again(self, _: str) -> Answer:
        if not self.trusted():
            kit = self.kits.latest()
            await self.trust.ask(self._shipped(kit) or ["nothing yet"], kit.config.data_dir, self.call)
            self.kits.current()
        return Answer("This project is trusted." if self.trusted() else "This project is not trusted.")

    def _shipped(self, kit: Kit) -> list[str]:
        """The shortest lists come first, so that a long one cannot push them out of sight."""
        lists = [self.trust.ships(), *(each.ships() for each in kit.features if each.ships)]
        return [line for lines in sorted(lists, key=len) for line in lines]
