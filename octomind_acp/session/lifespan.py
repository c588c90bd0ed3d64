"""The life of the engine in a process, which is the same behind every front end."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from octomind_acp.core.tasks import plain_task_group
from octomind_acp.services.engine import CliOptions, Engine
from octomind_acp.session.registry import SessionRegistry


@asynccontextmanager
async def run_engine(launch: CliOptions) -> AsyncIterator[tuple[Engine, SessionRegistry]]:
    """On leaving, however that comes about, every session is closed and no child process is left."""
    async with plain_task_group() as background:
        engine = Engine(launch, dict(os.environ), background)
        sessions = SessionRegistry(engine)
        try:
            yield engine, sessions
        finally:
            with anyio.CancelScope(shield=True):
                await sessions.close_all()
                background.cancel_scope.cancel()
                await engine.connections.aclose()
