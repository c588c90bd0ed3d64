"""Listing, naming, resuming, closing and deleting sessions, and what may be said when one is opened."""

import asyncio
import json

import pytest
from acp import RequestError

from harness import Reply, call


async def listed(editor, **params):
    return (await editor.request("session/list", **params))["sessions"]


async def used(editor, model, text, cwd=None):
    model.script("Ok.")
    await editor.new_session(cwd)
    await editor.prompt(text)
    return editor.session


async def code_of(request):
    with pytest.raises(RequestError) as raised:
        await request
    return raised.value.code


async def test_titles_come_from_the_first_prompt_with_no_model_call(editor, model):
    model.script("One.", "Two.")

    first = await editor.prompt("  Fix the\nparser " + "and so on " * 20)
    second = await editor.prompt("Thanks")

    [title] = [update["title"] for update in first.of("session_info_update")]
    assert title.startswith("Fix the parser and so on") and title.endswith("…") and len(title) <= 60
    assert (second.of("session_info_update"), len(model.requests)) == ([], 2)
    assert [session["title"] for session in await listed(editor)] == [title]


async def test_lists_are_by_folder_with_the_latest_first(spawn, editor, model, project, tmp_path):
    (other := tmp_path / "other").mkdir()
    one, elsewhere, two = [await used(editor, model, *a) for a in (["One"], ["Other", other], ["Two"])]
    await editor.close()
    again = await spawn(session=False)

    assert [session["sessionId"] for session in await listed(again)] == [two, elsewhere, one]
    assert [(s["title"], s["cwd"]) for s in await listed(again, cwd=f"{project}/")] == [
        ("Two", str(project)),
        ("One", str(project)),
    ]
    assert await listed(again, cwd=str(tmp_path / "nowhere")) == []


async def test_pages_hold_every_session_once(editor):
    opened = {editor.session} | {await editor.new_session() for _ in range(120)}

    first = await editor.request("session/list")
    second = await editor.request("session/list", cursor=first["nextCursor"])

    assert sorted(session["sessionId"] for session in first["sessions"] + second["sessions"]) == sorted(opened)
    assert "nextCursor" not in second
    assert await code_of(editor.request("session/list", cursor="nonsense")) == -32602


async def test_a_title_can_be_set_whether_or_not_the_session_is_open(spawn, editor, model):
    model.script("Ok.")
    assert await editor.request("session/set_title", sessionId=editor.session, title=" My\nwork ") == {
        "title": "My work"
    }
    await editor.prompt("Something else")
    assert await code_of(editor.request("session/set_title", sessionId=editor.session, title=" ")) == -32602
    assert await code_of(editor.request("session/set_title", sessionId="nope", title="A")) == -32002
    assert (await listed(editor))[0]["title"] == "My work"
    await editor.close()

    again = await spawn(session=False)
    await again.request("session/set_title", sessionId=editor.session, title="Renamed")

    assert (await again.load(editor.session)).of("session_info_update")[0]["title"] == "Renamed"


async def test_resume_replays_nothing_but_the_model_remembers(spawn, editor, model, project):
    session = await used(editor, model, "Remember 42")
    await editor.request("session/close", sessionId=session)
    again = await spawn(session=False)
    model.script("42.")

    resumed = await again.exchange("session/resume", sessionId=session, cwd=str(project))
    await again.prompt("Well?", session=session)

    assert resumed.updates == []
    assert [option["id"] for option in resumed.result["configOptions"]] == ["mode", "model", "effort", "agent"]
    assert b"Remember 42" in model.requests[1].body


async def test_close_cancels_the_turn_and_a_load_may_follow_at_once(editor, model):
    model.script(Reply("Half", stall=True))
    pending = editor.begin("Go")
    await editor.until_shown("Half")

    closing = editor.request("session/close", sessionId=editor.session)
    prompting = code_of(editor.prompt("More"))
    _, code, replay = await asyncio.gather(closing, prompting, editor.load(editor.session))

    assert ((await pending).stop, code, replay.text) == ("cancelled", -32002, "Half")


async def test_delete_leaves_nothing_and_may_be_repeated(spawn, editor, model, data):
    session = editor.session
    model.script(call("text_editor", command="create", path="a.txt", content="a"), "Ok.")
    await editor.prompt("Go")
    with pytest.raises(RequestError, match="open in another process"):
        await (await spawn(session=False)).request("session/delete", sessionId=session)

    for _ in range(2):
        assert await editor.request("session/delete", sessionId=session) == {}

    assert (await listed(editor), list(data.rglob(f"*{session}*"))) == ([], [])
    assert await code_of(editor.load(session)) == -32002


async def test_additional_directories_are_part_of_the_workspace_until_left_out(editor, model, tmp_path):
    (library := tmp_path.resolve() / "library").mkdir()
    (library / "a.txt").write_text("shared")
    model.script(*[call("view", path=str(library / "a.txt")), "Ok."] * 2)
    await editor.new_session(additionalDirectories=[str(library)])

    inside = await editor.prompt("Read")
    assert (await listed(editor))[0]["additionalDirectories"] == [str(library)]
    await editor.load(editor.session)
    outside = await editor.prompt("Read")

    assert (len(inside.permissions), len(outside.permissions)) == (0, 1)
    assert str(library) in model.requests[0].system
    assert await code_of(editor.new_session(additionalDirectories=["relative"])) == -32602


@pytest.mark.parametrize("mode", ["append", "override"])
async def test_the_editors_system_prompt_is_used_and_kept(spawn, editor, model, mode):
    await editor.new_session(systemPrompt={"mode": mode, "content": [{"type": "text", "text": "Say {{DATE}}."}]})
    await editor.close()
    again = await spawn(session=False)
    await again.load(editor.session)
    model.script("Ok.")

    await again.prompt("Go")

    assert "Say {{DATE}}." in model.requests[0].system
    assert ("You are Octomind" in model.requests[0].system) == (mode == "append")


@pytest.mark.parametrize(
    "system",
    [
        {"mode": "_other", "content": [{"type": "text", "text": "a"}]},
        {"mode": "append", "content": []},
        {"mode": "append", "content": [{"type": "image", "data": "", "mimeType": "image/png"}]},
    ],
)
async def test_a_system_prompt_that_cannot_be_applied_opens_no_session(editor, system):
    assert await code_of(editor.new_session(systemPrompt=system)) == -32602
    assert len(await listed(editor)) == 1


@pytest.mark.parametrize("flags", [["--name", "my.task"], ["--resume", "my.task"], ["--resume-recent"]])
async def test_the_command_line_continues_a_session_the_first_time_only(spawn, model, flags):
    first = await spawn("-n", "my.task")
    model.script("Ok.", "Yes.")
    await first.prompt("Remember 42")
    await first.close()

    again = await spawn(*flags)
    await again.prompt("Well?")

    assert first.session == again.session == "my.task"
    assert b"Remember 42" in model.requests[1].body
    assert await again.new_session() != "my.task"


async def test_another_session_opens_while_the_command_line_resumes_a_long_one(spawn, model):
    first = await spawn("-n", "long")
    model.script("Ok.")
    await first.prompt("word " * 60_000)
    await first.close()
    again = await spawn("--resume", "long", session=False)

    resumed, other = await asyncio.gather(again.new_session(), again.new_session())
    replays = [await again.load("long") for _ in range(2)]

    assert resumed == "long" != other
    assert [replay.text for replay in replays] == ["Ok.", "Ok."]


@pytest.mark.parametrize(("flags", "code"), [(["--resume", "nope"], -32002), (["--name", "../up"], -32602)])
async def test_a_bad_session_on_the_command_line_is_an_error(spawn, flags, code):
    editor = await spawn(*flags, session=False)

    assert [await code_of(editor.new_session()) for _ in range(2)] == [code, code]


async def test_cancel_request_ends_a_prompt_and_withdraws_its_question(editor, model):
    editor.answer = lambda _: asyncio.Future()
    model.script(call("shell", command="true"), "Again.")
    pending = editor.begin("Go")
    await editor.until(lambda: editor.heard("session/request_permission"))
    ids = {frame["method"]: frame["id"] for _, frame in editor.frames if "method" in frame and "id" in frame}

    await editor.notify("$/cancel_request", requestId="unknown")
    await editor.notify("$/cancel_request", requestId=ids["session/prompt"])

    assert await code_of(pending) == -32800
    assert editor.heard("$/cancel_request") == [{"requestId": ids["session/request_permission"]}]
    assert (await editor.prompt("Go on")).text == "Again."


async def test_nothing_is_said_of_a_session_before_its_id(editor):
    await editor.until(lambda: editor.updates)

    mentions = [frame for sender, frame in editor.frames if sender == "agent" and editor.session in json.dumps(frame)]
    assert "result" in mentions[0]


async def test_a_session_follows_its_folder_only_when_that_has_moved(editor, model, project, tmp_path):
    session = await used(editor, model, "One")
    await editor.request("session/close", sessionId=session)
    assert await code_of(editor.load(session, tmp_path)) == -32602

    await editor.load(session, moved := project.rename(tmp_path / "moved"))

    assert [each["sessionId"] for each in await listed(editor, cwd=str(moved))] == [session]


async def test_keys_stay_out_of_titles_and_answers(spawn, model, data):
    key = "sk-test-0123456789abcdef"
    editor = await spawn(env={"OPENAI_API_KEY": key})
    model.script("Ok.")
    await editor.prompt({"type": "resource_link", "uri": f"https://example.com/?k={key}", "name": "a"})
    answers = [(await editor.prompt(f"/{name} {key}")).text for name in ("model", "rename", "prompt")]
    await editor.close()
    again = await spawn(env={"OPENAI_API_KEY": key}, session=False)
    await again.request("session/set_title", sessionId=editor.session, title=key)

    saved = b"".join(path.read_bytes() for path in data.rglob("*") if path.is_file())
    assert key not in f"{answers} {editor.updates} {saved} {model.requests[0].body}"
