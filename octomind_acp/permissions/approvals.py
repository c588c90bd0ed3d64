"""What a session and its subagents share about the questions that they put to the user."""

from collections.abc import Awaitable, Callable

import anyio

from octomind_acp.core.interfaces import Approval, State
from octomind_acp.core.tool import Access
from octomind_acp.permissions.refusals import Refusals


class Approvals:
    """The open question and the recent answers. `on_question` is called just before each question is put."""

    def __init__(self, capability_state: State, on_question: Callable[[], None]) -> None:
        self.lock = anyio.Lock(fast_acquire=True)  # one question at a time, since CodeCompanion keeps only the latest
        self.asking = False
        self.latest_saved: Access | None = None  # what the user last allowed always
        self.reported_faults: set[str] = set()  # of the stored grants
        self.refused_capabilities = Refusals(capability_state)
        self.approved_capabilities: list[Access] = []  # any subagent may start these until the user next writes
        self.capability_lock = anyio.Lock(fast_acquire=True)  # is held while a subagent asks about a capability
        self._on_question = on_question

    async def ask(self, question: Callable[[], Awaitable[Approval]]) -> Approval:
        """Put a question to the user. The caller holds `lock`."""
        self.asking = True
        try:
            self._on_question()
            await anyio.lowlevel.checkpoint_if_cancelled()
            return await question()
        finally:
            self.asking = False
