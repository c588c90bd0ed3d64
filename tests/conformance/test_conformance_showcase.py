"""`replay:showcase`, the script for people who test a client."""

from typing import get_args

import acp.schema

from harness.editor import ZED

# Every update that a client gets without opting in, but for the one that only a load sends.
LIVE = {
    *("agent_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update", "plan", "usage_update"),
    *("available_commands_update", "current_mode_update", "config_option_update", "session_info_update"),
}


def kinds(turn):
    return {update["sessionUpdate"] for update in turn.updates}


async def test_one_turn_shows_every_update_and_tool_kind_and_touches_nothing(spawn, project):
    editor = await spawn("-m", "replay:showcase")

    turn = await editor.prompt("Go")

    assert (turn.stop, kinds(turn), len(turn.permissions)) == ("end_turn", LIVE, 1)
    assert {call["kind"] for call in turn.calls} == set(get_args(acp.schema.ToolKind))
    assert [call["title"] for call in turn.calls if call["status"] != "completed"] == ["Fail"]
    assert {update.get("status") for update in turn.updates} >= {"pending", "in_progress", "completed", "failed"}
    contents = [item.get("content", item)["type"] for call in turn.calls for item in call["content"]]
    assert set(contents) == {"text", "image", "diff"}
    assert "This is a notice." in turn.text
    assert list(project.iterdir()) == []
    assert "user_message_chunk" in kinds(await editor.load(editor.session))


async def test_a_client_that_opts_in_gets_a_notice_and_a_terminal(spawn):
    hello = {"clientCapabilities": ZED["clientCapabilities"] | {"session": {"notices": {}}}}
    editor = await spawn("-m", "replay:showcase", hello=hello)

    turn = await editor.prompt("Go")

    assert kinds(turn) == LIVE | {"notice"}
    assert "terminal" in [item["type"] for call in turn.calls for item in call["content"]]


async def test_only_the_showcase_has_its_tool(editor, model):
    model.script("Hello.")
    await editor.prompt("Hello")
    assert "showcase" not in model.requests[0].tool_names

    await editor.new_session()
    await editor.request(
        "session/set_config_option", sessionId=editor.session, configId="model", value="replay:showcase"
    )

    assert "move" in [call["kind"] for call in (await editor.prompt("Go")).calls]
