"""Project tools in a pipe, the exit codes of refusals, and what a newcomer to the pipe is told."""

import json
import re
import subprocess
import sys

import pytest

from harness import Reply, call
from harness.daemon import add_hook
from harness.daemon import send as send
from harness.daemon import start as start
from harness.paths import REPOSITORY
from harness.pipe import COMMAND, COUNT, configure
from harness.pipe import pipe as pipe
from harness.scripts import sh
from harness.workflows import BROKEN, step
from harness.workflows import save as save

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs sh and signals")
MANUAL = REPOSITORY / "docs" / "pipes.md"
DEAR = {"prompt_tokens": 10, "completion_tokens": 1, "cost": 2.0}


@pytest.fixture
def check(project, pipe):
    def ship(body, *tags, trusted=True):
        (folder := project / ".agents" / "tools").mkdir(parents=True)
        (folder / "check").write_text(sh(body, *tags))
        (folder / "check").chmod(0o755)
        if trusted:
            pipe("", "trust")

    return ship


def example(word):
    return next(
        block for block in re.findall(r"```sh\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL) if word in block
    )


def test_a_tools_streams_are_the_runs_whole_and_without_keys(check, pipe, env, project):
    env["OPENAI_API_KEY"] = key = "sk-test-0123456789abcdef"
    (project / "key").write_text(key)
    check("seq 30000; cat key; echo careful >&2; cat key >&2")

    code, out, err = pipe("/check", "--mode", "auto")

    assert (code, out.splitlines()[:-1]) == (0, [str(number + 1) for number in range(30000)])
    assert "\ncareful\n" in err
    assert key not in out + err


def test_a_failing_tool_fails_the_run(check, pipe):
    check("echo begun; exit 127")

    code, out, err = pipe("/check", "--mode", "auto")
    result = json.loads(pipe("/check", "--mode", "auto", "--format", "jsonl")[1].splitlines()[-1])

    assert (code, out) == (1, "begun\n")
    assert "octomind: `check` failed with exit code 127." in err
    assert (result["status"], result["answer"]) == ("failed", "begun")


def test_a_tool_that_times_out_fails_the_run(check, pipe):
    check("sleep 30", "@timeout 1")

    assert pipe("/check", "--mode", "auto")[:2] == (1, "")


@pytest.mark.parametrize(("mode", "trusted"), [("ask", True), ("plan", True), ("auto", False)])
def test_a_refused_tool_is_a_denial_in_words_for_a_person(check, pipe, project, mode, trusted):
    check("touch ran", trusted=trusted)

    code, out, err = pipe("/check", "--mode", mode)

    assert (code, out, (project / "ran").exists()) == (3, "", False)
    assert "Denied" in err
    assert not re.search("Do not try|Propose it|asks again", err)


def test_plan_modes_refusal_of_the_model_is_a_denial(pipe, model):
    model.script(call("shell", command="touch ran"), "I would touch it.")

    code, out, err = pipe("Go", "run", "developer", "--mode", "plan")

    assert (code, out) == (3, "I would touch it.\n")
    assert "Plan mode only reads" in err


def test_bad_arguments_are_a_usage_error_without_escapes(check, pipe):
    check("true", "@param *env string")

    code, _, err = pipe("/check", "--mode", "auto")

    assert code == 2
    assert "`env=<string>`" in err


def test_a_daemon_reports_each_tool_like_a_pipe(check, start, send):
    check('exit "$OCTOMIND_PARAM_CODE"', "@param *code int")
    daemon = start("--mode", "auto")

    for line in ("/check code=0", "/check code=9", "/check"):
        send(line)

    assert [daemon.result()["status"] for _ in range(3)] == ["ok", "failed", "usage"]


def test_a_daemon_gives_each_command_one_result(start, send, model, data):
    configure(data, '[[commands]]\nname = "review"\ncommand = "octomind acp developer"\noutput_mode = "append"\n')
    model.script("Tested.", "Reviewed.", "Hi.")
    daemon = start()

    for line in ("/writing-tests for the parser", "/run review this", "/plan", "Hello"):
        send(line)

    assert [daemon.result()["answer"] for _ in range(4)] == ["Tested.", "Reviewed.", "There is no plan.", "Hi."]


def test_a_skills_turn_that_is_cut_short_leaves_no_answer(pipe, model, data):
    configure(data, "max_request_spending_threshold = 1\n")
    model.script(Reply(calls=[call("view", path=".")], usage=DEAR))

    assert pipe("/writing-tests for the parser")[:2] == (4, "")


def test_a_failed_command_keeps_its_cost_and_denials_from_the_next_message(start, send, model, save):
    save(step("a", "Touch it"))
    model.script(Reply(calls=[call("shell", command="touch ran")], usage=DEAR), BROKEN, Reply("Hi.", usage=DEAR))
    daemon = start()

    send("/workflow job")
    send("Hello")

    results = [(each["status"], each["denied"], each["cost"]["total"]) for each in (daemon.result(), daemon.result())]
    assert results == [("failed", ["touch ran"], 2.0), ("ok", [], 2.0)]


def test_a_piped_command_that_meets_a_limit_exits_with_that_code(pipe, model, save):
    save("max_cost = 1\n", step("a", "A"), step("b", "B"))
    model.script(Reply("Dear.", usage=DEAR))

    assert pipe("/workflow job")[:2] == (4, "")


def test_send_waits_for_a_daemon_that_is_starting(start, model, project, env):
    model.script("Green.")

    with subprocess.Popen([*COMMAND, "send", "--name", "bot", "Check the build"], cwd=project, env=env) as sender:
        daemon = start()

    assert sender.returncode == 0
    assert daemon.result()["answer"] == "Green."


def test_the_manuals_hook_script_works(start, model, data):
    add_hook(data, more='script = "summarise"')
    (script := data / "config" / "summarise").write_text(example("#!/bin/sh"))
    script.chmod(0o755)
    model.script("Noted.")
    daemon = start("--hook", "ci")

    with daemon.hook() as hook:
        hook.post("/build", content="It failed")

    assert daemon.result()["answer"] == "Noted."
    assert "posted to /build:\nIt failed" in model.requests[0].last_text


def test_a_session_with_no_message_is_not_said_to_be_remembered(pipe, model):
    model.script("Hi.")
    pipe("/info", "-n", "job")

    code, _, err = pipe("Hello", "-n", "job")

    assert (code, "remembers" in err) == (0, False)


@pytest.mark.parametrize("words", [["fix the bug"], ["run", "explain this"], ["run", "fix", "it"]])
def test_a_prompt_as_an_argument_is_pointed_to_stdin(pipe, words):
    code, out, err = pipe("Hello", *words)

    assert (code, out) == (2, "")
    assert "A prompt goes on stdin" in err


def test_a_role_may_still_have_a_space_in_its_name(pipe, model, data):
    configure(data, '[[roles]]\nname = "my role"\nsystem = "Be brief."\n')
    model.script("Hi.")

    assert pipe("Hello", "run", "my role")[:2] == (0, "Hi.\n")


@pytest.mark.anyio
async def test_a_title_has_the_users_words_and_names_a_file_once(pipe, spawn, model, project):
    (project / "s.json").write_text(json.dumps(COUNT))
    model.script('{"count": 2}', "Ok.")
    pipe("Count the TODOs", "--schema", "s.json")
    editor = await spawn()
    links = [{"type": "resource_link", "uri": (project / name).as_uri(), "name": name} for name in ("s.json", "b.py")]

    *before, after = ({"type": "text", "text": text} for text in ("Compare", "@s.json with", "now"))
    prompt = [*before, *links, after]
    await editor.request("session/prompt", sessionId=editor.session, prompt=prompt)

    titles = {session["title"] for session in (await editor.request("session/list"))["sessions"]}
    assert titles == {"Count the TODOs", "Compare @s.json with b.py now"}
