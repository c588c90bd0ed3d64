"""Which calls need the user's consent, and getting it."""

from collections.abc import Callable

import anyio

from octomind_acp.core.errors import ToolError
from octomind_acp.core.feature import Feature
from octomind_acp.core.messages import ToolCall
from octomind_acp.core.seams import Frontend, State
from octomind_acp.core.tool import Access, Card
from octomind_acp.runtime.kit import Kit
from octomind_acp.runtime.modes import Mode

DECLINED = "The user did not approve this call, so nothing was done. Do not try for the same effect another way."


class Gate:
    """The Consent of one session."""

    def __init__(self, frontend: Frontend, mode: Callable[[], Mode], kit: Callable[[], Kit], state: State) -> None:
        self._frontend, self._mode = frontend, mode
        self._one_at_a_time = anyio.Lock(fast_acquire=True)  # CodeCompanion keeps only the latest question

    def feature(self) -> Feature:
        return Feature()

    def is_free(self, access: Access) -> bool:
        return access.mode == "none" or (access.mode == "read" and access.zone == "workspace")

    async def obtain(self, call: ToolCall, card: Card, access: Access) -> None:
        async with self._one_at_a_time:
            if not await self._frontend.approve(call, card, access):
                raise ToolError(DECLINED)
