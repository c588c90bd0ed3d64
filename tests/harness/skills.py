"""Runs a turn that lasts until the embedding model has loaded."""

import threading

from harness.meaning import until_matcher


async def turn_that_outlasts_loading(editor, model, text, step):
    """The model's first call waits until the matcher is ready. A few more follow, since any one answer may be late."""
    ready = threading.Event()
    model.script(lambda _: ready.wait(50) and step(), *(step() for _ in range(8)), "Ok.")
    turn = editor.begin(text)
    try:
        await until_matcher(editor)
    finally:
        ready.set()
    return await turn
