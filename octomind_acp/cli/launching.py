"""Readies the process for a front end that runs the engine."""

import gc
import sys
from argparse import Namespace
from contextlib import suppress
from types import ModuleType

from octomind_acp.host.environment import hide_environment
from octomind_acp.host.installation import guard_imports
from octomind_acp.services.engine import CliOptions

_OPEN_FILES = 10_240


def launching(options: Namespace) -> CliOptions:
    """Call this once the front end is imported."""
    hide_environment()
    guard_imports()
    _skip_pydantic_plugins()
    _allow_many_files()
    gc.freeze()  # what is loaded stays for good, so no collection needs to look at it
    gc.enable()
    return CliOptions(**{key: value for key, value in vars(options).items() if key in CliOptions.__annotations__})


def _skip_pydantic_plugins() -> None:
    """A plugin such as Logfire's would be shown every prompt, and looking for plugins takes 15 ms.

    PYDANTIC_DISABLE_PLUGINS saves little of that time, and commands would inherit it.
    """
    loader = sys.modules["pydantic.plugin._loader"] = ModuleType("pydantic.plugin._loader")
    loader.__dict__["get_plugins"] = tuple


def _allow_many_files() -> None:
    """Each open session holds its log, and a program started from the macOS desktop may open only 256 files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
