"""`/share`: the session as one HTML file on this machine."""

from collections.abc import Mapping
from pathlib import Path

import anyio

from octomind_acp.context import FeatureContext
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.markdown import code
from octomind_acp.storage.log import read_events


def build(ctx: FeatureContext) -> Feature:
    log, shares = ctx.journal.log, ctx.config.data_dir / "shares"

    def write(wanted: str, known: Mapping[str, str]) -> Path:
        # The page and its parser take 12 ms to load, and most sessions are never shared.
        from octomind_acp.features.share.page import Page
        from octomind_acp.features.share.saving import save

        events = list(read_events(log.path))
        return save(Page(ctx.redact).render(known, events), wanted, ctx.project.cwd, shares, known["Session"])

    async def share(text: str) -> CommandResult:
        path = await anyio.to_thread.run_sync(write, text, ctx.describe())
        return CommandResult(
            f"Saved the transcript to {code(str(path))}. Nothing was uploaded. "
            "It holds your code and the output of commands, so read it before you pass it on."
        )

    return Feature(commands=[Command("share", "Save the session as a local HTML file", share, "[PATH]", live=True)])
