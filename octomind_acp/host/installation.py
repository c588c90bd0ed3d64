"""Notices that Octomind's own files were replaced while it runs, so that no process mixes two versions."""

import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder

from octomind_acp.core.errors import UpgradedError

_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_PACKAGE = "octomind_acp"
_VERSION_MODULE = f"{_PACKAGE}.core.version"  # every installer rewrites it, and an edit in a checkout does not
# Processes must be ended after an upgrade too. These import nothing else of ours, so any version of them serves.
_STANDALONE = (f"{_PACKAGE}.host.process_tree", f"{_PACKAGE}.host.process_job")


class _ImportGuard:
    """An import finder that finds nothing itself, and refuses a late import that would load another version."""

    def __init__(self) -> None:
        self._paths = dict(_sources(_ROOT, _PACKAGE))
        self._signatures = {module: _signature(path) for module, path in self._paths.items()}

    def has_changed(self, module: str) -> bool:
        return module in self._paths and _signature(self._paths[module]) != self._signatures[module]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in self._paths:
            if name not in _STANDALONE and self.has_changed(name):
                raise UpgradedError
        elif self.has_changed(_VERSION_MODULE) and not PathFinder.find_spec(name, path):
            raise UpgradedError  # the upgrade took a library away
        return None


def guard_imports() -> None:
    """Note the installed files as they are now. From here on, importing one that has changed raises UpgradedError."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _ImportGuard())


def require_same_version(*modules: str) -> None:
    """Raise UpgradedError after an upgrade, or if one of `modules`, which a child process is to run, has changed."""
    for guard in sys.meta_path:
        if isinstance(guard, _ImportGuard) and any(map(guard.has_changed, (_VERSION_MODULE, *modules))):
            raise UpgradedError


def _sources(folder: str, package: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the path of each module in a package."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield f"{package}.{entry.name[:-3]}".removesuffix(".__init__"), entry.path
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path, f"{package}.{entry.name}")


def _signature(path: str) -> str | None:
    """Return a file's time and size. They are compared with no clock, since some installers keep the build's times."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_mtime_ns} {status.st_size}"
