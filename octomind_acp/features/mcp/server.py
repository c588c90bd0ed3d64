"""Keeps one server connected for the sessions that hold it, within a budget of restarts."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Literal

import anyio

from octomind_acp.core.codec import Json, printable
from octomind_acp.core.errors import ToolError
from octomind_acp.core.interfaces import ShowUrl
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.timeouts import Timeout
from octomind_acp.features.mcp.callers import Caller
from octomind_acp.features.mcp.launch import Launch
from octomind_acp.host.threads import import_in_thread

if TYPE_CHECKING:
    from octomind_acp.features.mcp.link import Link

State = Literal["starting", "running", "restarting", "failed", "needs sign-in"]
Spawn = Callable[[Callable[[], Awaitable[None]]], None]

RESTARTS = 3
LINK = "octomind_acp.features.mcp.link"  # it brings the MCP library, which is slow to import
_HEALTHY_SECONDS = 600  # a run this long renews the budget
_START_SECONDS = 60
_SIGN_IN_SECONDS = 600
_FIRST_PAUSE = 0.1
_GOODBYE_SECONDS = 2


@dataclass
class _Life:
    """From one start to the next stop. `show_url` is set while a user waits to sign in."""

    show_url: ShowUrl | None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    over: anyio.Event = field(default_factory=anyio.Event)
    stopped: bool = False
    link: "Link | None" = None

    async def offer(self, url: str) -> bool:
        return self.show_url is not None and await self.show_url(url)


class Server:
    """`holders` are told of each change. `modes` are the kinds of elicitation that the front end offers."""

    def __init__(self, launch: Launch, modes: Collection[str], spawn: Spawn) -> None:
        self.launch, self._modes, self._spawn = launch, modes, spawn
        self.holders: list[Callable[[], None]] = []
        self.state: State = "starting"
        self.reason = ""
        self.tools: list[Json] = []
        self.listed_all = True
        self.secrets = set(launch.secrets)
        self._changed = anyio.Event()
        self._life = _Life(None)
        self._life.over.set()

    @property
    def busy(self) -> bool:
        return self.state in ("starting", "restarting")

    def start(self, show_url: ShowUrl | None = None) -> None:
        """Connect afresh, with a full budget."""
        former = self.stop()
        self._life = _Life(show_url)
        self._become("starting")
        self._spawn(partial(self._live, self._life, former))

    def stop(self) -> anyio.Event:
        """The event is set once nothing of it is left."""
        life = self._life
        life.stopped = True
        if life.link and self.state == "running":
            life.link.close()
            life.scope.deadline = anyio.current_time() + _GOODBYE_SECONDS
        else:
            life.scope.cancel()
        self._become("failed", "it was stopped", quietly=True)
        return life.over

    async def settled(self) -> None:
        while self.busy or (self.state == "running" and self._life.link and self._life.link.closed):
            await self._changed.wait()

    def link(self) -> "Link":
        """Raises ToolError unless it is running."""
        if self.state != "running" or not self._life.link:
            raise ToolError(f"The MCP server {self.launch.name} is not running: {self.reason or self.state}")
        return self._life.link

    async def call(self, name: str, arguments: Json, caller: Caller) -> Json:
        """Never repeats a call, which may have had its effect. Raises ToolError."""
        await self.settled()
        link, changed = self.link(), self._changed
        try:
            return await link.call(name, arguments, caller)
        except ConnectionError:
            await changed.wait()
        reason = self.reason or "the connection closed"
        raise ToolError(f"The MCP server {self.launch.name} went away during the call, which may have run: {reason}")

    async def _live(self, life: _Life, former: anyio.Event) -> None:
        try:
            await former.wait()
            with life.scope:
                await import_in_thread(LINK)
                await self._supervise(life)
        except Exception as error:
            self._become("failed", f"internal error: {error!r}")
            raise
        finally:
            life.over.set()

    async def _supervise(self, life: _Life) -> None:
        restarts = 0
        while True:
            began = anyio.current_time()
            link, reason = await self._connect(life)
            if life.stopped:
                return None
            if link.needs_sign_in:
                return self._become("needs sign-in")
            if self.state == "running" and anyio.current_time() - began > _HEALTHY_SECONDS:
                restarts = 0
            if self.state == "starting" or restarts == RESTARTS:
                return self._become("failed", reason)
            self._become("restarting", reason)
            await anyio.sleep(_FIRST_PAUSE * 3**restarts)
            restarts += 1

    async def _connect(self, life: _Life) -> tuple["Link", str]:
        from octomind_acp.features.mcp.link import Link  # loaded by `_live`, off the event loop

        life.link = link = Link(self.launch, self._modes, life.offer, self._learn)
        seconds = _SIGN_IN_SECONDS if life.show_url else _START_SECONDS

        def on_tools(tools: list[Json], listed_all: bool) -> None:
            clock.restart(None)
            life.show_url = None
            if not life.stopped:
                self.tools, self.listed_all = self.tools if tools == self.tools else tools, listed_all
                self._become("running")

        with (clock := Timeout(seconds)).running():
            return link, await link.run(on_tools)
        return link, f"it was not ready within {seconds} s\n{link.trouble()}".strip()

    def _learn(self, secret: str) -> None:
        self.secrets.add(secret)
        self._tell()

    def _become(self, state: State, reason: str = "", quietly: bool = False) -> None:
        self.state, self.reason = state, Redactor(self.secrets)(printable(reason))
        if state not in ("running", "restarting"):
            self.tools = []
        self._changed.set()
        self._changed = anyio.Event()
        if not quietly:
            self._tell()

    def _tell(self) -> None:
        for holder in self.holders:
            holder()
