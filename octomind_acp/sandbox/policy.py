"""The sandbox, which limits where commands may write once the user has turned it on."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from octomind_acp.host.workspace import Workspace
from octomind_acp.sandbox.monitor import SandboxMonitor
from octomind_acp.sandbox.scratch import ScratchFolder


class Sandbox:
    """Confines commands if it is `wanted`, and otherwise does nothing. Raises ConfigError if it cannot confine them.

    `own_env` is the user's environment. `own` are the agent's folders, which no command may change.
    """

    def __init__(
        self,
        wanted: bool,
        workspace: Workspace,
        own_env: Mapping[str, str],
        own: Sequence[Path],
        monitor: SandboxMonitor,
        scratch: ScratchFolder,
    ) -> None:
        self.is_on, self.own_env = wanted, own_env
        self._confinement = None
        if wanted:
            from octomind_acp.sandbox.confinement import Confinement  # the sandbox is off by default

            self._confinement = Confinement(workspace, own_env, own, monitor, scratch)

    def confine(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """Return the argv and environment to run in place of these. Raises ToolError or OSError."""
        return self._confinement.confine(argv, env) if self._confinement else (list(argv), dict(env))
