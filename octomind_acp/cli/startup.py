"""Readies the process for a front end that runs the engine."""

import sys
from argparse import Namespace
from contextlib import suppress

from octomind_acp.host.environment import disable_pydantic_plugins, hide_environment
from octomind_acp.host.installation import guard_imports
from octomind_acp.services.engine import CliOptions

_OPEN_FILES = 10_240


def prepare_process(options: Namespace) -> CliOptions:
    """Prepares the process, and returns the engine's options. Call it once the front end is imported."""
    hide_environment()
    guard_imports()
    disable_pydantic_plugins()
    _allow_many_files()
    return CliOptions(**{key: value for key, value in vars(options).items() if key in CliOptions.__annotations__})


def _allow_many_files() -> None:
    """Raise the limit on open files. Each session holds its log, and the macOS desktop allows only 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
