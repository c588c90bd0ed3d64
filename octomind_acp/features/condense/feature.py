"""Condense: after a round of calls, narrows each oversized result to the lines that the task needs."""

from collections.abc import Sequence
from typing import NamedTuple

from octomind_acp.config.settings import Condense
from octomind_acp.context import FeatureContext
from octomind_acp.core.events import Sink
from octomind_acp.core.feature import Feature
from octomind_acp.core.history import History
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.interfaces import State
from octomind_acp.core.messages import ToolMessage
from octomind_acp.core.model import SideQuery
from octomind_acp.core.sizing import tokens_in
from octomind_acp.host.side_files import SideFiles

LOWEST, HIGHEST = 0.5, 2.0  # times the configured threshold


class Tally(NamedTuple):
    """What condensing has come to in a session. Saved by name."""

    tried: int = 0
    condensed: int = 0
    saved: int = 0  # tokens
    factor: float = 1.0
    version: int = 1


class Condenser(NamedTuple):
    """What condensing works with."""

    settings: Condense
    consult: SideQuery
    side_files: SideFiles
    sink: Sink
    history: History
    state: State

    @property
    def tally(self) -> Tally:
        return Tally(**self.state.get("tally") or {})

    @property
    def threshold(self) -> int:
        return round(self.settings.tokens_threshold * (self.tally.factor if self.settings.adaptive else 1))

    async def after_tools(self, results: Sequence[ToolMessage]) -> None:
        least = self.settings.tokens_threshold * (LOWEST if self.settings.adaptive else 1)
        if large := [result for result in results if tokens_in(result.text) > least]:
            from octomind_acp.features.condense.narrowing import narrow_all  # most rounds have none

            await narrow_all(self, large)

    def info(self) -> dict[str, str]:
        if not (tally := self.tally).tried:
            return {}
        counts = f"{tally.condensed} of {tally.tried} large results, about {tally.saved:,} tokens saved"
        return {"Condensed": f"{counts}; threshold {self.threshold:,}"}


def build(ctx: FeatureContext) -> Feature:
    supervised, state = ctx.settings.supervisor.enabled, ctx.state("condense")
    condenser = Condenser(
        ctx.settings.supervisor.condense, ctx.ask_model, ctx.side_files, ctx.journal, ctx.history, state
    )
    on = supervised and condenser.settings.enabled and condenser.settings.tokens_threshold
    return Feature(hooks=Hooks(after_tools=condenser.after_tools if on else None), info=condenser.info)
