"""Waits for an editor to save a file, though it may never answer and the turn may be cancelled meanwhile."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from octomind_acp.core.errors import ToolError
from octomind_acp.core.seams import EditorFiles
from octomind_acp.core.tasks import plain_task_group

PATIENCE = 120  # seconds; the editor may be asking its user
_GRACE = 2  # seconds that a cancel waits
_LOOK_EVERY = 1


async def save(editor: EditorFiles, path: Path, text: str, is_on_disk: Callable[[], Awaitable[bool]]) -> None:
    """Return once the editor answers or the disk has the text: avante saves a modified buffer and never replies."""

    async def watch_disk() -> None:
        for _ in range(PATIENCE // _LOOK_EVERY):
            await anyio.sleep(_LOOK_EVERY)
            if await is_on_disk():
                return
        raise ToolError(
            f"The editor neither saved {path} nor answered within {PATIENCE} s. It may be waiting for the user and "
            "may still apply the edit: ask the user to look, and view the file before you retry."
        )

    await _until_one_ends(lambda: editor.write(str(path), text), watch_disk)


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

    await _until_one_ends(shielded, watch_for_cancel)
    await anyio.lowlevel.checkpoint_if_cancelled()


async def _until_one_ends(*works: Callable[[], Awaitable[None]]) -> None:
    async def run(work: Callable[[], Awaitable[None]]) -> None:
        await work()
        tasks.cancel_scope.cancel()

    async with plain_task_group() as tasks:
        for work in works:
            tasks.start_soon(run, work)
