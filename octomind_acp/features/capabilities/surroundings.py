"""What the parts of the feature are lent."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from octomind_acp.agents.capabilities import CapabilityServers
from octomind_acp.config.loading import Config
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.feature import Toolset
from octomind_acp.core.interfaces import State
from octomind_acp.core.record import record
from octomind_acp.core.tool import Tool, ToolResult
from octomind_acp.permissions.refusals import Refusals

if TYPE_CHECKING:
    from octomind_acp.agents.capabilities import Capability

PRELOAD = "OCTOMIND_CAPABILITIES"


class Audience(Protocol):
    """The agent whom the tools are for."""

    @property
    def tag(self) -> str:
        """It starts with the domain."""

    @property
    def allowed_tools(self) -> Sequence[str]:
        """Empty allows all."""

    @property
    def capabilities(self) -> Sequence["Capability"]:
        """Those of its manifest that have something to run."""

    def allows(self, tool_name: str, servers: Sequence[str]) -> bool:
        """Whether its `allowed_tools` lets this tool through."""


class Lasting(NamedTuple):
    """What lasts as long as the session."""

    upkeep: FeatureContext
    state: State
    refusals: Refusals
    servers: CapabilityServers
    mode: Callable[[], str]
    call: Callable[[Tool, Json], Awaitable[ToolResult]]  # one that no model asked for
    in_call: Callable[[], bool]  # whether a call is open, so that no other can be made


@record
class Setup:
    """What changes with the config."""

    config: Config
    env: Mapping[str, str] = field(repr=False)  # for a tap's programs: no keys, whatever `pass_env` says
    key_names: Collection[str]  # the variables that hold provider keys
    agent: Callable[[], Audience]  # raises ConfigError
    built_in: Callable[[], Sequence[Toolset]]
