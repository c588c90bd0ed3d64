"""`/mcp`: reads the command's words, and signs in and out."""

import shlex
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import anyio

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import UserError
from octomind_acp.core.feature import CommandResult, ScriptOutput
from octomind_acp.core.markdown import code
from octomind_acp.core.messages import new_id
from octomind_acp.core.tool import ToolResult
from octomind_acp.features.mcp.control import Control
from octomind_acp.features.mcp.launch import secrets_among
from octomind_acp.features.mcp.roster import Roster
from octomind_acp.features.mcp.server import Server

_USAGE = (
    "Use `/mcp`, `/mcp add NAME COMMAND [ARGS]`, `/mcp add NAME [sse] URL`, or "
    "`/mcp enable|disable|restart|remove|persist|unpersist|login|logout NAME`."
)


async def run_command(
    text: str, roster: Roster, control: Control, perform: Callable[[Json], Awaitable[ToolResult]]
) -> CommandResult:
    """Raises UserError."""
    roster.sync()
    match text.split(maxsplit=1):
        case [] | ["list"]:
            return CommandResult(await control.listing())
        case ["login", name]:
            await _sign_in(_web_server(control, name), roster)
            return CommandResult(await control.outcome(name))
        case ["logout", name]:
            await _sign_out(_web_server(control, name))
            return CommandResult(f"Signed out.\n\n{await control.outcome(name)}")
        case ["add", rest]:
            return _answer(await perform(_addition(rest)))
        case ["enable" | "disable" | "restart" | "remove" | "persist" | "unpersist" as action, name]:
            control.member(name)
            return _answer(await perform({"action": action, "name": name}))
    raise UserError(_USAGE)


def _answer(result: ToolResult) -> CommandResult:
    """Report a change. One that failed or was denied is no answer in a pipe, and fails the run."""
    return CommandResult(result.text, script_output=ScriptOutput(True, "", "") if result.failed else None)


def typed_secrets(text: str) -> set[str]:
    """Also in a line that will be refused, since that is saved too."""
    try:
        return secrets_among(_words(text))
    except ValueError:
        return secrets_among([word.strip("'\"") for word in text.split()])


def _words(text: str) -> list[str]:
    """Raises ValueError."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # a backslash is part of a Windows path
    return list(lexer)


def _addition(text: str) -> Json:
    try:
        name, *words = _words(text)
    except ValueError:
        raise UserError("A quote is not closed.") from None
    match words:
        case [url] if "://" in url:
            return {"action": "add", "name": name, "url": url}
        case ["http" | "sse" as transport, url] if "://" in url:
            return {"action": "add", "name": name, "server_type": transport, "url": url}
        case [command, *args]:
            return {"action": "add", "name": name, "command": command, "args": args}
    raise UserError(_USAGE)


def _web_server(control: Control, name: str) -> Server:
    member = control.member(name)
    if not member.server:
        raise UserError(f"{name} is {member.idle}.")
    if not member.server.launch.may_sign_in:
        raise UserError(f"{name} has no sign-in: that is for a server with a URL and no Authorization header.")
    return member.server


async def _sign_in(server: Server, roster: Roster) -> None:
    user, name, elicitation = roster.user, server.launch.name, new_id()
    accepted = False

    async def show_url(url: str) -> bool:
        nonlocal accepted
        if "url" in user.elicits:
            message = f"Sign in to the MCP server {name}."
            answer = await user.elicit({"mode": "url", "message": message, "url": url, "elicitationId": elicitation})
            accepted = answer.action == "accept"
            return accepted
        user.say(f"To sign in to the MCP server {code(name)}, open <{url}>")
        _open_browser(url, roster.setup.child_env)
        return True

    server.start(show_url)
    try:
        await server.settled()
    finally:
        if accepted:
            user.elicitation_ended(elicitation)
        if server.busy and server.holders:  # the user cancelled, so nobody is waiting for that page
            server.start()


async def _sign_out(server: Server) -> None:
    def forget_tokens() -> None:
        from octomind_acp.features.mcp.oauth import forget  # it loads the SDK, so this runs in a thread

        forget(server.launch.url, server.launch.data_dir)

    await anyio.to_thread.run_sync(forget_tokens)
    server.start()


def _open_browser(url: str, env: Mapping[str, str]) -> None:
    """From a process of its own, so that the browser gets neither our keys nor our stdio, and may outlive us."""
    if url.startswith(("http://", "https://")):
        quiet, argv = subprocess.DEVNULL, [sys.executable, "-I", "-m", "webbrowser", "-t", url]
        with suppress(OSError, ValueError):
            subprocess.Popen(argv, stdin=quiet, stdout=quiet, stderr=quiet, env=env, start_new_session=True)
