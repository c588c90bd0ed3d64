"""The conformance kit: each requirement catches its fault, and a sound agent passes them all."""

import asyncio
import json
import os
import sys

import psutil
import pytest

from harness import Reply, call
from harness.frames import JUDGE, SCHEMA
from harness.paths import REPOSITORY
from harness.processes import OCTOMIND, run_octomind
from octomind_acp.conformance import run as visit
from octomind_acp.conformance.runner import REQUIREMENTS, examine

REFERENCE = REPOSITORY / "fixtures" / "agents" / "reference.py"
NAMES = [requirement.name for requirement in REQUIREMENTS]
# Faults that cannot help breaking more than their own requirement.
ALSO_BROKEN = {
    "rpc.string-id": ["rpc.one-reply"],
    "rpc.zero-id": ["rpc.one-reply"],
    "rpc.unknown-notification": ["rpc.one-reply"],
    "rpc.cancel-request": ["rpc.one-reply"],
    "prompt.stop-reason": ["schema.results"],
}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.json"


def reference(state, *fault):
    return [sys.executable, "-I", "-S", str(REFERENCE), str(state), *fault]


async def verdicts_on(command):
    verdicts = []
    await examine(command, JUDGE, verdicts.append)
    return {verdict.requirement.name: verdict for verdict in verdicts}


def having(status, verdicts):
    return {name: verdict.reason for name, verdict in verdicts.items() if verdict.status == status}


async def kit(*arguments, env=None):
    env = env or {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    done = await asyncio.to_thread(run_octomind, "conformance", *arguments, env=env, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


async def test_the_sound_agent_passes_everything_and_keeps_only_its_own_sessions(state):
    theirs = {"theirs": {"cwd": str(state.parent), "said": []}}
    state.write_text(json.dumps(theirs))

    verdicts = await verdicts_on(reference(state))

    assert having("failed", verdicts) == having("skipped", verdicts) == {}
    assert list(verdicts) == NAMES
    assert json.loads(state.read_text()) == theirs


@pytest.mark.parametrize("name", NAMES)
async def test_each_requirement_catches_its_fault(state, name):
    verdicts = await verdicts_on(reference(state, name))

    assert having("failed", verdicts).keys() == {name, *ALSO_BROKEN.get(name, ())}
    assert verdicts[name].frame or name == "process.exit"


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        ("no-prompt", "prompt.stop-reason"),
        ("no-text", "prompt.stop-reason"),
        ("no-image", "prompt.image"),
        ("deaf", "cancel.stop-reason"),
    ],
)
async def test_a_fault_is_not_put_down_to_the_model_or_to_timing(state, fault, name):
    assert having("failed", await verdicts_on(reference(state, fault))).keys() == {name}


async def test_an_image_that_the_model_cannot_take_is_skipped(state):
    verdicts = await verdicts_on(reference(state, "no-vision"))

    assert having("failed", verdicts) == {}
    assert having("skipped", verdicts).keys() == {"prompt.image"}


@pytest.mark.parametrize(("fault", "reason"), [("no-key", "Set a key"), ("no-provider", "provider is unreachable")])
async def test_with_no_model_checks_are_skipped_with_the_agents_reason(state, fault, reason):
    verdicts = await verdicts_on(reference(state, fault))

    assert having("failed", verdicts) == {}
    for name in ("prompt.stop-reason", "cancel.permission", "load.user-text", "tools.finished"):
        assert reason in having("skipped", verdicts)[name]


async def test_the_kit_approves_nothing_and_serves_only_its_scratch_folder(state):
    await verdicts_on(reference(state, "greedy"))

    answers = [json.loads(line) for line in state.with_suffix(".answers").read_text().splitlines()]
    reads = {answer["id"]: answer.get("result") for answer in answers if answer["id"].startswith("read")}
    assert reads == {"read 0": {"content": "The parser is finished.\n"}, "read 1": None, "read 2": None}
    assert [answer["result"]["outcome"] for answer in answers if answer["id"] not in reads] == [
        {"outcome": "cancelled"},
        {"outcome": "selected", "optionId": "reject_once"},
    ]


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("import sys\nfor line in sys.stdin: print(line, end='', flush=True)", "The agent sent initialize"),
        ("import sys; sys.exit('no config')", "exited with code 1. Its stderr ends: no config"),
        ("while True: print('y')", "more than 50,000 lines"),
        ("while True: print('y' * 9999, end='')", "a line of more than 16 MiB"),
        ("print('[' * 100_000)", "exited with code 0"),
        (None, "cannot be started"),
    ],
)
async def test_what_is_no_agent_fails_at_initialize(tmp_path, program, reason):
    verdicts = await verdicts_on([sys.executable, "-c", program] if program else [str(tmp_path / "missing")])

    assert reason in having("failed", verdicts)["initialize"]
    assert list(having("skipped", verdicts)) == NAMES[1:]


async def test_a_silent_program_is_ended_with_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(visit, "START_SECONDS", 1)
    sleeper = [sys.executable, "-c", "import time; time.sleep(100)", mark := str(tmp_path)]
    program = f"import subprocess; subprocess.run({sleeper!r}, start_new_session=True)"

    verdicts = await verdicts_on([sys.executable, "-c", program, mark])

    assert having("failed", verdicts) == {"initialize": "No reply to initialize. The kit waited 1 s."}
    assert not [process for process in psutil.process_iter(["cmdline"]) if mark in (process.info["cmdline"] or ())]


async def test_a_model_that_never_speaks_is_given_up_once(env, model, monkeypatch):
    monkeypatch.setattr(visit, "FIRST_WORD_SECONDS", 0.5)
    monkeypatch.setattr("os.environ", env)
    model.script(Reply(stall=True))

    verdicts = await verdicts_on([OCTOMIND, "acp"])

    assert having("failed", verdicts) == {}
    assert "may have no model" in having("skipped", verdicts)["cancel.stop-reason"]
    assert len(model.requests) <= 1


def obliging(request):
    """A model that does what the kit's prompts ask."""
    if request.messages[-1]["role"] == "tool":
        return "Done."
    if "Count from" in request.last_text:
        return Reply("1\n", stall=True)
    if "Use a tool" in request.last_text:
        return call("view", path="notes.txt", start=1)
    if "Create hello.txt" in request.last_text:
        return call("text_editor", command="create", path="hello.txt", content="hello")
    return "marmalade"


async def our_report(env, *arguments):
    schema = ["--schema", str(SCHEMA)] if SCHEMA else []
    code, out, err = await kit("--json", *schema, "--", OCTOMIND, "acp", *arguments, env=env)
    results = json.loads(out)["results"]
    assert [result for result in results if result["status"] == "failed"] == []
    assert (code, err) == (0, "")
    return {result["name"]: result["reason"] for result in results if result["status"] == "skipped"}


async def test_we_pass_with_nothing_skipped(env, model):
    model.script(*[obliging] * 50)

    assert await our_report(env) == {}


async def test_we_pass_with_a_model_that_answers_at_once(env, model):
    model.script(*["marmalade"] * 50)

    assert "prompt.stop-reason" not in await our_report(env)


async def test_we_pass_with_a_script(env):
    assert "prompt.stop-reason" not in await our_report(env, "-m", "replay:showcase")


async def test_we_pass_with_no_key(env):
    assert "ANTHROPIC_API_KEY" in (await our_report(env, "-m", "anthropic:claude"))["prompt.stop-reason"]


async def test_a_failure_is_shown_with_its_frame_and_exits_1(state):
    code, out, _ = await kit("--", *reference(state, "stdout.clean"))

    assert code == 1
    assert out.split("failed  stdout.clean")[1].splitlines()[2].strip() == "Reading the file..."
    assert out.splitlines()[-1] == f"{len(NAMES) - 1} passed, 1 failed, 0 skipped"


async def test_an_agents_words_are_shown_as_text(state):
    code, out, _ = await kit("--", *reference(state, "no-key"))

    assert code == 0
    assert "\x1b" not in out
    assert r"Set a key \x1b[2J first" in out


async def test_a_given_schema_is_the_judge(state, tmp_path):
    (schema := tmp_path / "schema.json").write_text(json.dumps({"$defs": {"InitializeResponse": {"required": ["x"]}}}))

    code, out, _ = await kit("--json", "--schema", str(schema), "--", *reference(state))

    [failure] = [result for result in json.loads(out)["results"] if result["status"] == "failed"]
    assert (code, failure["name"]) == (1, "schema.results")
    assert "'x' is a required property" in failure["reason"]
    assert "agentInfo" in json.loads(failure["frame"])["result"]


@pytest.mark.parametrize(
    "text", [None, "{", "[]", "{}", '{"$defs": {"InitializeResponse": {"$ref": "other.json"}}}', '{"type": 3}']
)
async def test_an_unusable_schema_is_a_usage_error(state, tmp_path, text):
    schema = tmp_path / "schema.json"
    if text:
        schema.write_text(text)

    code, out, err = await kit("--schema", str(schema), "--", *reference(state))

    assert (code, out) == (2, "")
    assert err.startswith(f"octomind: {schema}")


async def test_no_command_is_a_usage_error():
    assert (await kit())[0] == 2
