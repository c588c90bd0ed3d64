"""Requirements on saved sessions, checked across a restart, and on how the agent's process ends."""

from pathlib import Path
from typing import Any

from octomind_acp.conformance.sessions import NO_SUCH_SESSION
from octomind_acp.conformance.transcript import CONTENT, Exchange, Frame, dig, each, of_kind
from octomind_acp.conformance.turns import READ
from octomind_acp.conformance.verdicts import Chapter, Failed, expect, need, some, succeeded
from octomind_acp.conformance.visit import BRIEF_SECONDS, GREETING, Visit

HISTORY = Chapter()
_MAX_PAGES = 50


async def _listed(visit: Visit, cwd: Path) -> list[tuple[Any, Frame]]:
    """Each session of a folder, with the page that holds it. The user's own folders are never asked for."""
    visit.need_offer("sessionCapabilities", "list")
    visit.first()
    found: list[tuple[Any, Frame]] = []
    cursor: dict[str, Any] = {}
    for _ in range(_MAX_PAGES):
        page = succeeded(await visit.link.ask("session/list", {"cwd": str(cwd), **cursor}))
        found += [(entry, page) for entry in each(page.result, "sessions")]
        if (following := dig(page.result, "nextCursor")) is None:
            break
        expect({"cursor": following} != cursor, "A page gives its own cursor as the next.", page)
        cursor = {"cursor": following}
    return found


async def _is_listed(visit: Visit, session: str) -> bool:
    return session in [dig(entry, "sessionId") for entry, _ in await _listed(visit, visit.folder)]


@HISTORY.add("title.set", "ACP", "`session/set_title` works if it is advertised.")
async def _set_title(visit: Visit) -> None:
    visit.need_offer("sessionCapabilities", "title")
    params = {"sessionId": visit.greeted().reply.session, "title": "Conformance"}
    succeeded(await visit.link.ask("session/set_title", params))


@HISTORY.add("close", "ACP", "`session/close` works if it is advertised.")
async def _close(visit: Visit) -> None:
    visit.need_offer("sessionCapabilities", "close")
    succeeded(await visit.link.ask("session/close", {"sessionId": visit.first().session}))


@HISTORY.add("process.exit", "editors", "The agent exits within about 5 s of the end of its input.")
async def _exit(visit: Visit) -> None:
    expect(await visit.link.hang_up(BRIEF_SECONDS), "The agent was still running, and had to be ended.")


@HISTORY.add("process.restart", "ACP", "A new process answers a client that advertises `fs`.")
async def _restart(visit: Visit) -> None:
    await visit.connect({"fs": {"readTextFile": True, "writeTextFile": False}})


@HISTORY.add("list.includes", "ACP", "`session/list` shows a session that has had a turn, if it is advertised.")
async def _list_includes(visit: Visit) -> None:
    session = visit.greeted().reply.session
    expect(await _is_listed(visit, session), f"The session {session} is not listed.", visit.link.heard[-1])


@HISTORY.add("list.by-folder", "ACP", "`session/list` for a folder with no sessions gives none.")
async def _list_by_folder(visit: Visit) -> None:
    (folder := visit.folder.with_name("unused")).mkdir()
    for _, page in await _listed(visit, folder):
        raise Failed("Sessions of other folders are listed.", page)


async def _reopen(visit: Visit, method: str, session: str) -> Exchange:
    exchange = await visit.link.exchange(await visit.link.begin(method, visit.place(sessionId=session)))
    succeeded(exchange.reply)
    return exchange


@HISTORY.add("load", "ACP", "`session/load` opens a session of an earlier process, if it is advertised.")
async def _load(visit: Visit) -> None:
    visit.need_offer("loadSession")
    visit.turns["load"] = await _reopen(visit, "session/load", visit.greeted().reply.session)
    await visit.link.until(lambda: False, 0.05)  # or a replay that comes late would pass for part of the next turn


def _loaded(visit: Visit) -> Exchange:
    visit.need_offer("loadSession")
    visit.greeted()
    need("load" in visit.turns, "No session was loaded.")
    return visit.turns["load"]


@HISTORY.add("load.user-text", "ACP", "A load replays the user's messages before it is answered.")
async def _user_text(visit: Visit) -> None:
    replay = _loaded(visit)
    expect(GREETING in replay.text("user_message_chunk"), "The prompt was not replayed.", replay.reply)


@HISTORY.add("load.agent-text", "ACP", "A load replays the agent's messages before it is answered.")
async def _agent_text(visit: Visit) -> None:
    replay = _loaded(visit)
    some(of_kind(visit.greeted().during, "agent_message_chunk"), "message to replay")
    # Not the same text: live chunks may hold notices and retries, which are no part of the conversation.
    expect(replay.text("agent_message_chunk"), "No message of the agent was replayed.", replay.reply)


@HISTORY.add("load.order", "ACP", "A replay has the prompt before its answer.")
async def _order(visit: Visit) -> None:
    replay = _loaded(visit).during
    prompts = some(of_kind(replay, "user_message_chunk"), "replayed prompt")
    answers = some(of_kind(replay, "agent_message_chunk"), "replayed answer")
    expect(prompts[0].place < answers[-1].place, "The answer came before the prompt.", answers[-1])


@HISTORY.add("load.next-prompt", "ACP", "A loaded session takes a prompt.")
async def _after_load(visit: Visit) -> None:
    turn = await visit.finish(await visit.prompt(_loaded(visit).reply.session, READ))
    expect(dig(turn.reply.error, "code") not in (-32002, -32602), "The loaded session is not known.", turn.reply)
    need(turn.reply.error is None, "The prompt ended in an error that may be the model's.")


@HISTORY.add("load.unknown", "editors", "Loading a session that never existed is an error.")
async def _load_unknown(visit: Visit) -> None:
    visit.need_offer("loadSession")
    visit.first()
    reply = await visit.link.ask("session/load", visit.place(sessionId=NO_SUCH_SESSION))
    expect(reply.error is not None, "The load succeeded.", reply)


def _unopened(visit: Visit, turn: str) -> str:
    """A saved session that this process has not opened: resuming or deleting an open one is left undefined."""
    visit.greeted()
    need(turn in visit.turns, "Too few prompts succeeded to leave a session for this.")
    return str(visit.turns[turn].reply.session)


@HISTORY.add("resume", "ACP", "`session/resume` opens a session and replays nothing, if it is advertised.")
async def _resume(visit: Visit) -> None:
    visit.need_offer("sessionCapabilities", "resume")
    session = _unopened(visit, "second")
    for frame in of_kind((await _reopen(visit, "session/resume", session)).during, "user_message_chunk", *CONTENT):
        raise Failed("The conversation was replayed.", frame)


@HISTORY.add("delete", "ACP", "`session/delete` takes a session off the list, if it is advertised.")
async def _delete(visit: Visit) -> None:
    visit.need_offer("sessionCapabilities", "delete")
    session = _unopened(visit, "third")
    reply = succeeded(await visit.link.ask("session/delete", {"sessionId": session}))
    visit.turns["delete"] = Exchange([], reply)
    if visit.offers("sessionCapabilities", "list"):
        expect(not await _is_listed(visit, session), "The session is still listed.", visit.link.heard[-1])


@HISTORY.add("delete.again", "ACP SHOULD", "Deleting a deleted session succeeds.")
async def _delete_again(visit: Visit) -> None:
    visit.need_offer("sessionCapabilities", "delete")
    visit.greeted()
    need("delete" in visit.turns, "No session was deleted.")
    succeeded(await visit.link.ask("session/delete", {"sessionId": visit.turns["delete"].reply.session}))


@HISTORY.add("process.bad-line", "editors", "A line that is not JSON does not end the agent.")
async def _bad_line(visit: Visit) -> None:
    await visit.tidy()  # now, since the agent may not survive
    link = visit.link
    need(not link.gone, link.gone)
    judged = len(link.frames)
    await link.write('{"jsonrpc": "2.0", "id":', {})
    try:
        await visit.ping()
    finally:
        await link.aclose()
        del link.frames[judged:]  # the kit broke the protocol first, so no answer to that is held against the agent
