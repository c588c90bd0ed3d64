"""What the sessions of one process share."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import field
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVarTuple

import anyio
from anyio.abc import TaskGroup

from octomind_acp.core.record import record
from octomind_acp.providers.http import Connections
from octomind_acp.providers.prices import Prices
from octomind_acp.semantic.embedder import Embedders
from octomind_acp.services.config_cache import ConfigCache
from octomind_acp.services.diagnostics import Diagnostics

if TYPE_CHECKING:
    from octomind_acp.features.mcp import launch as mcp_launch
    from octomind_acp.features.mcp.server import Server
    from octomind_acp.features.memory.store.store import Stock

Arguments = TypeVarTuple("Arguments")


@record
class CliOptions:
    """What the command line chose."""

    tag: str | None = None
    model: str | None = None
    sandbox: bool = False
    listens: bool = False  # for clients, which may be on other machines
    name: str | None = None  # these three apply to the first session only
    resume: str | None = None
    resume_recent: bool = False


@record
class Engine:
    """`tasks` is for work that nobody waits for, and is cancelled at exit."""

    launch: CliOptions
    environ: Mapping[str, str] = field(repr=False)
    tasks: TaskGroup
    connections: Connections = field(default_factory=Connections)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    prices: Prices = field(default_factory=Prices)
    mcp_servers: dict["mcp_launch.Launch", "Server"] = field(default_factory=dict, repr=False)
    memories: dict[object, "Stock"] = field(default_factory=dict, repr=False)
    open_sessions: set[str] = field(default_factory=set)  # of all clients
    learning: anyio.Lock = field(default_factory=anyio.Lock)  # sessions learn one at a time

    @cached_property
    def configs(self) -> ConfigCache:
        return ConfigCache(self.environ)

    @cached_property
    def embedders(self) -> Embedders:
        return Embedders(partial(self.later, 0))

    def later(self, delay: float, work: Callable[[*Arguments], Awaitable[None]], *arguments: *Arguments) -> None:
        """Start `work` after `delay` seconds, and never before the caller has next had to wait."""

        async def run() -> None:
            if delay:
                await anyio.sleep(delay)
            try:
                await work(*arguments)
            except Exception as error:
                self.diagnostics.bug(error)

        self.tasks.start_soon(run)
