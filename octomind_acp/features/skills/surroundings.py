"""What skills need of their session."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from octomind_acp.config.loading import Config
from octomind_acp.core.feature import Upkeep
from octomind_acp.core.interfaces import Capabilities, State
from octomind_acp.core.messages import Message
from octomind_acp.host.workspace import Workspace
from octomind_acp.sandbox.policy import Sandbox
from octomind_acp.semantic.embedder import Embedder


class Surroundings(NamedTuple):
    config: Config
    workspace: Workspace
    env: Mapping[str, str]  # as children see it
    sandbox: Sandbox
    upkeep: Upkeep
    state: State
    embedder: Embedder
    capabilities: Capabilities
    tag: Callable[[], str]
    mode: Callable[[], str]
    session_name: Callable[[], str]
    messages: Callable[[], Sequence[Message]]
    redact: Callable[[str], str]
    following: Callable[[], AbstractAsyncContextManager[None]]  # stands around a script, which may change files
