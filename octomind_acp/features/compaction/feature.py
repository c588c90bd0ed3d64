"""Decides when the conversation is folded: beside the turn, before a request that would not fit, or on demand."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import ContextOverflowError
from octomind_acp.core.events import Concluded, Derived, Saved, TurnEnded
from octomind_acp.core.feature import Command, CommandResult, Feature, Toolset
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.interfaces import HistoryCompactor
from octomind_acp.core.messages import UserMessage
from octomind_acp.core.model import Provider, Reply, Request, StreamSink
from octomind_acp.features.compaction.gauge import Gauge

if TYPE_CHECKING:
    from octomind_acp.features.compaction.folder import Folder


def build(ctx: FeatureContext) -> Feature:
    return Compaction(ctx).feature()


class Compaction(HistoryCompactor):
    """Until a fold is due, a step costs one comparison of sizes."""

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx, self._conversation = ctx, ctx.history.conversation
        self._gauge = Gauge(ctx.settings, ctx.history)
        self._made: Folder | None = None

    def feature(self) -> Feature:
        return Feature(
            commands=[
                Command("compact", "Replace the conversation with a summary", self._compact, "[focus]", exclusive=True),
                Command("done", "Mark the task as finished, and summarise it", self._done, exclusive=True),
            ],
            hooks=Hooks(before_request=self._before_request),
            wrap_provider=partial(_Relay, self),
            on_event=self._hear,
            dynamic_tools=lambda: self._recall if self._conversation.fold else (),
            info=self._info,
            provides=self,
            aclose=self._aclose,
        )

    async def replace_all(self, summary: str, afresh: bool) -> None:
        """Fold everything into this text. `afresh` lets go of the user's words too."""
        await self._folder.replace_all(summary, afresh)

    async def ask(self, provider: Provider, request: Request, sink: StreamSink) -> Reply:
        """After an overflow, fold what is old and try again; then fold all and try once more."""
        for everything in (False, True, None):
            try:
                reply = await provider.stream(request, sink)
                break
            except ContextOverflowError as overflow:
                self._gauge.served = overflow.window
                own = set(map(id, self._conversation.messages))
                added = [each for each in request.messages if id(each) not in own and isinstance(each, UserMessage)]
                if everything is None or not await self._folder.recover(everything):
                    raise
                sink.retrying("The request was too long for the model. Trying again with a summary.")
                request = self._with_recall(replace(request, messages=[*self._conversation.messages, *added]))
        self._gauge.served = reply.window
        self._gauge.learn(reply.usage)
        return reply

    @property
    def _folder(self) -> "Folder":
        if not self._made:
            from octomind_acp.features.compaction.folder import Folder  # most sessions never fold

            self._made = Folder(self._ctx, self._gauge)
        return self._made

    @cached_property
    def _recall(self) -> Sequence[Toolset]:
        from octomind_acp.features.compaction.recall import Recall  # as for the folder

        return [Toolset([Recall(self._ctx.journal.log.messages, self._conversation)])]

    def _with_recall(self, request: Request) -> Request:
        """The step's tools were chosen before the first fold landed."""
        if not self._conversation.fold:
            return request
        spec = self._recall[0].tools[0].spec
        if any(each.name == spec.name for each in request.tools) or not self._ctx.agent().allows(spec.name, ("core",)):
            return request
        return replace(request, tools=[*request.tools, spec])

    async def _before_request(self, request: Request) -> Request:
        """The request holds the conversation's own list, which a fold changes in place."""
        gauge = self._gauge
        gauge.see(request)
        if self._made:
            self._made.land()
        if gauge.size > gauge.limit:
            await self._folder.make_room()
        elif gauge.size > gauge.threshold and self._ctx.settings.compression.threshold != 0:
            self._folder.start()
        return self._with_recall(request)

    def _hear(self, event: Saved | Derived) -> None:
        if isinstance(event, TurnEnded) and event.error:
            self._gauge.served = 0  # the user may now restart the server with a wider window
        if self._made and isinstance(event, TurnEnded):
            self._made.land_soon()

    async def _compact(self, focus: str) -> CommandResult:
        return CommandResult(await self._folder.on_demand(focus))

    async def _done(self, _: str) -> CommandResult:
        self._ctx.journal.emit(Concluded(self._conversation.latest))
        return await self._compact("The user says that this task is finished. Keep its outcome, and few details.")

    def _info(self) -> dict[str, str]:
        failures = f"; {self._made.failures} failed" if self._made and self._made.failures else ""
        if not (fold := self._conversation.fold):
            return {"Folds": f"none{failures}"}
        from octomind_acp.semantic.constraints import PROSE  # as for the folder

        kept = sum(rule.rank < PROSE for rule in fold.rules)
        words = f"{kept} of your constraints kept" + f", {fold.dropped} left out" * bool(fold.dropped)
        return {"Folds": f"{self._conversation.folds}, up to message {fold.last:,}; {words}{failures}"}

    async def _aclose(self) -> None:
        if self._made:
            await self._made.stop()


class _Relay(NamedTuple):
    compaction: Compaction
    provider: Provider

    async def stream(self, request: Request, sink: StreamSink) -> Reply:
        return await self.compaction.ask(self.provider, request, sink)
