"""The sandbox on macOS: a `sandbox-exec` command line."""

import os
from collections.abc import Sequence
from pathlib import Path

from octomind_acp.core.errors import ConfigError

_PROGRAM = "/usr/bin/sandbox-exec"
_DEVICES = '(regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+|fd/[0-9]+|stdout|stderr|dtracehelper)$")'


class Seatbelt:
    """Confines commands with `sandbox-exec`.

    It cannot redirect a path, so the literal `/tmp` stays read-only. It can protect a path that does not exist yet.
    """

    def __init__(self) -> None:
        if not os.path.isfile(_PROGRAM):
            raise ConfigError(f"sandbox: this macOS has no {_PROGRAM}. Turn the sandbox off.")

    def wrap(self, argv: Sequence[str], writable: Sequence[Path], protected: Sequence[Path], temp: Path) -> list[str]:
        return [_PROGRAM, *profile_arguments(writable, protected), "--", *argv]

    def running(self, temp: Path) -> bool:
        """Look for a process that has inherited our `TMPDIR`."""
        import psutil  # saves 25 ms until a command has run

        environments = (each.info["environ"] or {} for each in psutil.process_iter(["environ"]))
        return any(Path(env.get("TMPDIR", "")).is_relative_to(temp) for env in environments)


def profile_arguments(writable: Sequence[Path], protected: Sequence[Path]) -> list[str]:
    """Build the profile, in which the last matching rule wins. Paths are parameters, so none is read as a rule."""
    parents = sorted({parent for folder in protected for parent in folder.parents})
    rules = [
        *(("allow file-write*", "subpath", folder) for folder in writable),
        *(("deny file-write*", "subpath", folder) for folder in protected),
        *(("deny file-write-unlink", "literal", folder) for folder in parents),  # which covers renaming
    ]
    profile = f"(version 1)(allow default)(deny file-write*)(allow file-write* {_DEVICES})"
    profile += "".join(f'({effect} ({scope} (param "P{n}")))' for n, (effect, scope, _) in enumerate(rules))
    return ["-p", profile, *(word for n, (*_, path) in enumerate(rules) for word in ("-D", f"P{n}={path}"))]
