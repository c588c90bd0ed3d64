"""The agent's side of ACP: its methods, and its life from start to EOF."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from pydantic import ValidationError

from octomind_acp.acp import params
from octomind_acp.acp.client import Client
from octomind_acp.acp.content import part_of
from octomind_acp.acp.handshake import initialize_result
from octomind_acp.acp.panel import Panel
from octomind_acp.acp.rpc import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, Connection, Handler, RpcError
from octomind_acp.acp.stdio import Stdio
from octomind_acp.config.paths import data_dir
from octomind_acp.core.codec import Json, explain
from octomind_acp.core.errors import UserError
from octomind_acp.core.history import in_display_order
from octomind_acp.core.messages import Text
from octomind_acp.runtime.log import SessionLog
from octomind_acp.runtime.services import Launch, Services
from octomind_acp.runtime.session import Session
from octomind_acp.runtime.store import SessionStore, UnknownSessionError


async def serve(stdio: Stdio, launch: Launch) -> None:
    """Run until EOF or a signal. Requests already read are answered, and no child is left."""
    async with anyio.create_task_group() as tasks:
        services = Services(launch, dict(os.environ), tasks)
        server = Server(stdio, tasks, services)
        if sys.platform != "win32":
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, server.connection.end)
        await server.connection.ended.wait()
        tasks.start_soon(server.cancel_all)  # as a task, it starts after every request that was read
    await server.close_all()
    await services.connections.aclose()
    await server.connection.pipes.aclose()


class Server:
    """The methods that an editor calls."""

    def __init__(self, stdio: Stdio, tasks: TaskGroup, services: Services) -> None:
        self._services = services
        self._client = Client(stdio.hello)
        self._sessions: dict[str, Session] = {}
        handlers: dict[str, Handler] = {
            "initialize": self._initialize,
            "session/new": self._new,
            "session/load": self._load,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel,
        }
        self.connection = Connection(stdio, tasks, handlers, self._as_error)

    async def cancel_all(self) -> None:
        for session in self._sessions.values():
            session.cancel()

    async def close_all(self) -> None:
        async with anyio.create_task_group() as tasks:
            for session in self._sessions.values():
                tasks.start_soon(session.aclose)

    async def _initialize(self, raw: object) -> Json:
        params.Initialize.model_validate(raw)
        self._client = Client(raw)
        return initialize_result()

    async def _new(self, raw: object) -> Json:
        request = params.NewSession.model_validate(raw)
        cwd = _folder(request.cwd)
        session, _ = self._attach(self._store().create(cwd), cwd, request)
        self._sessions[session.id] = session
        self._services.tasks.start_soon(_warm, session)
        return {"sessionId": session.id}

    async def _load(self, raw: object) -> Json:
        request = params.LoadSession.model_validate(raw)
        cwd = _folder(request.cwd)
        if session := self._sessions.get(request.session_id):
            if session.cwd != cwd:
                raise RpcError(INVALID_PARAMS, f"Session {session.id} is open in {session.cwd}.")
            session.cancel()
            async with session.between_turns:
                await self._panel(session.id, cwd).replay(in_display_order(session.journal.log.read()[1]))
            return {}
        log = self._store().open(request.session_id)
        session, panel = self._attach(log, cwd, request)
        try:
            events = session.journal.restore()
        except BaseException:
            log.close()
            raise
        self._sessions[session.id] = session
        async with session.between_turns:
            await panel.replay(in_display_order(events))
        self._services.tasks.start_soon(_warm, session)
        return {}

    async def _prompt(self, raw: object) -> Json:
        request = params.Prompt.model_validate(raw)
        session = self._session(request.session_id)
        parts = [part_of(block) for block in request.prompt]
        if all(isinstance(part, Text) and not part.text.strip() for part in parts):
            raise RpcError(INVALID_PARAMS, "The prompt is empty.")
        stop = await session.submit(parts)
        return {"stopReason": "max_turn_requests" if stop == "max_steps" else stop}

    async def _cancel(self, raw: object) -> Json:
        self._session(params.InSession.model_validate(raw).session_id).cancel()
        return {}

    def _store(self) -> SessionStore:
        return SessionStore(data_dir(self._services.environ))

    def _panel(self, session_id: str, cwd: Path) -> Panel:
        return Panel(self.connection, self._client, session_id, cwd)

    def _attach(self, log: SessionLog, cwd: Path, request: params.NewSession) -> tuple[Session, Panel]:
        panel = self._panel(log.path.stem, cwd)
        session = Session(self._services, log, cwd, panel)
        if request.mcp_servers:
            session.warnings.append("The editor's MCP servers are not connected: this version has no MCP client.")
        return session, panel

    def _session(self, session_id: str) -> Session:
        if session_id not in self._sessions:
            raise UnknownSessionError(session_id)
        return self._sessions[session_id]

    def _as_error(self, error: Exception) -> RpcError:
        diagnostics = self._services.diagnostics
        if isinstance(error, ValidationError):
            return RpcError(INVALID_PARAMS, f"Invalid params: {explain(error)}")
        if isinstance(error, UserError):
            code = NOT_FOUND if isinstance(error, UnknownSessionError) else INTERNAL_ERROR
            return RpcError(code, diagnostics.redact(str(error)))
        diagnostics.bug(error)
        return RpcError(INTERNAL_ERROR, diagnostics.redact(f"Internal error: {error!r}"))


def _folder(path: str) -> Path:
    if not os.path.isdir(path):
        raise RpcError(INVALID_PARAMS, f"{path} is not a folder.")
    return Path(os.path.abspath(path))


async def _warm(session: Session) -> None:
    session.warm()
