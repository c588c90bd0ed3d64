"""The rules in `.agents/guardrails.toml`."""

from collections.abc import Callable, Mapping

from octomind_acp.core.feature import Feature, Upkeep
from octomind_acp.core.seams import State
from octomind_acp.host.sandbox import Sandbox
from octomind_acp.host.workspace import Workspace


def guardrails_feature(
    workspace: Workspace,
    env: Mapping[str, str],
    sandbox: Sandbox,
    upkeep: Upkeep,
    mode: Callable[[], str],
    role: Callable[[], str],
    state: State,
) -> Feature:
    return Feature()
