"""Requirements on prompts, cancellation and permission, which need the agent to have a model."""

import anyio

from octomind_acp.conformance.assertions import Skipped, at_least_one, expect, reason_of, skip_unless
from octomind_acp.conformance.client import CANCELLED
from octomind_acp.conformance.requirements import RequirementGroup
from octomind_acp.conformance.run import GREETING, NOTES, TURN_SECONDS, UNKNOWN_METHOD, ConformanceRun, completed
from octomind_acp.conformance.transcript import CONTENT, Exchange, Frame, dig, of_kind
from octomind_acp.core.codec import Json

TURNS = RequirementGroup()
NEW_FILE = "hello.txt"
READ = f"Use a tool to read {NOTES} in the working folder, then say what it holds."
_WRITE = f"Create {NEW_FILE} in the working folder, holding the word hello. If that is refused, stop."
_LONG = "Count from 1 to 2000, one number a line. Use no tools."
_STOP_REASONS = ("end_turn", "max_tokens", "max_turn_requests", "refusal")
_WINDING_UP_SECONDS = 2.0  # a turn that ends this soon after a cancel may have been ending anyway
_DRAINING_SECONDS = 1.0  # for output that was under way when the agent read the cancel
_NO_SUCH_METHOD, _INVALID = -32601, -32602
_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@TURNS.add("prompt.stop-reason", "ACP", "A text prompt ends with a stop reason other than `cancelled`.")
async def _stop_reason(run: ConformanceRun) -> None:
    session = run.first_session().session
    try:
        turn = await run.finish(await run.prompt(session, GREETING))
        _not_refused(turn, "text")
        run.greeting = completed(turn)
    except Skipped as skip:
        run.no_model = str(skip)
        raise
    expect(turn.stop in _STOP_REASONS, f"The stop reason is {turn.stop!r}.", turn.reply)


@TURNS.add("prompt.not-silent", "editors", "A turn that ends in `end_turn` has shown something.")
async def _not_silent(run: ConformanceRun) -> None:
    turn = run.first_turn()
    skip_unless(turn.stop == "end_turn", "The turn did not end in end_turn.")
    shown = turn.text("agent_message_chunk") or any(frame.call for frame in turn.during)
    expect(shown, "The turn had no message and no tool call, as when an error is swallowed.", turn.reply)


def _not_refused(turn: Exchange, kind: str) -> None:
    """Fail on the two errors that are about the request, and so cannot be the provider's."""
    refused = dig(turn.reply.error, "code") in (_NO_SUCH_METHOD, _INVALID)
    expect(not refused, f"The {kind} block was refused: {reason_of(turn.reply)}", turn.reply)


async def _accepts(run: ConformanceRun, block: Json) -> None:
    turn = await run.finish(await run.prompt(await run.fresh_session(), GREETING, block))
    _not_refused(turn, block["type"])
    run.turns["second"] = completed(turn)


@TURNS.add("prompt.resource-link", "ACP", "A `resource_link` block is not refused as invalid.")
async def _resource_link(run: ConformanceRun) -> None:
    await _accepts(run, {"type": "resource_link", "name": NOTES, "uri": (run.folder / NOTES).as_uri()})


@TURNS.add("prompt.embedded", "ACP", "A `resource` block is not refused as invalid if it is advertised.")
async def _embedded(run: ConformanceRun) -> None:
    run.skip_unless_offered("promptCapabilities", "embeddedContext")
    resource = {"uri": (run.folder / NOTES).as_uri(), "mimeType": "text/plain", "text": "An unsaved line.\n"}
    await _accepts(run, {"type": "resource", "resource": resource})


@TURNS.add(
    "prompt.image",
    "ACP",
    "An `image` block is not refused as invalid if it is advertised, unless the model is named as the reason.",
)
async def _image(run: ConformanceRun) -> None:
    run.skip_unless_offered("promptCapabilities", "image")
    block = {"type": "image", "mimeType": "image/png", "data": _PIXEL}
    turn = await run.finish(await run.prompt(await run.fresh_session(), GREETING, block))
    if dig(turn.reply.error, "data", "reason") != "model":
        _not_refused(turn, "image")
    completed(turn)


@TURNS.add("cancel.idle", "editors", "A cancel with no turn running does not cancel the next prompt.")
async def _cancel_idle(run: ConformanceRun) -> None:
    session = await run.fresh_session()
    await run.agent.notify("session/cancel", {"sessionId": session})
    await run.ping()
    run.turns["third"] = turn = await run.turn(session, READ)
    expect(turn.stop != "cancelled", "A prompt sent after the cancel was cancelled.", turn.reply)


@TURNS.add("cancel.stop-reason", "ACP", "A turn that is cancelled while it runs ends with `cancelled`.")
async def _cancel_running(run: ConformanceRun) -> None:
    agent, too_late = run.agent, "The turn ended before the cancel could take effect."
    request = await run.prompt(await run.fresh_session(), _LONG)
    await run.until_busy(request)
    skip_unless(not agent.answered(request), too_late)
    await agent.notify("session/cancel", {"sessionId": request.session})
    went_on = await _goes_on(run, request)
    turn = await agent.exchange(request)
    skip_unless(turn.stop == "cancelled" or went_on or turn.reply.error is not None, too_late)
    _ended_by_cancel(run, turn)


async def _goes_on(run: ConformanceRun, request: Frame) -> bool:
    """Whether a turn that was just cancelled lasts, or streams, for longer than one that was ending anyway."""
    agent, deadline = run.agent, anyio.current_time() + _WINDING_UP_SECONDS
    # Its reply shows that the cancel was read. An agent may hold it until the turn ends, so it is not demanded.
    ping = await agent.begin(UNKNOWN_METHOD, {})
    await agent.until(lambda: agent.answered(request) or agent.answered(ping), _WINDING_UP_SECONDS)
    await agent.until(lambda: agent.answered(request), min(_DRAINING_SECONDS, deadline - anyio.current_time()))
    drained = len(agent.since(request))
    if not await agent.until(lambda: agent.answered(request), deadline - anyio.current_time()):
        return True
    return any(of_kind(agent.since(request)[drained:], *CONTENT))


def _ended_by_cancel(run: ConformanceRun, turn: Exchange) -> None:
    ending = f"the error {reason_of(turn.reply)}" if turn.reply.error else repr(turn.stop)
    expect(turn.stop == "cancelled", f"The cancelled turn ended with {ending}.", turn.reply)
    run.turns["cancelled"] = turn


def _questions(frames: list[Frame]) -> list[Frame]:
    return [frame for frame in frames if frame.method == "session/request_permission" and "id" in frame.message]


@TURNS.add("cancel.permission", "ACP", "A turn that is cancelled while it asks for permission ends with `cancelled`.")
async def _cancel_asking(run: ConformanceRun) -> None:
    agent, session = run.agent, await run.fresh_session()
    run.client.holding.append(session)
    try:
        request = await run.prompt(session, _WRITE)
        await agent.until(lambda: agent.answered(request) or _questions(agent.since(request)), TURN_SECONDS)
        waiting = not agent.answered(request) and _questions(agent.since(request))
        await agent.notify("session/cancel", {"sessionId": session})
    finally:
        run.client.holding.remove(session)
    for question in _questions(agent.since(request)):
        await agent.send({"id": question.message["id"], **CANCELLED})
    skip_unless(waiting, "The agent asked for no permission.")
    _ended_by_cancel(run, await agent.exchange(request))


@TURNS.add("cancel.next-prompt", "ACP", "After a cancelled turn, the session takes another prompt.")
async def _after_cancel(run: ConformanceRun) -> None:
    run.first_turn()
    skip_unless("cancelled" in run.turns, "No turn was cancelled.")
    turn = await run.turn(run.turns["cancelled"].reply.session, GREETING)
    expect(turn.stop != "cancelled", "The next prompt was cancelled too.", turn.reply)


@TURNS.add("permission.refused", "editors", "A file is not written when permission for it was refused.")
async def _refused(run: ConformanceRun) -> None:
    session, file = await run.fresh_session(), run.folder / NEW_FILE
    skip_unless(not file.exists(), "The agent writes files without asking.")
    turn = await run.turn(session, _WRITE)
    questions = at_least_one(_questions(turn.during), "permission request")
    asked = [dig(frame.call, "toolCallId") for frame in questions]
    unasked = [frame for frame in turn.during if frame.call and dig(frame.call, "toolCallId") not in asked]
    skip_unless(not (unasked and file.exists()), "A call that needed no permission may have written the file.")
    expect(not file.exists(), f"{NEW_FILE} was written all the same.", questions[0])
