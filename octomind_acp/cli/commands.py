"""The command line. Each subcommand's code is loaded only when it is called."""

import argparse
import os
import sys

from octomind_acp.acp.handshake import SIGN_IN_FLAG
from octomind_acp.acp.stdio import Stdio
from octomind_acp.cli.parsers import ON_STDIN, parse
from octomind_acp.core.errors import UserError


def run(arguments: list[str], stdio: Stdio | None) -> int:
    """`stdio` is given when the protocol's descriptors have been claimed already."""
    options = parse(_with_command(arguments), only_acp=stdio is not None)
    if options.command == "acp" and not options.sign_in:
        return _serve_editor(stdio or Stdio(), options)
    try:
        if options.command in ("run", "workflow", "trust", "tools"):
            _require_cwd()
        if options.command in ("run", "workflow", "server"):
            return _run_engine(options)
        return _set_up(options) if options.command in ("acp", "configure", "login") else _dispatch(options)
    except UserError as error:
        from octomind_acp.cli.screen import Screen

        Screen(sys.stderr).line(f"octomind: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


def _require_cwd() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise UserError("The current folder no longer exists. Change to one that does.") from None


def _with_command(arguments: list[str]) -> list[str]:
    if arguments[:1] == [SIGN_IN_FLAG]:  # an editor may put the flag in place of the usual arguments, `acp` among them
        return ["acp", *arguments]
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help", "-V", "--version")):
        return ["run", *arguments]
    return arguments


def _serve_editor(stdio: Stdio, options: argparse.Namespace) -> int:
    import anyio

    from octomind_acp.acp.server import serve
    from octomind_acp.cli.launching import launching

    anyio.run(serve, stdio, launching(options))
    return 0


def _run_engine(options: argparse.Namespace) -> int:
    if options.command == "server":
        from octomind_acp.cli import server

        return server.run(options)
    if options.command == "workflow":
        from octomind_acp.cli import workflow

        return workflow.run(options)
    if _is_prompt(options.tag or ""):
        print(f"octomind: There is no agent {options.tag[:60]!r}. {ON_STDIN}", file=sys.stderr)
        return 2
    unattended = options.format or options.schema or options.daemon or options.hook
    if not unattended and os.isatty(0) and os.isatty(1):
        from octomind_acp.cli import terminal

        return terminal.run(options)
    from octomind_acp.cli import pipe

    return pipe.run(options)


def _is_prompt(tag: str) -> bool:
    """Only a role of the user's own can have a space in its name."""
    if " " not in tag:
        return False
    from octomind_acp.config.loading import load_config  # it brings pydantic

    return all(role.name != tag for role in load_config(os.environ).settings.roles)


def _set_up(options: argparse.Namespace) -> int:
    from octomind_acp.cli.configure import Answers, configure, login, sign_in

    if options.command == "acp":
        return sign_in(options.tag, options.model)
    if options.command == "login":
        return login(options.use)
    return configure(Answers(options.provider, options.model, options.url, options.use, options.check))


def _dispatch(options: argparse.Namespace) -> int:
    match options.command:
        case "send":
            from octomind_acp.cli import send

            return send.run(options)
        case "sessions":
            from octomind_acp.cli import sessions

            return sessions.run(options)
        case "demo":
            from octomind_acp.cli import demo

            return demo.run(options.model)
        case "conformance":
            from octomind_acp.cli import conformance

            return conformance.run(options.agent, options.schema, options.json)
        case "config":
            from octomind_acp.cli import config

            return config.upgrade() if options.upgrade else config.validate() if options.validate else config.show()
        case "doctor":
            from octomind_acp.cli import doctor
            from octomind_acp.services.engine import CliOptions

            return doctor.download() if options.download else doctor.run(CliOptions(options.tag, options.model))
        case "trust":
            from octomind_acp.cli import trust

            return trust.run(options.revoke)
        case "tap" if options.words[:1] == ["route"]:
            from octomind_acp.cli.taps import route

            return route.run(options.words[1:])
        case "tap" | "untap":
            from octomind_acp.cli.taps import command

            return command.run(options.command, options.words)
        case "tools":
            from octomind_acp.cli import tools

            return tools.run()
        case "editor":
            from octomind_acp.cli import editor

            return editor.run(options.editor)
    raise AssertionError(options.command)
