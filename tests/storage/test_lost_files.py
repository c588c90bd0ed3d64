"""Work survives a kill in the middle of a write, and the deletion of an open session's file."""

import asyncio
import os
import shutil
import sys

import psutil
import pytest
from acp import RequestError

from harness import call

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be deleted there")


async def test_a_session_whose_folder_is_deleted_is_saved_again(editor, model, data, spawn):
    model.script("One.", "Two.", "Three.")
    await editor.prompt("First")
    shutil.rmtree(data / "acp-sessions")

    told = (await editor.prompt("Second")).text + (await editor.prompt("Third")).text

    again = await spawn(session=False)
    with pytest.raises(RequestError, match="open in another process"):
        await again.load(editor.session)
    await editor.kill()
    listed = (await again.request("session/list"))["sessions"]
    replay = (await again.load(editor.session)).text
    assert ("is saved again" in told, [each["title"] for each in listed]) == (True, ["First"])
    assert all(word in replay for word in ("One.", "Two.", "Three."))


async def test_a_command_or_a_load_saves_a_deleted_log_again(editor, model, data):
    model.script("One.")
    await editor.prompt("First")
    log = data / "acp-sessions" / f"{editor.session}.jsonl"

    log.unlink()
    assert ".html" in (await editor.prompt("/share")).text
    log.unlink()
    assert "One." in (await editor.load(editor.session)).text


async def test_a_log_that_another_file_has_replaced_is_reported_and_not_overwritten(editor, model, data):
    model.script("One.", "Two.", "Three.")
    await editor.prompt("First")
    (log := data / "acp-sessions" / f"{editor.session}.jsonl").unlink()
    log.write_text("from a backup")

    told = (await editor.prompt("Second")).text + (await editor.prompt("Third")).text

    assert ("is not being saved" in told, log.read_text()) == (True, "from a backup")


async def test_a_kill_does_not_tear_a_file_with_other_links(editor, model, project):
    (path := project / "big.txt").write_text(old := "first\n" + ("x" * 999 + "\n") * 30_000)
    os.link(path, twin := project / "twin.txt")
    agent = psutil.Process(editor.process.pid)

    def kill_once_it_has_grown():
        while twin.stat().st_size == len(old):  # which is the first step of the write
            agent.status()  # raises if the agent has gone
        writers = [each for each in agent.children() if "rewriting" in str(each.as_dict(["cmdline"]))]
        agent.kill()
        psutil.wait_procs(writers, timeout=5)

    model.script(call("text_editor", command="str_replace", path="big.txt", old_text="first", new_text="the first"))
    await asyncio.gather(editor.begin("Go"), asyncio.to_thread(kill_once_it_has_grown), return_exceptions=True)

    assert (twin.read_text() == "the " + old, path.samefile(twin)) == (True, True)
    assert sorted(os.listdir(project)) == ["big.txt", "twin.txt"]
