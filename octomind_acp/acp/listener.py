"""Serves ACP to any number of WebSocket clients, on one engine."""

import logging
import socket
import ssl
import uuid
from collections.abc import Callable
from functools import partial

import anyio
from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response

from octomind_acp.acp.admission import Admission
from octomind_acp.acp.rpc import FAREWELL_SECONDS, MAX_MESSAGE
from octomind_acp.acp.server import Visit, on_signals
from octomind_acp.acp.tenants import Tenant
from octomind_acp.acp.websocket import Frames, cut_off
from octomind_acp.core.redaction import Redactor
from octomind_acp.services.engine import CliOptions, Engine
from octomind_acp.session.lifespan import run_engine

_PING_SECONDS, _PONG_SECONDS = 20, 60  # a pong may have to queue behind a large attachment


async def listen(
    bound: socket.socket,
    tls: ssl.SSLContext | None,
    admission: Admission,
    launch: CliOptions,
    ready: Callable[[], None],
) -> None:
    """Run until a signal. Then every client's sessions are closed, and no child is left."""
    stop, redactor = anyio.Event(), Redactor([admission.token])
    on_signals(stop.set)
    async with run_engine(launch) as (engine, _):
        engine.diagnostics.redactors.add(redactor)
        listener = await serve(
            partial(_attend, engine, set(), stop),
            sock=bound,
            ssl=tls,
            process_request=admission.refusal,
            process_response=_name_connection,
            max_size=MAX_MESSAGE,
            max_queue=1,  # frames read ahead, each of which may be that large
            compression=None,  # it would run on the event loop
            open_timeout=FAREWELL_SECONDS,  # an unfinished handshake delays the exit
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


async def _attend(engine: Engine, everyone: set[Tenant], stop: anyio.Event, connection: ServerConnection) -> None:
    """One client, from its handshake until its sessions are closed."""

    async def end_at_stop(visit: Visit) -> None:
        await stop.wait()
        visit.terminate()
        await anyio.sleep(FAREWELL_SECONDS)
        cut_off(connection)  # frees whatever waits for a client that does not read

    everyone.add(sessions := Tenant(engine, everyone))
    try:
        async with anyio.create_task_group() as tasks:
            visit = Visit(engine, sessions)
            tasks.start_soon(end_at_stop, visit)
            transport = await visit.run(partial(Frames, connection, tasks))
            await transport.aclose()
            tasks.cancel_scope.cancel()
    except Exception as error:
        engine.diagnostics.bug(error)
    finally:
        await sessions.close_all()
        everyone.remove(sessions)
