"""Confines what a command may write."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from octomind_acp.core.errors import ConfigError
from octomind_acp.host.workspace import Workspace


class Sandbox:
    def __init__(self, wanted: bool, workspace: Workspace, env: Mapping[str, str], data_dir: Path) -> None:
        if wanted:
            raise ConfigError("sandbox: this program has no sandbox.")

    def confine(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The argv and environment to run in place of these."""
        return list(argv), dict(env)

    async def aclose(self) -> None:
        pass
