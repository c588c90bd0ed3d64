"""What the sessions of one process share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from anyio.abc import TaskGroup

from octomind_acp.providers.http import Connections
from octomind_acp.runtime.diagnostics import Diagnostics


@dataclass(frozen=True)
class Launch:
    """What the command line chose."""

    tag: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Services:
    """`tasks` is for work that follows a turn and that nobody waits for."""

    launch: Launch
    environ: Mapping[str, str] = field(repr=False)
    tasks: TaskGroup
    connections: Connections = field(default_factory=Connections)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
