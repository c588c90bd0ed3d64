"""Time limits on child processes do not run down while the agent is suspended."""

import asyncio
import os
import signal
import sys

import pytest

from harness import call

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="uses FIFOs and signals")]


@pytest.mark.parametrize(
    ("rest", "ending"),
    [("true", "[Exit code 0]"), ("seq 100000", "[Exit code 0]"), ("sleep 100", "[Timed out after 2 s")],
    ids=["ends meanwhile", "waits on a full pipe", "hangs"],
)
async def test_a_suspend_is_not_counted(editor, model, project, rest, ending):
    os.mkfifo(project / "go")
    model.script(call("shell", command=f"echo $((6 * 7))nd; cat go; {rest}", timeout=2), "Done.")
    turn = editor.begin("Go")
    await editor.until_shown("42nd")

    editor.process.send_signal(signal.SIGSTOP)
    try:
        await asyncio.to_thread((project / "go").write_text, "")
        await asyncio.sleep(2.1)  # the suspend has to outlast the limit
    finally:
        editor.process.send_signal(signal.SIGCONT)
    await turn

    assert ending in model.requests[-1].tool_results[0]
