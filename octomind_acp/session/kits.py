"""Keeps a session's kit in step with the config, and lets go of each kit that is over."""

from collections.abc import Callable
from pathlib import Path

import anyio

from octomind_acp.config.loading import Config
from octomind_acp.core.errors import UserError
from octomind_acp.core.events import CommandsChanged
from octomind_acp.session.kit import Kit
from octomind_acp.session.seat import Seat


class Kits:
    """The parts of a session reach their kit only through this, so closing it unties them all from the features."""

    def __init__(self, seat: Seat, config: Callable[[], Config], build: Callable[[Config], Kit]) -> None:
        self._seat, self._config, self._build = seat, config, build
        self._kit: Kit | None = None
        self._former: list[Kit] = []  # which a turn or a job may still be using

    def current(self) -> Kit:
        """Reading the config each time lets a new key or a corrected file work with no restart. Raises UserError."""
        config = self._config()
        if self._kit is None or self._kit.config != config:
            self._kit = self._install(self._build(config))
        self._kit.workspace.roots = [Path(root) for root in self._seat.listing.entry.roots]
        return self._kit

    def latest(self) -> Kit:
        """With no look at the config, if there is a kit."""
        return self._kit or self.current()

    def announce(self) -> None:
        self._seat.journal.emit(CommandsChanged(self.latest().registry().listing()))

    async def drop_former(self) -> None:
        """Only while no turn or job runs. They are closed once more, for what they did after they were replaced."""
        while self._former:
            await _drop(self._former.pop())

    async def aclose(self) -> None:
        self._build = _refuse
        if self._kit:
            await _drop(self._kit)
        await self.drop_former()
        self._kit, self._seat.journal.listeners = None, ()

    def _install(self, kit: Kit) -> Kit:
        journal, engine = self._seat.journal, self._seat.engine
        journal.log.redact = kit.redact
        journal.listeners = [feature.on_event for feature in kit.features if feature.on_event]
        engine.diagnostics.redactors.add(kit.redact)
        engine.diagnostics.configured = kit.config.settings.log_level
        if self._kit:
            self._former.append(self._kit)
            engine.later(0, self._kit.aclose)
        return kit


async def _drop(kit: Kit) -> None:
    with anyio.CancelScope(shield=True):
        await kit.aclose()
    kit.dismantle()


def _refuse(_: Config) -> Kit:
    raise UserError("The session is closed.")
