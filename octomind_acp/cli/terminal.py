"""`octomind` at a terminal: shows the prompt first, and loads the engine behind it."""

from argparse import Namespace

import anyio

from octomind_acp.host.threads import import_in_thread
from octomind_acp.tui.prompt import Prompt


def run(options: Namespace) -> int:
    anyio.run(_talk, options)
    return 0


async def _talk(options: Namespace) -> None:
    async with (prompt := Prompt()).shown():
        # The engine and rich take longer to load than all that came before, and the user can type meanwhile.
        await import_in_thread("octomind_acp.tui.conversation")
        from octomind_acp.cli.startup import prepare_process
        from octomind_acp.tui.conversation import converse

        await converse(prompt, prepare_process(options), options.mode)
