"""Decides where a command may write, and has the system's own mechanism hold it to that."""

import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import anyio

from octomind_acp.core.errors import ConfigError, ToolError
from octomind_acp.host.process import find_program
from octomind_acp.host.workspace import Workspace

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

_SHARED_BY_WORKTREES = ("objects", "refs", "logs")  # not hooks or config, by which git would run code outside
_CARRIER = "OCTOMIND_INNER_"  # with a number, holds one NAME=value until the command is inside


class _Mechanism(Protocol):
    def wrap(self, argv: Sequence[str], writable: Sequence[Path], protected: Sequence[Path], temp: Path) -> list[str]:
        """`protected` wins over `writable`. The mechanism may keep files of its own in `temp`."""


class Sandbox:
    """Does nothing unless it is `wanted`. Raises ConfigError when it is wanted and cannot be had.

    `own_env` is the user's environment, and `overlaid` names the variables that the project sets over it.
    """

    def __init__(
        self,
        wanted: bool,
        workspace: Workspace,
        own_env: Mapping[str, str],
        overlaid: Collection[str],
        own: Sequence[Path],
    ) -> None:
        self.is_on, self.own_env = wanted, own_env
        self._workspace, self._overlaid = workspace, overlaid
        self._mechanism = _find_mechanism(workspace, own_env) if wanted else None
        self._protected = _outermost(own) if wanted else []
        self._real: dict[Path, Path] = {}
        self._temp: TemporaryDirectory[str] | None = None

    def confine(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The argv and environment to run in place of these. Raises ToolError or OSError."""
        if self._mechanism is None:
            return list(argv), dict(env)
        temp = self._temp_folder()
        (scratch := temp / "files").mkdir(parents=True, exist_ok=True)
        folders = [*self._workspace_folders(), scratch]
        folders += [store for folder in folders[:-1] for store in _git_stores(folder, folders)]
        # One inside another is left out, since a command could replace it with a link to anywhere.
        writable = sorted({folder for folder in folders if set(folder.parents).isdisjoint(folders)})
        writable = [folder for folder in writable if not any(map(folder.is_relative_to, self._protected))]
        if not any(map(scratch.is_relative_to, writable)):
            raise ToolError(f"The sandbox's temp folder {scratch} lies in the agent's own folders. Change TMPDIR.")
        for folder in self._protected:
            if any(map(folder.is_relative_to, writable)):
                folder.mkdir(parents=True, exist_ok=True)  # or a command could make it first
        steering = [path for path in self._steering() if any(map(path.is_relative_to, writable))]
        argv, outer = self._carried_in(argv, {**env, "TMPDIR": str(scratch)})
        return self._mechanism.wrap(argv, writable, _outermost([*self._protected, *steering]), temp), outer

    async def aclose(self) -> None:
        """Remove the temp folder. Completes even in a cancelled scope."""
        if self._temp:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._temp.cleanup)

    def _carried_in(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The project's variables travel under other names, and a shell inside puts them in place.

        Under their own, such as LD_PRELOAD, they would act on bwrap itself. In argv, anyone could read them.
        """
        changed = [name for name in self._overlaid if name in env and env[name] != self.own_env.get(name)]
        outer = {name: value for name, value in env.items() if name not in changed}
        outer |= {name: self.own_env[name] for name in changed if name in self.own_env}
        carriers = {f"{_CARRIER}{n}": f"{name}={env[name]}" for n, name in enumerate(changed)}
        if not carriers:
            return list(argv), outer
        # `command` keeps the shell going after a name that it will not set.
        script = "".join(f'command export "${name}" 2>/dev/null; unset {name}; ' for name in carriers) + 'exec "$@"'
        return ["/bin/sh", "-c", script, "octomind", *argv], outer | carriers

    def _steering(self) -> Iterator[Path]:
        """The real paths of the files by which a project steers the agent. A folder named .env holds packages."""
        for folder in self._workspace_folders():
            for name, exists in ((".env", os.path.isfile), (".agents", os.path.isdir)):
                if exists(folder / name):
                    yield Path(os.path.realpath(folder / name))

    def _temp_folder(self) -> Path:
        import tempfile  # saves its import while the sandbox is off

        if self._temp is None:
            parent = os.path.realpath(tempfile.gettempdir())
            self._temp = tempfile.TemporaryDirectory(prefix="octomind-", dir=parent, ignore_cleanup_errors=True)
        return Path(self._temp.name)

    def _workspace_folders(self) -> Iterator[Path]:
        """Where each led when it was first used: a folder that has become a link since must not widen the sandbox."""
        for named in (self._workspace.cwd, *self._workspace.roots):
            yield self._real.setdefault(named, Path(os.path.realpath(named)))


def _find_mechanism(workspace: Workspace, env: Mapping[str, str]) -> _Mechanism:
    """Each is imported only on its own system."""
    if sys.platform == "linux":
        from octomind_acp.host.sandbox_bubblewrap import Bubblewrap

        # A confined command could replace one that lies in the workspace.
        folders = [path for path in os.get_exec_path(env) if not workspace.root_of(Path(os.path.realpath(path)))]
        if program := find_program("bwrap", {"PATH": os.pathsep.join(folders)}):
            return Bubblewrap(program, env, is_root=os.geteuid() == 0)
        raise ConfigError(
            "sandbox: there is no `bwrap` on PATH, outside the workspace. "
            "Install bubblewrap (`apt install bubblewrap`, `dnf install bubblewrap`), or turn the sandbox off."
        )
    if sys.platform == "darwin":
        from octomind_acp.host.sandbox_seatbelt import Seatbelt

        return Seatbelt()
    raise ConfigError("sandbox: only Linux and macOS have one. On Windows, run the agent in WSL 2, or turn it off.")


def _outermost(folders: Sequence[Path]) -> list[Path]:
    own = {Path(os.path.realpath(folder)) for folder in folders}
    return sorted(folder for folder in own if own.isdisjoint(folder.parents))


def _git_stores(folder: Path, writable: Sequence[Path]) -> list[Path]:
    """What a commit in a linked worktree writes in the main repository.

    A command can rewrite the `.git` file, so it counts only if the repository, which no command can write, points back.
    """
    with suppress(OSError, ValueError):
        own = _pointed_at(folder / ".git")
        is_forged = own.parent.name != "worktrees" or any(map(own.is_relative_to, writable))
        if not is_forged and _pointed_at(own / "gitdir") == folder / ".git":
            return [own, *(Path(os.path.realpath(own.parent.parent / name)) for name in _SHARED_BY_WORKTREES)]
    return []


def _pointed_at(file: Path) -> Path:
    """Raises OSError for anything but a regular file, since reading a pipe would wait."""
    if not file.is_file():
        raise FileNotFoundError(file)
    with file.open("rb") as opened:
        text = os.fsdecode(opened.readline(4096)).removeprefix("gitdir: ").rstrip("\r\n")
    return Path(os.path.realpath(file.parent / text))
