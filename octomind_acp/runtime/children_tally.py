"""Keeps count of what a child spends, changes and runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.core.ledger import Ledger
from octomind_acp.core.record import record
from octomind_acp.core.tool import Access, Action, Card, Progress, Tool, ToolResult, ToolSpec
from octomind_acp.host.workspace import Workspace

_LISTED, _LINE = 40, 200


@dataclass
class Tally:
    """For one prompt, with the work of the child's own children. `workspace` is the caller's."""

    workspace: Workspace
    ledger: Ledger = field(default_factory=Ledger)
    changed: dict[str, None] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)
    last_call: str = ""

    def details(self) -> dict[str, str]:
        ledger = self.ledger
        tokens = ledger.tokens.total() - ledger.tokens["reasoning"]
        cost = "unknown" if ledger.unpriced else f"${ledger.cost:.4f}"
        return {"Tokens": f"{tokens:,}", "Cost": cost, "Last call": self.last_call}

    def traces(self) -> str:
        files = [self.workspace.label(Path(path)) for path in self.changed]
        label = "Files changed" + " (commands may have changed more)" * bool(self.commands)
        return "\n".join([_listed(label, files), _listed("Commands run", self.commands)])


def _listed(label: str, lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    return f"{label}:" + ("".join(f"\n- {line}" for line in [*map(_line, lines[:_LISTED]), *more]) or " none")


def _line(text: str) -> str:
    return " ".join(text[:_LINE].split()) + "…" * (len(text) > _LINE)


@record
class Witness:
    """Stands around the tools of one child."""

    child: str
    workspace: Workspace
    tallies: Sequence[Tally]  # its superiors', then its own
    writers: dict[str, str]  # the child that last wrote each path

    def wrap(self, tool: Tool) -> Tool:
        return _WitnessedTool(tool, self)

    def require_seen(self, path: str) -> None:
        """The file tools guard only what their own session has seen, and a child begins having seen nothing."""
        real = Path(path)
        by_another = self.writers.get(path, self.child) != self.child
        if by_another and real.exists() and self.workspace.seen.last_digest(real) is None:
            raise ToolError(f"Another specialist changed {real}. Nothing was done: view it, then retry.")


@record
class _WitnessedTool:
    tool: Tool
    witness: Witness

    @property
    def spec(self) -> ToolSpec:
        return self.tool.spec

    def plan(self, arguments: Json) -> Action:
        action = self.tool.plan(arguments)
        self.witness.tallies[-1].last_call = _line(action.card.title)
        return _WitnessedAction(action, self.witness) if action.access.mode in ("write", "run") else action


class _WitnessedAction:
    def __init__(self, action: Action, witness: Witness) -> None:
        self._action, self._witness = action, witness
        self.card: Card = action.card
        self.access: Access = action.access

    async def preview(self) -> Card:
        if self.access.mode == "write":
            self._witness.require_seen(self.access.target)
        self.card = await self._action.preview()
        return self.card

    async def run(self, progress: Progress) -> ToolResult:
        witness, writes = self._witness, self.access.mode == "write"
        if writes:
            witness.writers[self.access.target] = witness.child
        for tally in () if writes else witness.tallies:
            tally.commands.append(self.card.command or self.card.title)
        result = await self._action.run(progress)
        card = result.card or self.card
        # What a command was found to change comes after the places that its card began with.
        places = (() if result.failed else card.locations) if writes else card.locations[len(self.card.locations) :]
        for tally in witness.tallies:
            tally.changed |= dict.fromkeys(place.path for place in places)
        return result
