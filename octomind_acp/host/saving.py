"""Waits for an editor to save a file, though it may never answer and the turn may be cancelled meanwhile."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from octomind_acp.core.errors import ToolError
from octomind_acp.core.interfaces import EditorFiles
from octomind_acp.core.tasks import until_one_ends

PATIENCE = 120  # seconds; the editor may be asking its user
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

    await until_one_ends(lambda: editor.write(str(path), text), watch_disk)
