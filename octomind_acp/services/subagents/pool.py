"""What a session shares with its children, and with theirs."""

from collections.abc import Callable
from pathlib import Path

import anyio

from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.core.tool import Access
from octomind_acp.host.signatures import stamp
from octomind_acp.services.subagents.write_tracker import WriteTracker

_PASSES = 10  # of the event loop, in which a start takes its costly steps and other sessions answer


class SubagentPool:
    """The session at the top works in `cwd`."""

    def __init__(self, cwd: Path) -> None:
        self.busy: dict[str, Callable[[], None] | None] = {}  # how to cancel each working child, once it has begun
        self._starting = anyio.Lock(fast_acquire=True)
        self._freed: anyio.Event | None = None
        self.told: set[str] = set()  # the notices shown, which every child would otherwise repeat
        self.writes = WriteTracker()
        self.asking = anyio.Lock(fast_acquire=True)  # held while a child asks about a capability
        self._rules = str(cwd / GUARDRAILS)
        self.begin_request()

    def begin_request(self) -> None:
        """The user has sent a prompt or a command."""
        self.asked = 0
        self.extra = 0  # tasks allowed beyond the usual cap
        self.writes.forget()
        self.approved: list[Access] = []  # the capabilities that any child may start
        self._rules_were = stamp(self._rules)

    def rules_changed(self) -> bool:
        """A child reads the guardrails afresh, so a model could otherwise lift one by editing them and delegating."""
        return bool(self._rules_were) and stamp(self._rules) != self._rules_were

    async def turn_to_start(self) -> None:
        """Many children that start in one pass of the event loop would stall every other session."""
        async with self._starting:
            for _ in range(_PASSES):
                await anyio.lowlevel.checkpoint()

    def leave(self, child_id: str) -> None:
        del self.busy[child_id]
        if self._freed:
            self._freed.set()
            self._freed = None

    async def until_fewer_than(self, count: int) -> None:
        while len(self.busy) >= count:
            self._freed = self._freed or anyio.Event()
            await self._freed.wait()

    def cancel(self, child_id: str) -> None:
        if cancel := self.busy.get(child_id):
            cancel()
