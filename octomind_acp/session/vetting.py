"""Asks the user whether to trust the project: before a turn when something in it is new or changed, and on `/trust`."""

from collections.abc import Awaitable, Callable, Sequence

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import HOW_TO_TRUST, UserError
from octomind_acp.core.feature import Command, CommandResult
from octomind_acp.core.interfaces import DECLINED
from octomind_acp.core.record import record
from octomind_acp.core.tool import Tool, ToolResult
from octomind_acp.core.trust import TrustItem
from octomind_acp.permissions.checker import PermissionChecker
from octomind_acp.permissions.trust import ProjectTrust
from octomind_acp.session.kit import Kit
from octomind_acp.session.kits import Kits

_MOST_QUESTIONS = 4  # before one turn, so that a file that never stops changing cannot hold it up for ever


@record
class Vetting:
    """Puts the trust question. `call` makes a call that no model asked for, which is how it reaches the user."""

    trust: ProjectTrust
    kits: Kits
    gate: PermissionChecker
    call: Callable[[Tool, Json], Awaitable[ToolResult]]
    warn: Callable[[str], None]

    async def settled_kit(self) -> Kit:
        """The kit once nothing is left to ask. A yes may bring more to light, such as the scripts behind a link."""
        for _ in range(_MOST_QUESTIONS):
            if not self.trust.must_ask(items := self._items(kit := self.kits.current())):
                return kit
            if not await self._ask(items, kit):
                own = "This project's own tools, scripts and .env stay off."
                changed = "What is new or changed in this project stays off."
                self.warn(f"{changed if self.trust.allows() else own} {HOW_TO_TRUST}")
        return self.kits.current()

    def command(self) -> Command:
        return Command("trust", "Decide whether this project's own code may run", self._ask_again, exclusive=True)

    async def _ask_again(self, _: str) -> CommandResult:
        items = self._items(kit := self.kits.current())
        if (self.trust.allows() and all(map(self.trust.allows, items))) or await self._ask(items, kit):
            await self.settled_kit()
            return CommandResult("This project is trusted.")
        if self.trust.allows():
            return CommandResult("What is new or changed in this project is not trusted.")
        return CommandResult("This project is not trusted.")

    async def _ask(self, items: Sequence[TrustItem], kit: Kit) -> bool:
        """The answer is about the items as they were shown, whatever has become of the files meanwhile."""
        from octomind_acp.permissions.trust_question import TrustQuestion, describe  # most sessions ask nothing

        question = TrustQuestion(self.trust, lines := describe(self.trust, items, kit.redact))
        if (result := await self.call(question, {"ships": lines})).failed:
            self.trust.decline(items, by_user=result.text.startswith(DECLINED))
            return False
        self.trust.allow_once(items, kit.redact)
        if self.gate.latest_saved is question.access:
            try:
                self.trust.allow_always(items, kit.redact)
            except UserError as fault:
                self.warn(f"Trusted for this session only. {fault}")
        return True

    def _items(self, kit: Kit) -> list[TrustItem]:
        return self.trust.items(each.trust_items() for each in kit.features if each.trust_items)
