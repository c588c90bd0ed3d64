"""Keeps apart the sessions of clients that share a process."""

from collections.abc import Collection

from octomind_acp.core.errors import UserError
from octomind_acp.services.engine import Engine
from octomind_acp.session.registry import SessionRegistry


class Tenant(SessionRegistry):
    """One client's sessions. `everyone` has those of all clients, as they come and go."""

    def __init__(self, engine: Engine, everyone: Collection["Tenant"]) -> None:
        super().__init__(engine)
        self._everyone = everyone
        self._gone = False

    async def hang_up(self) -> None:
        self._gone = True
        await super().hang_up()

    def rename(self, session_id: str, title: str) -> str:
        self._require_free(session_id)
        return super().rename(session_id, title)

    async def close(self, session_id: str) -> None:
        if self._gone and session_id not in self._open:  # another client has come for it
            await super().closed(session_id)
        else:
            await super().close(session_id)

    async def closed(self, session_id: str) -> None:
        """A client that comes back need not wait for the background work that it left."""
        self._require_free(session_id)
        for tenant in [each for each in self._everyone if each._gone and each is not self]:
            await tenant.close(session_id)
        await super().closed(session_id)

    def _require_free(self, session_id: str) -> None:
        if any(session_id in each._open and not each._gone for each in self._everyone if each is not self):
            raise UserError(f"Session {session_id} is open in another client. Close it there first.")
