"""`octomind acp`: starts the event loop and the server."""

import gc
import sys
from argparse import Namespace
from types import ModuleType

import anyio

from octomind_acp.acp.server import serve
from octomind_acp.acp.stdio import Stdio
from octomind_acp.host.environment import hide_environment
from octomind_acp.runtime.services import Launch


def serve_editor(stdio: Stdio, options: Namespace) -> int:
    hide_environment()
    _skip_pydantic_plugins()
    gc.freeze()  # what is loaded stays for good, so no collection needs to look at it
    gc.enable()
    anyio.run(serve, stdio, Launch(options.tag, options.model))
    return 0


def _skip_pydantic_plugins() -> None:
    """A plugin such as Logfire's would be shown every prompt, and looking for plugins takes 15 ms.

    PYDANTIC_DISABLE_PLUGINS saves little of that time, and commands would inherit it.
    """
    loader = sys.modules["pydantic.plugin._loader"] = ModuleType("pydantic.plugin._loader")
    loader.__dict__["get_plugins"] = tuple
