"""Requirements on `initialize`, and on JSON-RPC as the agent serves it."""

from octomind_acp.conformance.transcript import Frame, dig, each
from octomind_acp.conformance.verdicts import Chapter, expect, need, succeeded
from octomind_acp.conformance.visit import BRIEF_SECONDS, CLIENT_INFO, START_SECONDS, UNKNOWN_METHOD, Visit

HANDSHAKE = Chapter()
_FUTURE = 65535


@HANDSHAKE.add("initialize", "ACP", "`initialize` gets a result. The kit waits 12 s.")
async def _initialize(visit: Visit) -> None:
    await visit.connect({})


@HANDSHAKE.add("initialize.version", "ACP", "A client that asks for version 1 gets the integer 1.")
async def _version(visit: Visit) -> None:
    version = dig(visit.hello.result, "protocolVersion")
    expect(type(version) is int and version == 1, f"The version is {version!r}.", visit.hello)


@HANDSHAKE.add("initialize.agent-info", "ACP SHOULD", "The agent gives its name and version.")
async def _agent_info(visit: Visit) -> None:
    info = dig(visit.hello.result, "agentInfo")
    expect(dig(info, "name") and dig(info, "version"), "agentInfo lacks a name or a version.", visit.hello)


@HANDSHAKE.add("initialize.later-version", "ACP", "Asked for a version that it lacks, the agent names its latest.")
async def _later_version(visit: Visit) -> None:
    link = await visit.start()
    hello = {"clientInfo": CLIENT_INFO, "clientCapabilities": {}, "info": CLIENT_INFO, "capabilities": {}}
    try:
        reply = succeeded(await link.ask("initialize", {"protocolVersion": _FUTURE, **hello}, START_SECONDS))
    finally:
        await link.aclose()
    version = dig(reply.result, "protocolVersion")
    expect(type(version) is int and 1 <= version < _FUTURE, f"Asked for {_FUTURE}, it answered {version!r}.", reply)


@HANDSHAKE.add("auth.method-ids", "ACP", "Each sign-in method has an id of its own.")
async def _method_ids(visit: Visit) -> None:
    ids = [str(dig(method, "id")) for method in each(visit.hello.result, "authMethods")]
    need(ids, "The agent lists no sign-in method.")
    expect(len(set(ids)) == len(ids), "Two methods have one id.", visit.hello)


@HANDSHAKE.add("auth.terminal", "ACP", "A `terminal` sign-in is offered only to a client with `auth.terminal`.")
async def _terminal_auth(visit: Visit) -> None:
    types = [dig(method, "type") for method in each(visit.hello.result, "authMethods")]
    expect("terminal" not in types, "The client did not advertise auth.terminal.", visit.hello)


@HANDSHAKE.add("auth.status", "ACP", "`auth/status` works if it is advertised.")
async def _auth_status(visit: Visit) -> None:
    visit.need_offer("auth", "status")
    succeeded(await visit.link.ask("auth/status", {}))


@HANDSHAKE.add("rpc.unknown-method", "JSON-RPC", "An unknown method gets error -32601.")
async def _unknown_method(visit: Visit) -> None:
    reply = await visit.ping()
    expect(dig(reply.error, "code") == -32601, "The reply is not error -32601.", reply)


async def _echoes(visit: Visit, request_id: int | str) -> None:
    link = visit.link
    request = await link.begin(UNKNOWN_METHOD, {}, request_id)

    def replies() -> list[Frame]:
        return [frame for frame in link.frames[request.place :] if frame.sender == "agent" and "id" in frame.message]

    await link.until(replies, BRIEF_SECONDS)
    if strays := [frame for frame in replies() if frame.method is None and not frame.answers]:
        expect(link.answered(request), f"The id {request_id!r} came back changed.", strays[0])
    await link.reply(request, BRIEF_SECONDS)


@HANDSHAKE.add("rpc.string-id", "JSON-RPC", "An id that is a string comes back as that string.")
async def _string_id(visit: Visit) -> None:
    await _echoes(visit, "70000")


@HANDSHAKE.add("rpc.zero-id", "JSON-RPC", "The id 0 marks a request like any other.")
async def _zero_id(visit: Visit) -> None:
    await _echoes(visit, 0)


@HANDSHAKE.add("rpc.invalid-params", "JSON-RPC", "A request without its required params gets an error.")
async def _invalid_params(visit: Visit) -> None:
    reply = await visit.link.ask("session/prompt", {})
    expect(reply.error is not None, "A prompt with no session and no content succeeded.", reply)


async def _is_ignored(visit: Visit, method: str, params: dict[str, object]) -> None:
    need(not visit.link.gone, visit.link.gone)
    sent = await visit.link.notify(method, params)
    await visit.ping()
    for frame in visit.link.frames[sent.place :]:
        is_stray = frame.sender == "agent" and frame.message and frame.method is None and not frame.answers
        expect(not is_stray, f"The notification {method} was answered.", frame)


@HANDSHAKE.add("rpc.unknown-notification", "JSON-RPC", "An unknown notification gets no reply and does no harm.")
async def _unknown_notification(visit: Visit) -> None:
    await _is_ignored(visit, UNKNOWN_METHOD, {})


@HANDSHAKE.add("rpc.cancel-request", "JSON-RPC", "`$/cancel_request` for no open request gets no reply.")
async def _cancel_request(visit: Visit) -> None:
    await _is_ignored(visit, "$/cancel_request", {"requestId": 999_999})


@HANDSHAKE.add("rpc.large-message", "editors", "A message of 1 MiB is read, as an attached file needs.")
async def _large_message(visit: Visit) -> None:
    await visit.link.ask(UNKNOWN_METHOD, {"_meta": {"padding": "x" * 2**20}})
