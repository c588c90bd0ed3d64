"""Saved sessions: what a load replays, and what survives a kill."""

import asyncio
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from acp import RequestError
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import Raw, Reply, call
from harness.editor import ZED
from octomind_acp.core.conversation import CANCELLATION
from octomind_acp.core.events import MessageAdded, ToolFinished, TurnEnded, TurnStarted
from octomind_acp.core.messages import AssistantMessage, Text, ToolCall, ToolMessage, UserMessage
from octomind_acp.core.tool import ToolCard, ToolResult
from octomind_acp.storage.journal import Journal
from octomind_acp.storage.store import SessionStore

SHOWN = ("toolCallId", "title", "kind", "status", "rawInput", "locations", "content")


def log_of(data, editor):
    return data / "acp-sessions" / f"{editor.session}.jsonl"


async def reopened(spawn, editor, **options):
    again = await spawn(session=False, **options)
    return again, await again.load(editor.session)


async def test_load_replays_what_was_shown_and_the_model_remembers(spawn, editor, model, project):
    (project / "a.txt").write_text("one\n")
    edit = call("text_editor", command="str_replace", path="a.txt", old_text="one", new_text="two")
    model.script(Reply("First.", "Hm.", [call("view", path="a.txt"), edit, call("nope")]), "Done.", "Yes.", "Yes.")
    live = await editor.prompt("Change it")
    await editor.close()

    again, replay = await reopened(spawn, editor)
    await again.prompt("Remember?")

    assert (replay.user_text, replay.text, replay.thought) == ("Change it", live.text, live.thought)
    by_id = {c["toolCallId"]: [c[key] for key in SHOWN] for c in live.calls}
    assert {c["toolCallId"]: [c[key] for key in SHOWN] for c in replay.calls} == by_id
    assert [c["kind"] for c in replay.calls] == ["read", "edit", "other"]
    assert model.requests[2].messages[:-2] == model.requests[1].messages


async def test_a_prompt_sent_right_behind_the_load_of_a_long_log_waits_for_it(spawn, editor, model):
    model.script("Noted.", "Yes.")
    await editor.prompt("A long paste. " * 25_000)
    await editor.close()
    again = await spawn(session=False)

    loading = asyncio.ensure_future(again.load(editor.session))
    command = again.request("_octomind/command", session_id=editor.session, command="status")
    _, ran, _ = await asyncio.gather(loading, command, again.begin("Remember?", session=editor.session))

    assert ran["success"]
    assert model.requests[1].messages[:-2] == model.requests[0].messages
    assert model.requests[1].messages[-2]["content"] == "Noted."


async def test_a_close_a_load_and_a_prompt_may_be_sent_together_during_a_turn(editor, model):
    model.script(call("shell", command="echo $((6*7))x; sleep 60"), "Back.")
    turn = editor.begin("Go")
    await editor.until_shown("42x")

    closing = editor.request("session/close", sessionId=editor.session)
    *_, after = await asyncio.gather(closing, editor.load(editor.session), editor.prompt("Again"))

    assert (await turn).stop == "cancelled" and after.text.endswith("Back.")


async def test_a_close_right_behind_a_long_replay_waits_for_it(spawn, editor, model):
    model.script(*["Yes."] * 110)
    for _ in range(110):
        await editor.prompt("More")
    await editor.close()
    again = await spawn(session=False)

    loading = asyncio.ensure_future(again.load(editor.session))
    closing = asyncio.ensure_future(again.request("session/close", sessionId=editor.session))

    assert (await loading).text == "Yes." * 110
    await closing


async def test_an_id_loads_even_if_it_was_never_used(spawn, editor):
    await editor.kill()

    assert (await reopened(spawn, editor))[1].updates == []


async def test_a_kill_in_a_command_leaves_a_failed_call_with_its_output(spawn, editor, model):
    model.script(Reply("Running.", calls=[call("shell", command="echo so $((1+1)) far; sleep 300")]), "Sorry.")
    pending = editor.begin("Go")
    await editor.until_shown("so 2 far")
    await editor.kill()
    await asyncio.gather(pending, return_exceptions=True)

    again, replay = await reopened(spawn, editor)

    [cut] = replay.calls
    assert (replay.text, cut["status"], cut["kind"]) == ("Running.", "failed", "execute")
    assert "so 2 far" in cut["text"]
    assert (await again.prompt("And?")).text == "Sorry."
    assert "stopped before this call ended" in model.requests[1].tool_results[0]


async def test_a_kill_in_a_reply_keeps_its_text_once(spawn, editor, model):
    model.script(Reply("One.", calls=[call("view", path=".")]), Reply("Half a", "Hm.", stall=True))
    pending = editor.begin("Go")
    await editor.until_shown("Half a")
    await editor.kill()
    await asyncio.gather(pending, return_exceptions=True)

    again, first = await reopened(spawn, editor)
    await again.kill()
    _, second = await reopened(spawn, editor)

    assert (first.text, first.thought) == (second.text, second.thought) == ("One.Half a", "Hm.")


async def test_retries_and_errors_are_replayed_but_hidden_from_the_model(spawn, editor, model):
    cut = Raw(Reply("Lost", stall=True).raw().body, end="cut")
    model.script(cut, "Whole.", Raw({"error": {"message": "no such model"}}, 404), "Ok.")
    await editor.prompt("One")
    await editor.failure("Two")
    await editor.close()

    again, replay = await reopened(spawn, editor)
    await again.prompt("Three")

    assert all(words in replay.text for words in ("Lost", "Retrying", "Whole.", "no such model"))
    assert b"Lost" not in model.requests[-1].body


async def test_zed_gets_its_terminal_cards_back(spawn, editor, model):
    model.script(call("shell", command="echo $((20+1))"), "Done.")
    await editor.prompt("Go")
    await editor.close()

    _, replay = await reopened(spawn, editor, hello=ZED)

    metas = [update["_meta"] for update in replay.updates if "_meta" in update]
    assert [next(iter(meta)) for meta in metas] == ["terminal_info", "terminal_output", "terminal_exit"]
    assert metas[1]["terminal_output"]["data"].startswith("21\r\n")


async def test_the_log_is_versioned_private_and_only_grows(editor, model, data):
    model.script("One.", "Two.")
    await editor.prompt("First")
    before = log_of(data, editor).read_bytes()
    await editor.prompt("Second")

    assert log_of(data, editor).read_bytes().startswith(before)
    assert json.loads(before.splitlines()[0])["version"] == 2
    assert not (data / "sessions").exists()
    if sys.platform != "win32":
        assert [path.stat().st_mode & 0o777 for path in (data / "acp-sessions", log_of(data, editor))] == [0o700, 0o600]


async def test_one_process_at_a_time_but_the_same_one_may_load_again(spawn, editor, model):
    model.script("One.")
    await editor.prompt("First")

    with pytest.raises(RequestError, match="open in another process"):
        await reopened(spawn, editor)
    assert (await editor.load(editor.session)).text == "One."


async def test_a_load_during_a_turn_cancels_it_and_the_next_prompt_waits(editor, model):
    model.script(Reply("Half", stall=True), "Next.")
    first = editor.begin("Go")
    await editor.until_shown("Half")

    loaded, second = await asyncio.gather(editor.load(editor.session), editor.prompt("Again"))

    assert ((await first).stop, loaded.text, second.stop) == ("cancelled", "Half", "end_turn")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(b'"version":2', b'"version":9', "format version 9"), (b'"turn_started"', b"7", "line 2, is damaged")],
)
async def test_a_log_that_cannot_be_read_is_named_and_left_alone(spawn, editor, model, data, old, new, cause):
    model.script("One.")
    await editor.prompt("First")
    await editor.close()
    path = log_of(data, editor)
    path.write_bytes(damaged := path.read_bytes().replace(old, new))

    with pytest.raises(RequestError, match=cause) as raised:
        await reopened(spawn, editor)

    assert str(path) in str(raised.value)
    assert path.read_bytes() == damaged


async def test_a_log_saved_by_a_windows_editor_loads(spawn, editor, model, data):
    model.script("One.")
    await editor.prompt("First")
    await editor.close()
    path = log_of(data, editor)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())

    again, replay = await reopened(spawn, editor)

    assert replay.text == (await again.load(editor.session)).text == "One."


class Nobody:
    def emit(self, event):
        pass


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.text(), st.integers(0, 3)), min_size=1, max_size=4), st.floats(0, 1))
def test_a_log_cut_anywhere_restores_to_a_conversation_that_can_go_on(turns, share):
    with tempfile.TemporaryDirectory() as folder:
        store = SessionStore(Path(folder))
        journal = Journal(log := store.create(Path(folder)), Nobody())
        header = log.path.stat().st_size
        for turn, (text, count) in enumerate(turns):
            calls = tuple(ToolCall(f"{turn}x{n}", "view", "{}") for n in range(count))
            journal.emit(TurnStarted(0))
            journal.emit(MessageAdded(f"u{turn}", UserMessage((Text(text),))))
            journal.emit(MessageAdded(f"a{turn}", AssistantMessage(text, calls=calls)))
            for made in reversed(calls):
                journal.emit(ToolFinished(made.id, ToolCard("Read", "read"), ToolResult(text)))
            journal.emit(TurnEnded(0, "end_turn"))
        log.close()
        whole = log.path.read_bytes()
        log.path.write_bytes(whole[: header + int((len(whole) - header) * share)])

        views = []
        for _ in range(2):
            restored = Journal(reopened_log := store.open(log.path.stem), Nobody())
            restored.restore()
            reopened_log.close()
            views.append(restored.history.messages)

    said = [message for message in views[0] if not isinstance(message, ToolMessage)]
    assert views[0] == views[1]
    if said[-1:] == [CANCELLATION]:  # the cut left a turn open, and its prompt is marked
        said = [replace(each, source="user") if isinstance(each, UserMessage) else each for each in said[:-1]]
    assert (
        said == [message for message in journal.history.messages if not isinstance(message, ToolMessage)][: len(said)]
    )
    asked = [made for message in said for made in getattr(message, "calls", ())]
    assert asked == [message.call for message in views[0] if isinstance(message, ToolMessage)]
