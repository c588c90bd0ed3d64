"""Memory across sessions. Each part loads when first needed, so a session with no memories pays a stat or two."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.events import Compacted, Concluded, Derived, Saved, Spent
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.messages import UserMessage
from octomind_acp.core.model import Provider, Request
from octomind_acp.features.memory.hindsight import Payer, SessionHindsight
from octomind_acp.features.memory.surroundings import PENDING, Surroundings
from octomind_acp.features.memory.tools import SPECS, MemoryTool

if TYPE_CHECKING:
    from octomind_acp.features.memory.learning import Learner
    from octomind_acp.features.memory.pack import Packer
    from octomind_acp.features.memory.store.store import Stock

_PREPARE_AFTER = 0.1  # seconds, in which `session/new` is answered


class _Stocks(dict[object, "Stock"]):
    """The memories that the process has read, which sessions share."""


def build(ctx: FeatureContext) -> Feature:
    """The command always works, and the tools need no supervisor."""
    payer = ctx.resources.get(Payer, lambda: Payer(ctx.journal))
    around = Surroundings(
        config=ctx.config,
        cwd=ctx.project.cwd,
        stocks=ctx.engine.resources.get(_Stocks),
        embedder=ctx.embedder,
        consult=ctx.ask_model,
        upkeep=ctx,
        state=ctx.state("memory"),
        sink=ctx.journal,
        history=ctx.history,
        session_id=lambda: ctx.info.entry.id,
        log_path=ctx.journal.log.path,
        redact=ctx.redact,
        tag=lambda: ctx.agent().tag,
        mode=ctx.mode,
        child=bool(ctx.parent),
        hindsight=SessionHindsight(ctx.settings, ctx.gateway, payer, ctx.engine, ctx.redact),
    )
    parts = _Parts(around)
    tools = [MemoryTool(spec, around, ctx.permissions.check) for spec in SPECS if around.settings.enabled]
    hint = "[list|archive|show|search|restore|delete|clear|evolution]"
    command = Command("learning", "List, search or delete memories", parts.command, hint)
    manual = Feature(tools, [command], servers=("octobrain",))
    if not (around.config.settings.supervisor.enabled and around.settings.enabled):
        return manual
    return replace(
        manual,
        hooks=Hooks(parts.on_input, parts.before_request),
        wrap_provider=parts.wrap_provider,
        on_event=parts.on_event,
        info=parts.info,
        background_tasks=[parts.resume, parts.prepare],
        aclose=parts.aclose,
    )


class _Parts:
    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._packer: Packer | None = None
        self._learner: Learner | None = None

    def packer(self) -> "Packer | None":
        """None while nothing is stored."""
        if self._packer is None and self._around.anything_stored():
            from octomind_acp.features.memory.pack import Packer

            self._packer = Packer(self._around)
        return self._packer

    def learner(self) -> "Learner":
        if self._learner is None:
            from octomind_acp.features.memory.learning import Learner

            self._learner = Learner(self._around)
        return self._learner

    async def resume(self) -> None:
        if not self._around.child and os.path.isdir(self._around.config.data_dir / PENDING):
            await self.learner().start()

    async def prepare(self) -> None:
        """Read and index the files while the user types. What is wrong with them or the agent, a prompt will say."""
        if self._around.anything_stored():
            await anyio.sleep(_PREPARE_AFTER)
            with suppress(ConfigError):
                await (store := self._around.store()).load()
                if store.records:
                    from octomind_acp.features.memory.retrieval import index_of

                    await index_of(store, self._around.embedder)

    async def command(self, text: str) -> CommandResult:
        word, rest = (*text.split(maxsplit=1), "", "")[:2]
        if word.lower() == "evolution":
            return await self.learner().evolution_command(rest.strip())
        from octomind_acp.features.memory.commands import run_learning

        return CommandResult(await run_learning(self._around, word.lower(), rest.strip()))

    async def on_input(self, message: UserMessage) -> None:
        if packer := self.packer():
            await packer.on_input(message)

    async def before_request(self, request: Request) -> Request:
        return await self._packer.before_request(request) if self._packer else request

    def wrap_provider(self, provider: Provider) -> Provider:
        return packer.wrap_provider(provider) if (packer := self.packer()) else provider

    def on_event(self, event: Saved | Derived) -> None:
        if self._packer:
            self._packer.on_event(event)
        if not self._around.child and (self._learner or isinstance(event, Spent | Concluded | Compacted)):
            self.learner().on_event(event)

    def info(self) -> dict[str, str]:
        return (self._packer.info() if self._packer else {}) | (self._learner.info() if self._learner else {})

    async def aclose(self) -> None:
        if self._packer:
            await self._packer.close()
        if self._learner:
            await self._learner.close()
