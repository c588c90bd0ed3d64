"""`octomind acp`: starts the event loop and the server."""

import gc
from argparse import Namespace

import anyio

from octomind_acp.acp.server import serve
from octomind_acp.acp.stdio import Stdio
from octomind_acp.host.environment import hide_environment
from octomind_acp.runtime.services import Launch


def serve_editor(stdio: Stdio, options: Namespace) -> int:
    hide_environment()
    gc.freeze()  # what is loaded stays for good, so no collection needs to look at it
    gc.enable()
    anyio.run(serve, stdio, Launch(options.tag, options.model))
    return 0
