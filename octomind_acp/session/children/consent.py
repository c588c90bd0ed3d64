"""Asks about a capability once for all the specialists of a tree."""

from octomind_acp.core.errors import ToolError
from octomind_acp.core.messages import ToolCall
from octomind_acp.core.tool import Access, ToolCard
from octomind_acp.permissions.checker import PermissionChecker
from octomind_acp.session.wiring import Wiring


class ChildGate(PermissionChecker):
    """A refusal is kept by the session at the top, so it lasts as one made there does, and `/capability` lifts it."""

    def __init__(self, child: Wiring, readonly: bool) -> None:
        super().__init__(child.seat.frontend, child.choices, child.kits.latest)
        self.serve_under(child.root.gate, readonly)
        self._tree, self._refusals = child.tree, child.root.refusals

    async def obtain(self, call: ToolCall, card: ToolCard, access: Access) -> None:
        if not (access.mode == "trust" and access.subject):
            await super().obtain(call, card, access)
            return
        tree, refusals = self._tree, self._refusals
        async with tree.asking:
            if result := refusals.of(access.subject):
                raise ToolError(result)
            if access not in tree.approved:
                try:
                    await super().obtain(call, card, access)
                except ToolError as error:
                    refusals.note(access.subject, str(error))
                    raise
                tree.approved.append(access)
