"""What a front end may know of a session's kit."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

import anyio

from octomind_acp.agents.placeholders import Placeholders, expand
from octomind_acp.agents.tap_sync import sync_mirrors
from octomind_acp.config.loading import Config
from octomind_acp.core.errors import UserError
from octomind_acp.core.redaction import Redactor
from octomind_acp.host.workspace import Workspace
from octomind_acp.services.commands import CommandRegistry
from octomind_acp.session.kit import Kit
from octomind_acp.session.planning import Planner


class KitView(Protocol):
    """A kit without its features, its tools and its way to the models."""

    @property
    def config(self) -> Config: ...

    @property
    def redact(self) -> Redactor: ...

    @property
    def child_env(self) -> Mapping[str, str]: ...

    @property
    def workspace(self) -> Workspace: ...

    def registry(self) -> CommandRegistry: ...


class Outfit:
    """It follows the config. With a broken one, `announce` and `warm` do nothing, and a prompt will say why."""

    def __init__(self, planner: Planner, between_turns: anyio.Lock) -> None:
        self._planner, self._kits, self._between_turns = planner, planner.kits, between_turns

    def current(self) -> KitView:
        """Raises UserError."""
        return self._current()

    @property
    def drain_seconds(self) -> float:
        """From the config that the jobs began under, so that a broken one does not end them. Raises UserError."""
        return self._kits.latest().config.settings.shell.drain_seconds

    def announce(self) -> None:
        """Have the list of commands sent as an event."""
        with suppress(UserError):
            self._current()
            self._kits.announce()

    def warm(self) -> None:
        """Load what the first prompt will need while the user types it."""
        engine = self._planner.seat.engine
        engine.later(0, sync_mirrors, engine.configs, self._planner.notices.warn)
        with suppress(UserError):
            kit = self._current()
            kit.gateway.warm(self._planner.profile(kit).name)

    async def welcome(self) -> str:
        """The agent's greeting, if it has one. Raises UserError."""
        kit = self._current()
        agent = self._planner.choices.agent(kit.config)
        if not (text := agent.welcome.strip()):
            return ""
        values = await Placeholders(agent.tag, kit.workspace.cwd, kit.child_env, str).values_for(text)
        return kit.redact(expand(text, values))

    def _current(self) -> Kit:
        """A running turn keeps its kit, whatever has happened to the config."""
        return self._kits.latest() if self._between_turns.locked() else self._kits.current()
