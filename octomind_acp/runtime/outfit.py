"""What a front end may know of a session's kit."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from octomind_acp.config.loading import Config
from octomind_acp.core.errors import UserError
from octomind_acp.core.redaction import Redactor
from octomind_acp.host.workspace import Workspace
from octomind_acp.runtime.commands import Registry
from octomind_acp.runtime.mirroring import sync_mirrors
from octomind_acp.runtime.placeholders import Placeholders, expand
from octomind_acp.runtime.planning import Planner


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

    def registry(self) -> Registry: ...


class Outfit:
    """It follows the config. With a broken one, `announce` and `warm` do nothing, and a prompt will say why."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._kits = planner, planner.kits

    def current(self) -> KitView:
        """Raises UserError."""
        return self._kits.current()

    def announce(self) -> None:
        """Have the list of commands sent as an event."""
        with suppress(UserError):
            self._kits.current()
            self._kits.announce()

    def warm(self) -> None:
        """Load what the first prompt will need while the user types it."""
        services = self._planner.seat.services
        services.later(0, sync_mirrors, services.configs, self._planner.notices.warn)
        with suppress(UserError):
            kit = self._kits.current()
            kit.gateway.warm(self._planner.profile(kit).name)

    async def welcome(self) -> str:
        """The agent's greeting, if it has one. Raises UserError."""
        kit = self._kits.current()
        agent = self._planner.choices.agent(kit.config)
        if not (text := agent.welcome.strip()):
            return ""
        values = await Placeholders(agent.tag, kit.workspace.cwd, kit.child_env, str).values_for(text)
        return kit.redact(expand(text, values))
