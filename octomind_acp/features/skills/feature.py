"""Skills as a feature."""

from collections.abc import Callable, Mapping

from octomind_acp.config.loading import Config
from octomind_acp.core.feature import Feature, Upkeep
from octomind_acp.core.seams import Capabilities, State
from octomind_acp.host.sandbox import Sandbox
from octomind_acp.host.workspace import Workspace
from octomind_acp.semantic.embedder import Embedder


def skills_feature(
    config: Config,
    workspace: Workspace,
    env: Mapping[str, str],
    sandbox: Sandbox,
    upkeep: Upkeep,
    state: State,
    embedder: Embedder,
    capabilities: Capabilities,
    tag: Callable[[], str],
    session_name: str,
) -> Feature:
    return Feature()
