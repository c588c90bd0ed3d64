"""The life of the engine in a process, which is the same behind every front end."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from octomind_acp.core.tasks import plain_task_group
from octomind_acp.services.engine import CliOptions, Engine
from octomind_acp.session.registry import SessionRegistry


@asynccontextmanager
async def run_engine(cli: CliOptions) -> AsyncIterator[tuple[Engine, SessionRegistry]]:
    """Run the engine for the length of the block. However that ends, no session or child process is left."""
    async with plain_task_group() as background:
        engine = Engine(cli, dict(os.environ), background)
        sessions = SessionRegistry(engine)
        try:
            yield engine, sessions
        finally:
            with anyio.CancelScope(shield=True):
                await sessions.close_all()
                background.cancel_scope.cancel()
                await engine.connections.aclose()
