"""Serves ACP to any number of WebSocket clients, on one engine."""

import logging
import socket
import ssl
import uuid
from collections.abc import Callable, Collection
from functools import partial

import anyio
from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response

from octomind_acp.acp.rpc import CLOSE_TIMEOUT, MAX_MESSAGE
from octomind_acp.acp.server import ClientConnection, on_signals
from octomind_acp.acp.websocket import WebSocketAuth, WebSocketTransport, abort_connection
from octomind_acp.core.errors import UserError
from octomind_acp.core.redaction import Redactor
from octomind_acp.services.engine import CliOptions, Engine
from octomind_acp.session.lifespan import run_engine
from octomind_acp.session.registry import SessionRegistry

_PING_SECONDS, _PONG_SECONDS = 20, 60  # a pong may have to queue behind a large attachment


class ClientSessions(SessionRegistry):
    """Holds one client's sessions, and keeps other clients from using them. `clients` has every client's."""

    def __init__(self, engine: Engine, clients: Collection["ClientSessions"]) -> None:
        super().__init__(engine)
        self._clients = clients
        self.disconnected = False

    async def hang_up(self) -> None:
        self.disconnected = True
        await super().hang_up()

    def rename(self, session_id: str, title: str) -> str:
        self._require_free(session_id)
        return super().rename(session_id, title)

    async def close(self, session_id: str) -> None:
        if self.disconnected and session_id not in self._open:  # another client has come for it
            await super().closed(session_id)
        else:
            await super().close(session_id)

    async def closed(self, session_id: str) -> None:
        """Wait until the session is free, ending the background work that a disconnected client left in it."""
        self._require_free(session_id)
        for other in [each for each in self._clients if each.disconnected and each is not self]:
            await other.close(session_id)
        await super().closed(session_id)

    def is_using(self, session_id: str) -> bool:
        return session_id in self._open and not self.disconnected

    def _require_free(self, session_id: str) -> None:
        if any(each.is_using(session_id) for each in self._clients if each is not self):
            raise UserError(f"Session {session_id} is open in another client. Close it there first.")


async def listen(
    bound: socket.socket,
    tls: ssl.SSLContext | None,
    auth: WebSocketAuth,
    cli_options: CliOptions,
    ready: Callable[[], None],
) -> None:
    """Run until a signal. Then every client's sessions are closed, and no child process is left."""
    stop, redactor = anyio.Event(), Redactor([auth.token])
    on_signals(stop.set)
    async with run_engine(cli_options) as (engine, _):
        engine.diagnostics.redactors.add(redactor)
        listener = await serve(
            partial(_serve_client, engine, set(), stop),
            sock=bound,
            ssl=tls,
            process_request=auth.refusal,
            process_response=_name_connection,
            max_size=MAX_MESSAGE,
            max_queue=1,  # frames read ahead, each of which may be that large
            compression=None,  # it would run on the event loop
            open_timeout=CLOSE_TIMEOUT,  # an unfinished handshake delays the exit
            ping_interval=_PING_SECONDS,
            ping_timeout=_PONG_SECONDS,
            server_header=None,
            logger=logging.Logger("websockets", logging.CRITICAL),  # its records quote requests, token and all
        )
        try:
            ready()
            await stop.wait()
        finally:  # on Windows, Ctrl+C comes as a cancellation
            stop.set()
            listener.close(close_connections=False)
            with anyio.CancelScope(shield=True):
                await listener.wait_closed()


def _name_connection(connection: ServerConnection, _: Request, response: Response) -> None:
    response.headers["Acp-Connection-Id"] = uuid.uuid4().hex


async def _serve_client(
    engine: Engine, clients: set[ClientSessions], stop: anyio.Event, connection: ServerConnection
) -> None:
    """Serve one client, from its handshake until its sessions are closed."""

    async def end_at_stop(client: ClientConnection) -> None:
        await stop.wait()
        client.terminate()
        await anyio.sleep(CLOSE_TIMEOUT)
        abort_connection(connection)  # frees whatever waits for a client that does not read

    clients.add(sessions := ClientSessions(engine, clients))
    try:
        async with anyio.create_task_group() as tasks:
            client = ClientConnection(engine, sessions)
            tasks.start_soon(end_at_stop, client)
            transport = await client.run(partial(WebSocketTransport, connection, tasks))
            await transport.aclose()
            tasks.cancel_scope.cancel()
    except Exception as error:
        engine.diagnostics.bug(error)
    finally:
        await sessions.close_all()
        clients.remove(sessions)
