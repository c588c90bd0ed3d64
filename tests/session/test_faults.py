"""Accidents around the agent: disks, folders, odd files, odd text, and peers that stop. It says why, and lives."""

import asyncio
import os
import shutil
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from acp import RequestError

from harness import Reply, call
from harness.file_calls import Files
from harness.model import Call
from harness.processes import run_octomind

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="uses prlimit and FIFOs")]

DEEP = "[" * 100_000 + "]" * 100_000


async def still_works(editor, model):
    model.script("Still here.")
    assert "Still here." in (await editor.prompt("Again")).text


@contextmanager
def disk_full_at(editor, size):
    """No file of the agent's can grow past `size`."""
    agent = psutil.Process(editor.process.pid)
    usual = agent.rlimit(psutil.RLIMIT_FSIZE)
    agent.rlimit(psutil.RLIMIT_FSIZE, (size, usual[1]))
    yield
    agent.rlimit(psutil.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("linked", [False, True])
async def test_an_edit_that_the_disk_has_no_room_for_changes_nothing(editor, model, project, linked):
    (path := project / "big.txt").write_text(old := "first\n" + "line\n" * 400_000)
    if linked:
        os.link(path, project / "link.txt")
    names = set(os.listdir(project))

    with disk_full_at(editor, len(old) + 10):
        edit = await Files(editor, model).replace("big.txt", "first", "a much longer first line")

    assert edit.failed and "File too large" in edit.text and "big.txt" in edit.text
    assert (path.read_text() == old, set(os.listdir(project))) == (True, names)


async def test_a_full_disk_ends_the_turn_and_loses_nothing_once_there_is_room(editor, model, data, spawn):
    await still_works(editor, model)
    (log,) = data.glob("acp-sessions/*.jsonl")

    with disk_full_at(editor, log.stat().st_size + 100):
        assert "Cannot save the session" in str(await editor.failure("Words that did not fit. " * 20))
    with disk_full_at(editor, 0), pytest.raises(RequestError, match="Cannot save the session"):
        await editor.new_session()
    await still_works(editor, model)
    await editor.kill()

    assert list(data.glob("acp-sessions/*.jsonl")) == [log]
    assert "did not fit" in (await (await spawn(session=False)).load(editor.session)).user_text


async def test_an_edit_does_not_bring_back_a_workspace_that_is_gone(editor, model, project):
    shutil.rmtree(project)

    edit = await Files(editor, model).create("src/new.py", "pass\n")

    assert edit.failed and "no longer exists" in edit.text and not project.exists()


@pytest.mark.installed_command
async def test_the_folder_that_the_process_started_in_may_be_gone(spawn, model, env, tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()

    shell = await Files(await spawn(), model).call("shell", command="echo fine")
    piped = run_octomind("run", input="Hi", env=env, capture_output=True, text=True, timeout=60)

    assert shell.text.startswith("fine")
    assert piped.returncode == 1 and piped.stderr.startswith("octomind: The current folder no longer exists")


async def test_pipes_and_devices_are_never_read(editor, model, project):
    os.mkfifo(project / "pipe.py")
    (project / "zero.py").symlink_to("/dev/zero")
    files = Files(editor, model)

    for name in ("pipe.py", "zero.py"):
        assert "not a regular file" in (await files.view(name)).text
        model.script("Seen.")
        link = {"type": "resource_link", "uri": (project / name).as_uri(), "name": name}
        assert (await editor.prompt("Look", link)).stop == "end_turn"
    assert "not a regular file" in (await files.create("pipe.py", "x")).text
    assert "No matches" in (await files.call("semantic_search", query="anything")).text


async def test_odd_arguments_fail_their_call_and_the_session_still_loads(editor, model):
    odd = [f'{{"path":{DEEP}}}', f'{{"x":"\\ud800","path":{DEEP}}}', '{"path":1e999}', '{"path":"\\ud800"}']
    model.script([Call("view", each) for each in odd], "Half \ud83d", compression=["Summary."])

    turn = await editor.prompt("Half \ud800")

    assert [each["status"] for each in turn.calls] == ["failed"] * 4 and turn.text.endswith("Half \ufffd")
    assert turn.calls[2]["rawInput"] == {"path": "Infinity"}
    await editor.request("session/close", sessionId=editor.session)
    assert len((await editor.load(editor.session)).calls) == 4
    await still_works(editor, model)


@pytest.mark.parametrize("beat", [b": wait", b'data: {"type":"ping"}', b'data: {"choices":[{"delta":{}}]}'])
async def test_keep_alives_do_not_hold_a_turn_for_ever(spawn, data, beat):
    async def trickle(_, writer):
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(ConnectionError):
            while True:
                writer.write(beat + b"\n\n")
                await writer.drain()
                await asyncio.sleep(0.02)
        writer.close()

    (data / "config" / "more.toml").write_text("model.request_timeout_seconds = 0.25")
    async with await asyncio.start_server(trickle, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/chat/completions"
        editor = await spawn(env={"LOCAL_API_URL": url})

        assert "only keep-alives for 1.5 s" in str(await editor.failure("Go"))


async def test_a_reply_that_never_ends_is_cut_off(editor, model):
    model.script(Reply(["word " * 20_000] * 90, stall=True), compression=["Summary."])

    assert "more than 8,000,000 characters" in str(await editor.failure("Go"))
    await still_works(editor, model)


async def test_tool_arguments_that_never_end_are_cut_off(editor, model):
    model.script(Reply(calls=[Call("view", "x" * 2**23)] * 33, stall=True))

    assert "more than 256 MiB" in str(await editor.failure("Go"))
    await still_works(editor, model)


async def test_tool_arguments_count_towards_the_length_of_a_reply(editor, model):
    model.script(Reply(calls=[Call("view", {"path": "x" * 4_000_000}) for _ in range(2)]))

    assert "more than 8,000,000 characters" in str(await editor.failure("Go"))
    await still_works(editor, model)


async def test_a_flood_of_calls_is_refused(editor, model):
    model.script(Reply(calls=[Call("view", {"path": "."}) for _ in range(1001)]))

    assert "more than 1,000 tool calls" in str(await editor.failure("Go"))
    await still_works(editor, model)


async def test_constraints_at_both_ends_of_a_giant_paste_outlive_its_fold(editor, model):
    model.script("Read.", call("view", path="."), "Done.", compression=["Summary."])

    await editor.prompt("Never touch the schema.\n" + "[1] {a=b}\n" * 300_000 + "Never push to main.")
    await editor.prompt("Go on")

    sent = model.requests[-1].body
    assert len(sent) < 100_000 and b"Never touch the schema." in sent and b"Never push to main." in sent
