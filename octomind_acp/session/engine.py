"""The life of the engine in a process, which is the same behind every front end."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from octomind_acp.core.tasks import plain_task_group
from octomind_acp.services.engine import Launch, Services
from octomind_acp.session.registry import Sessions


@asynccontextmanager
async def engine(launch: Launch) -> AsyncIterator[tuple[Services, Sessions]]:
    """On leaving, however that comes about, every session is closed and no child process is left."""
    async with plain_task_group() as background:
        services = Services(launch, dict(os.environ), background)
        sessions = Sessions(services)
        try:
            yield services, sessions
        finally:
            with anyio.CancelScope(shield=True):
                await sessions.close_all()
                background.cancel_scope.cancel()
                await services.connections.aclose()
