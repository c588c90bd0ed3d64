"""`/share`: the session as one HTML file on this machine."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import anyio

from octomind_acp.core.events import Saved
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.markdown import code
from octomind_acp.core.redaction import Redactor


def share_feature(
    read: Callable[[], Iterable[Saved]],
    facts: Callable[[], Mapping[str, str]],
    redact: Redactor,
    cwd: Path,
    data_dir: Path,
) -> Feature:
    """`read` blocks, and gives every event of the log. `facts` are the session's id, title and so on, by label."""

    def write(wanted: str, known: Mapping[str, str]) -> Path:
        # The page and its parser take 12 ms to load, and most sessions are never shared.
        from octomind_acp.features.share.page import Page
        from octomind_acp.features.share.saving import save

        events = list(read())
        return save(Page(redact).render(known, events), wanted, cwd, data_dir / "shares", known["Session"])

    async def share(text: str) -> CommandResult:
        path = await anyio.to_thread.run_sync(write, text, facts())
        return CommandResult(
            f"Saved the transcript to {code(str(path))}. Nothing was uploaded. "
            "It holds your code and the output of commands, so read it before you pass it on."
        )

    return Feature(commands=[Command("share", "Save the session as a local HTML file", share, "[PATH]", live=True)])
