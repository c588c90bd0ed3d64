"""An edit of the config, even a half-made one, leaves alone what the session knows and what it is doing."""

import asyncio
import sys
import threading

import pytest

from harness import Reply, call
from harness.jobs import WAITS, configure, job, start
from harness.jobs import release as release

pytestmark = pytest.mark.anyio

TOKEN = "tok_0123456789abcdef"
SOUND, BROKEN = "[shell]\ntimeout_seconds = 11\n", "[[["


async def test_a_token_that_was_typed_stays_secret(editor, model, data, project):
    await editor.prompt(f"/mcp add shop {model.base}/mcp?token={TOKEN} '")
    (project / "notes").write_text(TOKEN)
    configure(data, SOUND)
    model.script(call("view", path="notes"), "Seen.")

    await editor.prompt("Read the notes")
    renamed = await editor.request("session/set_title", sessionId=editor.session, title=TOKEN)

    assert "[redacted key]" in model.requests[-1].tool_results[0] and TOKEN.encode() not in model.requests[-1].body
    assert renamed == {"title": "[redacted key]"}


async def test_a_command_beside_a_turn_works_with_a_broken_config(editor, model, data):
    model.script(Reply("Working", stall=True))
    turn = editor.begin("Go")
    await editor.until_shown("Working")
    configure(data, BROKEN)

    assert "0 active" in (await editor.prompt("/status")).text

    await editor.cancel()
    assert (await turn).stop == "cancelled"
    assert "config.toml" in str(await editor.failure("Again"))


async def test_a_command_beside_a_turn_does_not_take_its_features_away(editor, model, data):
    asked, edited = threading.Event(), threading.Event()

    def schedule(_):
        asked.set()
        edited.wait(30)
        return call("schedule", command="add", message="PING", when="now")

    model.script(schedule, "Done.", "Heard.")
    turn = editor.begin("Go")
    await asyncio.to_thread(asked.wait, 30)
    configure(data, SOUND)
    await editor.prompt("/status")
    edited.set()
    await turn

    assert "is due" in model.requests[1].last_text


@pytest.mark.skipif(sys.platform == "win32", reason="uses a FIFO")
async def test_a_job_is_waited_for_at_eof_with_a_broken_config(editor, model, data, project, release):
    await start(editor, model, job(f"{WAITS}; sleep 0.3; touch done"))
    configure(data, BROKEN)

    editor.process.stdin.close()
    await editor.process.stdin.wait_closed()
    await release()

    assert await editor.close() == 0
    assert (project / "done").exists()
