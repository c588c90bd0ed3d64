"""Decides where a command may write, and has the system's own mechanism hold it to that."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from octomind_acp.core.errors import ConfigError, ToolError
from octomind_acp.host.process import find_program
from octomind_acp.host.workspace import Workspace
from octomind_acp.sandbox.monitor import SandboxMonitor
from octomind_acp.sandbox.scratch import ScratchFolder


class _Mechanism(Protocol):
    def wrap(self, argv: Sequence[str], writable: Sequence[Path], protected: Sequence[Path], temp: Path) -> list[str]:
        """`protected` wins over `writable`, and need not exist. The mechanism may keep files of its own in `temp`."""

    def running(self, temp: Path) -> bool:
        """Whether any process lives that was confined with this `temp`. It blocks."""


class Sandbox:
    """Does nothing unless it is `wanted`. Raises ConfigError when it is wanted and cannot be had.

    `own_env` is the user's environment, and `own` are the agent's folders.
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
        self._workspace, self._monitor = workspace, monitor
        self._mechanism = _find_mechanism(workspace, own_env) if wanted else None
        self._protected = _outermost(own) if wanted else []
        self._real: dict[Path, Path] = {}
        self._scratch = scratch

    def confine(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The argv and environment to run in place of these. Raises ToolError or OSError."""
        if self._mechanism is None:
            return list(argv), dict(env)
        from octomind_acp.sandbox.git import stores  # saves its import while the sandbox is off

        temp = self._scratch.path()
        (scratch := temp / "files").mkdir(parents=True, exist_ok=True)
        folders = [*self._workspace_folders(), scratch]
        folders += [store for folder in folders[:-1] for store in stores(folder, folders)]
        # One inside another is left out, since a command could replace it with a link to anywhere.
        writable = sorted({folder for folder in folders if set(folder.parents).isdisjoint(folders)})
        writable = [folder for folder in writable if not any(map(folder.is_relative_to, self._protected))]
        if not any(map(scratch.is_relative_to, writable)):
            raise ToolError(f"The sandbox's temp folder {scratch} lies in the agent's own folders. Change TMPDIR.")
        for folder in self._protected:
            if any(map(folder.is_relative_to, writable)):
                folder.mkdir(parents=True, exist_ok=True)  # or a command could make it first
        steering = self._guard(writable, partial(self._mechanism.running, temp))
        outer = {**env, "TMPDIR": str(scratch)}
        return self._mechanism.wrap(argv, writable, _outermost([*self._protected, *steering]), temp), outer

    def _guard(self, writable: Sequence[Path], running: Callable[[], bool]) -> list[Path]:
        """The real paths by which a project steers the agent or git, having told the monitor what stays open."""
        from octomind_acp.sandbox.git import controls  # saves its import while the sandbox is off

        def within(paths: Iterable[Path]) -> list[Path]:
            return [path for path in paths if any(map(path.is_relative_to, writable))]

        folders = list(self._workspace_folders())
        for_git = [path for folder in folders for path in controls(folder)]
        for_us = [folder / ".agents" for folder in folders]
        for_us += [folder / ".env" for folder in folders if not os.path.isdir(folder / ".env")]  # that holds packages
        steering = within(Path(os.path.realpath(path)) for path in (*for_git, *for_us))
        gaps = within(path for path in for_git if os.path.islink(path) or not os.path.exists(path))
        steering = [path for path in steering if path not in writable]
        self._monitor.watch(gaps, running)
        return steering

    def _workspace_folders(self) -> Iterator[Path]:
        """Where each led when it was first used: a folder that has become a link since must not widen the sandbox."""
        for named in (self._workspace.cwd, *self._workspace.roots):
            yield self._real.setdefault(named, Path(os.path.realpath(named)))


def _find_mechanism(workspace: Workspace, env: Mapping[str, str]) -> _Mechanism:
    """Each is imported only on its own system."""
    if sys.platform == "linux":
        from octomind_acp.sandbox.bubblewrap import Bubblewrap

        # A confined command could replace one that lies in the workspace.
        folders = [path for path in os.get_exec_path(env) if not workspace.root_of(Path(os.path.realpath(path)))]
        if program := find_program("bwrap", {"PATH": os.pathsep.join(folders)}):
            return Bubblewrap(program, env, is_root=os.geteuid() == 0)
        raise ConfigError(
            "sandbox: there is no `bwrap` on PATH, outside the workspace. "
            "Install bubblewrap (`apt install bubblewrap`, `dnf install bubblewrap`), or turn the sandbox off."
        )
    if sys.platform == "darwin":
        from octomind_acp.sandbox.seatbelt import Seatbelt

        return Seatbelt()
    raise ConfigError("sandbox: only Linux and macOS have one. On Windows, run the agent in WSL 2, or turn it off.")


def _outermost(folders: Sequence[Path]) -> list[Path]:
    own = {Path(os.path.realpath(folder)) for folder in folders}
    return sorted(folder for folder in own if own.isdisjoint(folder.parents))
