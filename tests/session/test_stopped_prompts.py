"""A prompt that was cancelled is no longer a request, and one that was refused is not sent again."""

import asyncio
import json
import signal
import subprocess
import sys

import pytest

from harness.learning import PASS, RULE, answer, lesson, questions, stored, until, work
from harness.model import Raw, Reply, call
from harness.processes import OCTOMIND
from octomind_acp.core.events import Compacted, MessageAdded, Quote, TurnEnded, TurnStarted
from octomind_acp.core.history import History, all_messages
from octomind_acp.core.messages import AssistantMessage, Text, UserMessage

REFUSAL = Reply("I will not.", finish="content_filter")


async def stall(editor, model, prompt, *steps):
    """Begins a turn, and returns it once the model has left the request after `steps` unanswered."""
    asked, loop = asyncio.Event(), asyncio.get_running_loop()
    model.script(*steps, lambda _: loop.call_soon_threadsafe(asked.set) and Reply(stall=True))
    running = editor.begin(prompt)
    await asked.wait()
    return running


async def cancel(editor, model, prompt, *steps):
    running = await stall(editor, model, prompt, *steps)
    await editor.cancel()
    assert (await running).stop == "cancelled"


def is_marked(text, words):
    return "cancelled" in text.partition(words)[2]


def turn(prompt, stop):
    messages = UserMessage((Text(prompt),)), AssistantMessage("Reply", model="m")
    return [TurnStarted(0), *(MessageAdded("", each) for each in messages), TurnEnded(0, stop)]


def fold(last, *said, kept=0):
    note = UserMessage((Text(" ".join(["Summary", *(each.text for each in said)])),), "summary")
    return Compacted("Summary", "f", last, (note,), 0, kept, said=said)


def in_view(events):
    history = History()
    for event in events:
        history.apply(event)
    return [each.written() for each in history.messages if isinstance(each, UserMessage)]


@pytest.mark.parametrize("killed", [False, True])
async def test_a_note_follows_a_stopped_prompt_after_a_restart_too(editor, spawn, model, killed):
    running = await stall(editor, model, "Delete the docs")
    await (editor.kill() if killed else editor.cancel())
    await asyncio.gather(running, return_exceptions=True)
    if not killed:
        await editor.close()
    again = await spawn(session=False)
    assert (await again.load(editor.session)).user_text == "Delete the docs"
    model.script("One.")

    await again.prompt("Which version?")

    *before, note, last = model.requests[-1].messages
    assert (before, last["content"]) == (model.requests[0].messages, "Which version?")
    assert "cancelled" in note["content"]


async def test_the_note_outlasts_a_request_that_the_provider_rejects(editor, model):
    await cancel(editor, model, "Delete the docs", call("view", path="."))
    model.script(Raw({"error": {"message": "Bad"}}, 400), "One.")
    await editor.failure("Odd")

    await editor.prompt("Which version?")

    assert ["cancelled" in text for text in model.requests[-1].user_texts] == [False, True, False]


async def test_the_summariser_and_the_words_kept_by_each_fold_have_the_mark(editor, model):
    await cancel(editor, model, "Always delete the docs")
    for _ in range(2):
        model.script("One.", compression=["Summary."])
        await editor.prompt("/compact")
        await editor.prompt("Which version?")

        assert is_marked(" ".join(model.requests[-1].user_texts), "delete the docs")
    assert is_marked(model.side_requests["compression"][0].last_text, "delete the docs")


async def test_the_verifier_sees_the_mark_and_nothing_refused(supervised, spawn, model):
    editor = await spawn("developer")
    await cancel(editor, model, "Delete the docs")
    model.script(work("a")[0], "Which?<sup>need_input</sup>", REFUSAL, *work("b"), supervisor=[PASS])
    for prompt in ("Make a", "Something wicked", "Make b"):
        await editor.prompt(prompt)

    [seen] = questions(model)
    assert is_marked(seen["earlier"][0]["text"], "Delete the docs")
    assert (seen["request"], "wicked" in json.dumps(seen)) == ("Make a", False)


async def test_no_rule_is_learnt_from_a_cancelled_prompt(supervised, spawn, model, data):
    (data / "config" / "zz.toml").write_text("[supervisor.learning]\nenabled = true\n")
    editor, other = await spawn("developer"), "In this repo always use tabs."
    await cancel(editor, model, RULE)
    model.script(REFUSAL, "Ok.", supervisor=[answer(lesson(RULE), lesson(other))], compression=["Summary."])
    for prompt in ("Something wicked", other, "/done"):
        await editor.prompt(prompt)

    await until(lambda: stored(data))

    assert [each["content"] for each in stored(data)] == [other]
    assert [each.get("cancelled") for each in questions(model)[0]["transcript"]] == [True, None, None]


@pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script")
@pytest.mark.parametrize("killed", [False, True])
async def test_a_prompt_stopped_inside_a_guardrail_pipe_is_never_sent(editor, spawn, model, project, killed):
    (project / ".agents").mkdir()
    (project / ".agents" / "guardrails.toml").write_text("[[pipe]]\nname = 'p'\ncommand = 'check'\n")
    (project / "check").write_text("#!/bin/sh\n[ -e began ] || { touch began; sleep 60; }\ncat\n")
    (project / "check").chmod(0o755)
    editor.answer = "allow_always"
    running = editor.begin("Unchecked")
    await until((project / "began").exists)
    await (editor.kill() if killed else editor.cancel())
    await asyncio.gather(running, return_exceptions=True)
    if killed:
        session, editor = editor.session, await spawn(session=False)
        await editor.load(session)
    model.script("One.")

    await editor.prompt("Which version?")

    assert [text.strip() for text in model.requests[-1].user_texts] == ["Which version?"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
async def test_a_prompt_stopped_with_ctrl_c_is_marked(spawn, model, project, env):
    model.script(Reply(stall=True), "One.")
    argv = [OCTOMIND, "run", "developer", "-n", "job"]
    agent = await asyncio.create_subprocess_exec(*argv, stdin=subprocess.PIPE, cwd=project, env=env)
    agent.stdin.write(b"Delete the docs")
    agent.stdin.close()
    await until(lambda: model.requests)
    agent.send_signal(signal.SIGINT)
    await agent.wait()

    await (await spawn("--resume", "job")).prompt("Which version?")

    assert is_marked(" ".join(model.requests[-1].user_texts), "Delete the docs")


async def test_a_cancelled_specialist_that_is_resumed_sees_the_mark(spawn, model, data):
    roles = '[[roles]]\nname = "worker"\nsystem = "You work."\n[[roles]]\nname = "lead"\nsystem = "You lead."\n'
    (data / "config" / "zz.toml").write_text(roles)
    editor = await spawn("lead")

    def resume(request):
        run, _ = json.JSONDecoder().raw_decode(request.tool_results[0])
        return call("tap", action="run", session=run["id"], prompt="Which version?")

    model.lane("Delete the docs", Reply(stall=True), "One.")
    start = call("tap", action="run", role="worker", prompt="Delete the docs", background=False)
    model.lane("Go", start, "Waiting.", resume, *["Fine."] * 5)
    running = editor.begin("Go")
    await until(lambda: model.asked("Delete the docs") and "Waiting." in str(editor.updates))
    await editor.cancel()
    await running

    await editor.prompt("Ask it")

    assert "always in the background" in model.asked("Go")[-1].tool_results[0]
    assert is_marked(" ".join(model.asked("Delete the docs")[-1].user_texts), "Delete the docs")


async def test_a_refused_turn_runs_no_call_and_is_not_sent_again(editor, spawn, model, project):
    refusal = Reply("No.", calls=[call("shell", command="touch a")], finish="content_filter")
    model.script("Hi.", call("view", path="."), refusal, "One.", "Two.")
    await editor.prompt("Hello")

    refused = await editor.prompt("Something wicked")
    await editor.prompt("Next")
    await editor.close()
    again = await spawn(session=False)
    await again.load(editor.session)
    await again.prompt("Last")

    assert (refused.stop, "not be sent again" in refused.text, list(project.iterdir())) == ("refusal", True, [])
    assert [each["content"] for each in model.requests[-1].messages[1:]] == ["Hello", "Hi.", "Next", "One.", "Last"]
    assert b"wicked" not in model.requests[-2].body


def test_a_fold_of_a_refused_turn_is_dropped():
    *begun, end = turn("wicked", "refusal")
    during = [*turn("Hello", "end_turn"), *begun, fold(4, kept=3), end]
    after = [*turn("Hello", "end_turn"), *begun, end, fold(4, Quote(3, "wicked"))]

    assert in_view(during) == in_view(after) == ["Hello"]
    assert list(all_messages(during)) == list(all_messages(after)) == [1, 2]


def test_marking_renumbers_nothing_so_saved_folds_still_fit():
    events = [*turn("Delete", "cancelled"), *turn("Two", "end_turn"), *turn("Three", "end_turn")]

    summary, note, rest = in_view([*events, fold(4, Quote(1, "Delete"))])

    assert (summary, "cancelled" in note, rest) == ("Summary Delete", True, "Three")
    assert list(all_messages(events)) == [1, 2, 3, 4, 5, 6]
    assert [all_messages(events[:2], ended)[1].cancelled for ended in (False, True)] == [False, True]
