"""No tool drops an argument: one that is unknown, or unused by the chosen action, fails the call."""

import subprocess
import sys

import pytest

from harness import call
from harness.processes import octomind_command, run_octomind

pytestmark = pytest.mark.anyio

SERVER = """
import json, sys
ITEM = {"type": "object", "properties": {"name": {"type": "string"}, "next": {"$ref": "#/$defs/item"}}}
SCHEMAS = {
    "bare": {"type": "object", "properties": {}},
    "nested": {
        "type": "object",
        "$defs": {"item": ITEM},
        "properties": {
            "items": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/item"}}, {"type": "null"}]},
            "free": {"type": "object"},
            "open": {"type": "object", "properties": {"a": {}}, "additionalProperties": True},
        },
    },
}
for line in sys.stdin:
    asked = json.loads(line)
    params = asked.get("params", {})
    results = {
        "initialize": {
            "protocolVersion": params.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        },
        "tools/list": {"tools": [{"name": name, "inputSchema": each} for name, each in SCHEMAS.items()]},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(params.get("arguments"))}]},
    }
    if "id" in asked:
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        answer = {"result": results[asked["method"]]} if asked["method"] in results else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


@pytest.fixture
async def equipped(spawn, data, project, env, tmp_path):
    """An editor whose agent has the on-demand tools, a configured agent, a project tool and an MCP server."""
    (server := tmp_path / "server.py").write_text(SERVER)
    (data / "config" / "more.toml").write_text(
        f"[[mcp.servers]]\nname = 'echo'\ncommand = '{sys.executable}'\nargs = ['{server}']\n"
        "[[agents]]\nname = 'reviewer'\ndescription = 'Reviews.'\ncommand = 'octomind acp'\n"
    )
    (script := project / ".agents" / "tools" / "build").parent.mkdir(parents=True)
    script.write_text("#!/bin/sh\n# @description Builds.\n# @param target string What to build\n")
    script.chmod(0o755)
    run_octomind("trust", cwd=project, env=env, check=True, capture_output=True)
    on_demand = {"OCTOMIND_CAPABILITIES": "mcp-servers,schedules,monitor,memory-read,memory-write"}
    editor = await spawn(env=on_demand, hello={"clientCapabilities": {"elicitation": {"form": {}}}})
    await editor.prompt("/mcp enable echo")
    return editor


async def results(editor, model, calls):
    model.script(calls, "Done.")
    turn = await editor.prompt("Go")
    return turn, model.requests[-1].tool_results[-len(calls) :]


async def test_every_offered_tool_names_an_unknown_argument_and_the_right_ones(equipped, model):
    model.script("Hello.")
    await equipped.prompt("Hello")
    tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in model.requests[-1].json["tools"]}
    expected = {"shell", "monitor", "plan", "ask_user", "fetch", "mcp", "schedule", "memorize", "tap", "bare"}
    assert expected | {"agent_reviewer", "build", "semantic_search", "capability", "skill"} <= tools.keys()

    turn, told = await results(equipped, model, [call(name, bogus="x") for name in tools])

    assert not turn.permissions
    for (name, schema), text in zip(tools.items(), told, strict=True):
        assert text.startswith(f"Bad arguments for {name}: ")
        assert [each for each in ["bogus", *schema["properties"]] if each not in text] == [], text


async def test_nested_and_unused_arguments_are_refused(equipped, model, project):
    (project / "a.txt").write_text("one\n")
    cases = [
        ("owner", call("plan", entries=[{"content": "A", "status": "pending", "owner": "me"}])),
        ("line", call("text_editor", command="str_replace", path="a.txt", edits=[{"old_text": "o", "line": 1}])),
        ("content", call("text_editor", command="delete", path="a.txt", content="two")),
        ("command", call("monitor", action="stop", id="job-1", command="true")),
        ("prompt", call("tap", action="stop", session="a", prompt="Then report")),
        ("role", call("tap", action="workflow", name="mend", role="developer")),
        ("when", call("schedule", command="remove", id="1", when="in 5m")),
        ("args", call("mcp", action="restart", name="echo", args=["-v"])),
        ("file", call("skill", action="use", name="git-workflow", file="a.md")),
        ("intent", call("capability", action="list", intent="search")),
        ("colour", call("nested", items=[{"name": "a", "next": {"colour": "red"}}])),
    ]

    turn, told = await results(equipped, model, [each for _, each in cases])

    assert [text for (name, _), text in zip(cases, told, strict=True) if f"`{name}`" not in text] == []
    assert ({each["status"] for each in turn.calls}, turn.permissions) == ({"failed"}, [])


async def test_a_harmless_argument_that_cannot_be_applied_is_named_in_the_result(equipped, model, project):
    (project / "a.txt").write_text("one\n")
    cases = [
        ("pattern", call("view", path="a.txt", pattern="one")),
        ("end", call("view", path=".", content="one", end=3)),
        ("timeout_ms", call("monitor", action="start", command="sleep 60", persistent=True, timeout_ms=5)),
        ("source", call("memorize", content="Uses Kafka.", source="user_confirmed", related_to=["a"], type="fact")),
        ("memory_types", call("remember", query="Kafka", memory_types=["decision"])),
    ]

    turn, told = await results(equipped, model, [each for _, each in cases])

    assert [text for (name, _), text in zip(cases, told, strict=True) if f"without `{name}`" not in text] == []
    assert "failed" not in {each["status"] for each in turn.calls}


async def test_blank_arguments_and_free_form_objects_pass(equipped, model):
    calls = [
        call("monitor", action="list", command="", persistent=False, timeout_ms=600000, cwd=None),
        call("nested", free={"any": 1}, open={"other": 2}),
    ]

    _, told = await results(equipped, model, calls)

    assert told == ["There are none.", '{"free": {"any": 1}, "open": {"other": 2}}']


@pytest.mark.parametrize("mode", ["ask", "plan"])
def test_a_denied_mcp_command_in_a_pipe_is_told_in_words_for_a_person(project, env, mode):
    argv = [*octomind_command(env), "--mode", mode]
    done = subprocess.run(argv, input="/mcp add x true", cwd=project, env=env, capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (3, "")
    assert "Denied" in done.stderr
    assert "Do not try" not in done.stderr
    assert "Propose it" not in done.stderr


async def test_a_declined_mcp_command_gives_no_advice_for_a_model(editor):
    editor.answer = "reject_once"

    turn = await editor.prompt("/mcp add x true")

    assert turn.text.strip().endswith("so nothing was done.")
    assert "Do not try" not in str(editor.updates)
