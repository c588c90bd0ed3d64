"""Writes a session's transcript to a new file that only its owner can read."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path

import anyio.to_thread

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import UserError
from octomind_acp.core.feature import CommandResult
from octomind_acp.core.markdown import code
from octomind_acp.features.share.page import Page
from octomind_acp.storage.log import read_events


async def export(ctx: FeatureContext, wanted: str) -> CommandResult:
    """Save the session's transcript. `wanted` is a file or a folder as the user typed it, or "" for the default."""
    details, log = ctx.describe(), ctx.journal.log

    def write() -> Path:
        page = Page(ctx.redact).render(details, list(read_events(log.path)))
        return _save(page, wanted, ctx.project.cwd, ctx.config.data_dir / "shares", details["Session"])

    path = await anyio.to_thread.run_sync(write)
    return CommandResult(
        f"Saved the transcript to {code(str(path))}. Nothing was uploaded. "
        "It holds your code and the output of commands, so read it before you pass it on."
    )


def _save(page: str, wanted: str, cwd: Path, default_folder: Path, name: str) -> Path:
    """Write the page, and return its path. In a folder, it gets the first free name that starts with `name`."""
    wanted = wanted.strip().strip("\"'")
    path = cwd / os.path.expanduser(wanted) if wanted else default_folder
    try:
        if not wanted:
            default_folder.mkdir(mode=0o700, exist_ok=True)
        if path.is_dir() or wanted.endswith(("/", os.sep)):
            for number in count(1):
                with suppress(FileExistsError):
                    return _create(path / (f"{name}.html" if number == 1 else f"{name}-{number}.html"), page)
        return _create(path, page)
    except FileExistsError:
        raise UserError(f"{code(str(path))} exists, and is left as it is. Give another name.") from None
    except OSError as error:
        raise UserError(f"Cannot save the transcript to {code(str(path))}: {error.strerror}.") from None
    except ValueError:
        raise UserError(f"{code(ascii(wanted))} is not a path.") from None


def _create(path: Path, page: str) -> Path:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(page.encode(errors="replace"))
    except OSError:
        path.unlink()  # half a transcript would pass for a whole one
        raise
    return path
