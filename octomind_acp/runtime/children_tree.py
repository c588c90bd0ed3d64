"""What a session shares with its children, and with theirs."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from octomind_acp.host.stamps import stamp

if TYPE_CHECKING:
    from octomind_acp.runtime.wiring import Wiring


class Tree:
    """`root` is the session at the top, which works in `cwd`."""

    def __init__(self, root: "Wiring", cwd: Path) -> None:
        self.root = root
        self.busy: dict[str, Callable[[], None] | None] = {}  # how to cancel each working child, once it is open
        self.told: set[str] = set()  # the notices shown, which every child would otherwise repeat
        self._rules = str(cwd / ".agents" / "guardrails.toml")
        self.begin_request()

    def begin_request(self) -> None:
        """The user has sent a prompt or a command."""
        self.asked = 0
        self.writers: dict[str, str] = {}
        self._rules_were = stamp(self._rules)

    def rules_changed(self) -> bool:
        """A child reads the guardrails afresh, so a model could otherwise lift one by editing them and delegating."""
        return bool(self._rules_were) and stamp(self._rules) != self._rules_were

    def cancel(self, child_id: str) -> None:
        if cancel := self.busy.get(child_id):
            cancel()
