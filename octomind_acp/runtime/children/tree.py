"""What a session shares with its children, and with theirs."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from octomind_acp.core.tool import Access
from octomind_acp.host.stamps import stamp
from octomind_acp.runtime.children.writes import Writes

if TYPE_CHECKING:
    from octomind_acp.runtime.wiring import Wiring


class Tree:
    """`root` is the session at the top, which works in `cwd`."""

    def __init__(self, root: "Wiring", cwd: Path) -> None:
        self.root = root
        self.busy: dict[str, Callable[[], None] | None] = {}  # how to cancel each working child, once it is open
        self.told: set[str] = set()  # the notices shown, which every child would otherwise repeat
        self.writes = Writes()
        self.asking = anyio.Lock(fast_acquire=True)  # held while a child asks about a capability
        self._rules = str(cwd / ".agents" / "guardrails.toml")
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

    def cancel(self, child_id: str) -> None:
        if cancel := self.busy.get(child_id):
            cancel()
