"""The executables in `.agents/tools/`, as tools and as slash commands."""

from collections.abc import Mapping

from octomind_acp.core.feature import Feature, Upkeep
from octomind_acp.host.sandbox import Sandbox
from octomind_acp.host.workspace import Workspace


def project_tools_feature(workspace: Workspace, env: Mapping[str, str], sandbox: Sandbox, upkeep: Upkeep) -> Feature:
    return Feature(servers=("local",))
