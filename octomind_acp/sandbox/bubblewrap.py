"""The sandbox on Linux: a bubblewrap command line, and the `/tmp` that it shows."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from octomind_acp.core.errors import ConfigError

_TMP = Path("/tmp")
_SYSTEM_TMP = "/dev/system-tmp"  # /dev is the one place where a new mount point can be made
_ROOT_KEEPS = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER")  # to work in a checkout that another user owns
_PROBE_SECONDS = 10


class Bubblewrap:
    """Confines commands with `bwrap`. Raises ConfigError if that does not work here.

    No PID namespace is made: it would end background jobs with their command, and hide them from the next.
    """

    def __init__(self, program: str, env: Mapping[str, str], is_root: bool) -> None:
        kept = [word for name in _ROOT_KEEPS for word in ("--cap-add", name)]
        # With all its capabilities, root could mount the system writable again.
        self._start = [program, *(["--cap-drop", "ALL", *kept] if is_root else []), "--ro-bind", "/", "/"]
        self._start += ["--dev", "/dev"]
        self._linked: set[str] = set()
        self._last_seen = "self"
        try:
            argv = [*self._start, "--", "/bin/sh", "-c", ":"]
            probe = subprocess.run(argv, input=b"", capture_output=True, env=env, cwd="/", timeout=_PROBE_SECONDS)
            cause = probe.stderr.decode(errors="replace").strip() or f"exit code {probe.returncode}"
            if probe.returncode == 0:
                return
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = str(error)
        raise ConfigError(
            f"sandbox: bubblewrap cannot start here ({cause}). Allow it to create user namespaces, in the container's "
            "or AppArmor's settings or with `sysctl user.max_user_namespaces`, or turn the sandbox off."
        )

    def wrap(self, argv: Sequence[str], writable: Sequence[Path], protected: Sequence[Path], temp: Path) -> list[str]:
        """Build the command line, in which a later mount covers an earlier one."""
        mounts = ["--tmpfs", _marker_mount(temp), *self._own_tmp(temp / "tmp", writable)]
        for folder in writable:
            mounts += ["--bind-try", str(folder), str(folder)]
        # To mount over a missing path, bwrap would leave a stub in the workspace.
        inside = [path for path in protected if any(map(path.is_relative_to, writable)) and os.path.exists(path)]
        # A mount point cannot be renamed, so no command can move our folder aside and put its own there.
        for parent in sorted({parent for folder in inside for parent in folder.parents}):
            if parent not in writable and any(map(parent.is_relative_to, writable)):
                mounts += ["--bind", str(parent), str(parent)]
        for folder in inside:
            mounts += ["--ro-bind", str(folder), str(folder)]
        return [*self._start, *mounts, "--", *argv]

    def running(self, temp: Path) -> bool:
        """Look for a process with our marker mount, which a daemon keeps even if it drops its environment."""
        marker, ours = os.fsencode(_marker_mount(temp)), os.readlink("/proc/self/ns/mnt")
        if _has_marker(self._last_seen, marker, ours):
            return True
        found = next((pid for pid in os.listdir("/proc") if pid.isdigit() and _has_marker(pid, marker, ours)), None)
        self._last_seen = found or "self"
        return found is not None

    def _own_tmp(self, own: Path, writable: Sequence[Path]) -> list[str]:
        """Return the mounts of a `/tmp` in which new names are private, and the system's entries can be read."""
        tmp = Path(os.path.realpath(_TMP))
        if not tmp.is_dir() or any(map(tmp.is_relative_to, writable)):
            return []
        own.mkdir(exist_ok=True)
        mounted = {folder.relative_to(tmp).parts[0] for folder in writable if folder.is_relative_to(tmp)}
        names = set(os.listdir(tmp))
        self._link(own, tmp, names - mounted)
        mounts = ["--ro-bind", str(tmp), _SYSTEM_TMP, "--bind", str(own), str(tmp)]
        for name in sorted(mounted & names):
            mounts += ["--ro-bind", str(tmp / name), str(tmp / name)]
        return mounts

    def _link(self, own: Path, tmp: Path, names: set[str]) -> None:
        """Link the system's entries into the private `/tmp`, since a mount for each would slow every command."""
        for name in self._linked - names:
            if os.path.islink(own / name):
                os.unlink(own / name)
        for name in names - self._linked:
            with suppress(OSError):  # a command has taken that name, or the entry is gone
                target = os.readlink(tmp / name) if os.path.islink(tmp / name) else f"{_SYSTEM_TMP}/{name}"
                os.symlink(target, own / name)
        self._linked = names


def _marker_mount(temp: Path) -> str:
    return f"/dev/{temp.name}"


def _has_marker(pid: str, marker: bytes, ours: str) -> bool:
    """Say whether a process has the marker in its mounts or, until bwrap has made them, in its arguments."""
    source = "mountinfo"
    with suppress(OSError):  # not every process shows its namespace
        source = "cmdline" if os.readlink(f"/proc/{pid}/ns/mnt") == ours else source
    with suppress(OSError), open(f"/proc/{pid}/{source}", "rb") as file:
        return marker in file.read()
    return False
