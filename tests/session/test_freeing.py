"""Nothing keeps a closed session in memory once the garbage collector has run."""

import asyncio
import json
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness import Reply, call
from harness.delegation import ROLES, lead, run, write
from harness.mcp_servers import WORKSHOP, ready, stdio
from harness.paths import REPOSITORY

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="the census needs SIGUSR1")]

_LOOKS = 50  # work that a session began may take two seconds to notice that it is closed


@pytest.fixture
async def editor(spawn, data, supervised, tmp_path):
    (site := tmp_path / "site").mkdir()
    shutil.copy(REPOSITORY / "tests" / "harness" / "census.py", site / "sitecustomize.py")
    (path := data / "config" / "config.toml").write_text(path.read_text() + ROLES)
    return await spawn(env={"PYTHONPATH": str(site), "CENSUS": str(tmp_path / "census")})


async def only(editor, sessions):
    """Wait until the agent has the parts of so many sessions and of no more, and with none, no message."""
    path = Path(editor.env["CENSUS"])
    for _ in range(_LOOKS):
        path.unlink(missing_ok=True)
        editor.process.send_signal(signal.SIGUSR1)
        while not path.exists():
            await editor.request("session/list")  # or an idle agent might not run the handler
        counts = json.loads(path.read_text())
        if all(count == sessions for kind, count in counts.items() if not (sessions and kind.endswith("Message"))):
            return
        await asyncio.sleep(0.1)
    pytest.fail(f"With {sessions} open, the agent holds {counts}")


async def close(editor):
    await editor.request("session/close", sessionId=editor.session)
    await only(editor, 0)


async def test_a_session_that_has_worked_is_freed_once_closed(editor, model):
    model.script(write("a.txt", "a\n"), call("view", path="a.txt"), call("shell", command="echo hi"), "Done.")
    await editor.prompt("Go")
    await editor.prompt("/info")
    await only(editor, 1)

    await close(editor)
    await editor.load(editor.session)
    await close(editor)


async def test_a_session_whose_turns_failed_or_were_cancelled_is_freed(editor, model):
    model.script(call("view", path="absent"), call("nothing"), Reply("Working", stall=True))
    turn = editor.begin("Go")
    await editor.until_shown("Working")
    await editor.cancel()
    await turn
    await editor.failure("Nothing is scripted for this")

    await close(editor)


async def test_a_specialist_is_freed_once_it_has_reported(editor, model):
    lead(model, run("Write it"))
    model.lane("Write it", write("a.txt", "a\n"), call("shell", command="echo hi"), "Written.")
    await editor.prompt("Go")

    await only(editor, 1)
    await close(editor)


async def test_a_context_is_freed_once_the_config_has_changed(editor, model, data):
    path = data / "config" / "config.toml"
    for seconds in (11, 12, 13):
        model.script(call("shell", command="echo hi"), "Done.")
        await editor.prompt("Go")
        path.write_text(f"{path.read_text().partition('[shell]')[0]}[shell]\ntimeout_seconds = {seconds}\n")
    model.script("Done.")
    await editor.prompt("Go")

    await only(editor, 1)
    await close(editor)


async def test_skills_project_tools_and_servers_keep_no_session(editor, model, project):
    (skill := project / ".agents" / "skills" / "tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidies\n---\nTidy up.\n")
    (tools := project / ".agents" / "tools").mkdir()
    (tools / "greet").write_text("#!/bin/sh\n# @description Greets\necho hello\n")
    (tools / "greet").chmod(0o755)
    (project / ".agents" / "guardrails.toml").write_text("")
    await close(editor)
    await editor.new_session(mcpServers=[stdio("workshop", WORKSHOP)])
    await ready(editor, "workshop")
    model.script(call("greet"), "Done.")
    await editor.prompt("Go")

    await close(editor)


async def test_a_shared_server_keeps_neither_a_closed_session_nor_an_old_config(editor, model, data):
    await close(editor)
    servers, sessions = [stdio("workshop", WORKSHOP)], []
    for _ in range(2):
        await editor.new_session(mcpServers=servers)
        await ready(editor, "workshop")
        sessions.append(editor.session)
    await editor.request("session/close", sessionId=sessions[0])
    path = data / "config" / "config.toml"
    for seconds in (11, 12):
        path.write_text(f"{path.read_text().partition('[shell]')[0]}[shell]\ntimeout_seconds = {seconds}\n")
        model.script("Done.")
        await editor.prompt("Go")

    await only(editor, 1)
