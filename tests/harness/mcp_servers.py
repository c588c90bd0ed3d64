"""Declares the MCP servers in fixtures/mcp, and waits for them to start or end."""

import asyncio
import sys
from contextlib import suppress

import psutil

from harness.paths import REPOSITORY

FIXTURES = REPOSITORY / "fixtures" / "mcp"
WORKSHOP, UNRULY = str(FIXTURES / "workshop.py"), str(FIXTURES / "unruly.py")
TOKEN, KEY = "tok-5f1c9a7e3b2d4c6e8a01", "sk-provider-0123456789"


def pairs(values):
    return [{"name": name, "value": value} for name, value in values.items()]


def stdio(name, script, **env):
    return {"name": name, "command": sys.executable, "args": [script], "env": pairs(env)}


def table(name, script, more=""):
    return f"[[mcp.servers]]\nname = '{name}'\ncommand = '{sys.executable}'\nargs = ['{script}']\n{more}\n"


async def ready(editor, name):
    """Enabling what is enabled waits until it has started or failed."""
    return (await editor.prompt(f"/mcp enable {name}")).text


async def gone(pid):
    with suppress(psutil.NoSuchProcess):
        async with asyncio.timeout(30):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(0.02)


def saved(data):
    return b"".join(path.read_bytes() for path in data.rglob("*") if path.is_file()).decode(errors="replace")
