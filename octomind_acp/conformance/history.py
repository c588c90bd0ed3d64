"""Requirements on saved sessions, checked across a restart, and on how the agent's process ends."""

from pathlib import Path
from typing import Any

from octomind_acp.conformance.assertions import Failed, at_least_one, expect, skip_unless, succeeded
from octomind_acp.conformance.requirements import RequirementGroup
from octomind_acp.conformance.run import BRIEF_SECONDS, GREETING, ConformanceRun
from octomind_acp.conformance.sessions import NO_SUCH_SESSION
from octomind_acp.conformance.transcript import CONTENT, Exchange, Frame, dig, each, of_kind
from octomind_acp.conformance.turns import READ

HISTORY = RequirementGroup()
_MAX_PAGES = 50


async def _listed(run: ConformanceRun, cwd: Path) -> list[tuple[Any, Frame]]:
    """Return each session of a folder with the page that holds it. The user's own folders are never listed."""
    run.skip_unless_offered("sessionCapabilities", "list")
    run.first_session()
    found: list[tuple[Any, Frame]] = []
    cursor: dict[str, Any] = {}
    for _ in range(_MAX_PAGES):
        page = succeeded(await run.agent.ask("session/list", {"cwd": str(cwd), **cursor}))
        found += [(entry, page) for entry in each(page.result, "sessions")]
        if (following := dig(page.result, "nextCursor")) is None:
            break
        expect({"cursor": following} != cursor, "A page gives its own cursor as the next.", page)
        cursor = {"cursor": following}
    return found


async def _is_listed(run: ConformanceRun, session: str) -> bool:
    return session in [dig(entry, "sessionId") for entry, _ in await _listed(run, run.folder)]


@HISTORY.add("title.set", "ACP", "`session/set_title` works if it is advertised.")
async def _set_title(run: ConformanceRun) -> None:
    run.skip_unless_offered("sessionCapabilities", "title")
    params = {"sessionId": run.first_turn().reply.session, "title": "Conformance"}
    succeeded(await run.agent.ask("session/set_title", params))


@HISTORY.add("close", "ACP", "`session/close` works if it is advertised.")
async def _close(run: ConformanceRun) -> None:
    run.skip_unless_offered("sessionCapabilities", "close")
    succeeded(await run.agent.ask("session/close", {"sessionId": run.first_session().session}))


@HISTORY.add("process.exit", "editors", "The agent exits within about 5 s of the end of its input.")
async def _exit(run: ConformanceRun) -> None:
    expect(await run.agent.close_input(BRIEF_SECONDS), "The agent was still running, and had to be ended.")


@HISTORY.add("process.restart", "ACP", "A new process answers a client that advertises `fs`.")
async def _restart(run: ConformanceRun) -> None:
    await run.connect({"fs": {"readTextFile": True, "writeTextFile": False}})


@HISTORY.add("list.includes", "ACP", "`session/list` shows a session that has had a turn, if it is advertised.")
async def _list_includes(run: ConformanceRun) -> None:
    session = run.first_turn().reply.session
    expect(await _is_listed(run, session), f"The session {session} is not listed.", run.agent.received[-1])


@HISTORY.add("list.by-folder", "ACP", "`session/list` for a folder with no sessions gives none.")
async def _list_by_folder(run: ConformanceRun) -> None:
    (folder := run.folder.with_name("unused")).mkdir()
    for _, page in await _listed(run, folder):
        raise Failed("Sessions of other folders are listed.", page)


async def _reopen(run: ConformanceRun, method: str, session: str) -> Exchange:
    exchange = await run.agent.exchange(await run.agent.begin(method, run.session_params(sessionId=session)))
    succeeded(exchange.reply)
    return exchange


@HISTORY.add("load", "ACP", "`session/load` opens a session of an earlier process, if it is advertised.")
async def _load(run: ConformanceRun) -> None:
    run.skip_unless_offered("loadSession")
    run.turns["load"] = await _reopen(run, "session/load", run.first_turn().reply.session)
    await run.agent.until(lambda: False, 0.05)  # or a replay that comes late would pass for part of the next turn


def _loaded(run: ConformanceRun) -> Exchange:
    run.skip_unless_offered("loadSession")
    run.first_turn()
    skip_unless("load" in run.turns, "No session was loaded.")
    return run.turns["load"]


@HISTORY.add("load.user-text", "ACP", "A load replays the user's messages before it is answered.")
async def _user_text(run: ConformanceRun) -> None:
    replay = _loaded(run)
    expect(GREETING in replay.text("user_message_chunk"), "The prompt was not replayed.", replay.reply)


@HISTORY.add("load.agent-text", "ACP", "A load replays the agent's messages before it is answered.")
async def _agent_text(run: ConformanceRun) -> None:
    replay = _loaded(run)
    at_least_one(of_kind(run.first_turn().during, "agent_message_chunk"), "message to replay")
    # Not the same text: live chunks may hold notices and retries, which are no part of the conversation.
    expect(replay.text("agent_message_chunk"), "No message of the agent was replayed.", replay.reply)


@HISTORY.add("load.order", "ACP", "A replay has the prompt before its answer.")
async def _order(run: ConformanceRun) -> None:
    replay = _loaded(run).during
    prompts = at_least_one(of_kind(replay, "user_message_chunk"), "replayed prompt")
    answers = at_least_one(of_kind(replay, "agent_message_chunk"), "replayed answer")
    expect(prompts[0].index < answers[-1].index, "The answer came before the prompt.", answers[-1])


@HISTORY.add("load.next-prompt", "ACP", "A loaded session takes a prompt.")
async def _after_load(run: ConformanceRun) -> None:
    turn = await run.finish(await run.prompt(_loaded(run).reply.session, READ))
    expect(dig(turn.reply.error, "code") not in (-32002, -32602), "The loaded session is not known.", turn.reply)
    skip_unless(turn.reply.error is None, "The prompt ended in an error that may be the model's.")


@HISTORY.add("load.unknown", "editors", "Loading a session that never existed is an error.")
async def _load_unknown(run: ConformanceRun) -> None:
    run.skip_unless_offered("loadSession")
    run.first_session()
    reply = await run.agent.ask("session/load", run.session_params(sessionId=NO_SUCH_SESSION))
    expect(reply.error is not None, "The load succeeded.", reply)


def _unopened(run: ConformanceRun, turn: str) -> str:
    """Return a saved session that this process has not opened: ACP leaves resuming an open one undefined."""
    run.first_turn()
    skip_unless(turn in run.turns, "Too few prompts succeeded to leave a session for this.")
    return str(run.turns[turn].reply.session)


@HISTORY.add("resume", "ACP", "`session/resume` opens a session and replays nothing, if it is advertised.")
async def _resume(run: ConformanceRun) -> None:
    run.skip_unless_offered("sessionCapabilities", "resume")
    session = _unopened(run, "second")
    for frame in of_kind((await _reopen(run, "session/resume", session)).during, "user_message_chunk", *CONTENT):
        raise Failed("The conversation was replayed.", frame)


@HISTORY.add("delete", "ACP", "`session/delete` takes a session off the list, if it is advertised.")
async def _delete(run: ConformanceRun) -> None:
    run.skip_unless_offered("sessionCapabilities", "delete")
    session = _unopened(run, "third")
    reply = succeeded(await run.agent.ask("session/delete", {"sessionId": session}))
    run.turns["delete"] = Exchange([], reply)
    if run.offers("sessionCapabilities", "list"):
        expect(not await _is_listed(run, session), "The session is still listed.", run.agent.received[-1])


@HISTORY.add("delete.again", "ACP SHOULD", "Deleting a deleted session succeeds.")
async def _delete_again(run: ConformanceRun) -> None:
    run.skip_unless_offered("sessionCapabilities", "delete")
    run.first_turn()
    skip_unless("delete" in run.turns, "No session was deleted.")
    succeeded(await run.agent.ask("session/delete", {"sessionId": run.turns["delete"].reply.session}))


@HISTORY.add("process.bad-line", "editors", "A line that is not JSON does not end the agent.")
async def _bad_line(run: ConformanceRun) -> None:
    await run.delete_sessions()  # now, since the agent may not survive
    agent = run.agent
    skip_unless(not agent.gone, agent.gone)
    checked = len(agent.frames)
    await agent.write('{"jsonrpc": "2.0", "id":', {})
    try:
        await run.ping()
    finally:
        await agent.aclose()
        del agent.frames[checked:]  # the kit broke the protocol first, so no answer to that is held against the agent
