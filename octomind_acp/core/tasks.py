"""Runs tasks side by side for a caller that expects their own errors, and no exception group."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

_GRACE = 2  # seconds that a cancel waits


@asynccontextmanager
async def plain_task_group() -> AsyncIterator[TaskGroup]:
    """Open a task group whose first error is raised as it is, not in a group."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def with_grace(work: Callable[[], Awaitable[None]]) -> None:
    """Run work that must not be left half done. A cancel reaches it a short time late."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    shield = anyio.CancelScope(shield=True)

    async def shielded() -> None:
        with shield:
            await work()

    async def watch_for_cancel() -> None:
        try:
            await anyio.sleep_forever()
        finally:
            shield.deadline = anyio.current_time() + _GRACE

    await until_one_ends(shielded, watch_for_cancel)
    await anyio.lowlevel.checkpoint_if_cancelled()


async def until_one_ends(*works: Callable[[], Awaitable[None]]) -> None:
    """Run these side by side, and cancel the rest when one of them ends."""

    async def run(work: Callable[[], Awaitable[None]]) -> None:
        await work()
        tasks.cancel_scope.cancel()

    async with plain_task_group() as tasks:
        for work in works:
            tasks.start_soon(run, work)
