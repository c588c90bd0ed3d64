"""The command line. Each subcommand's code is loaded only when it is called."""

import argparse
import gc
import sys
from pathlib import Path

from octomind_acp.acp.stdio import Stdio
from octomind_acp.core.errors import UserError
from octomind_acp.core.version import VERSION


def run(arguments: list[str], stdio: Stdio | None) -> int:
    """`stdio` is given when the protocol's descriptors have been claimed already."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command == "acp":
        from octomind_acp.cli.serve import serve_editor

        return serve_editor(stdio or Stdio(), options)
    gc.enable()
    try:
        if options.command == "demo":
            from octomind_acp.cli import demo

            return demo.run(options.model)
        if options.command == "conformance":
            from octomind_acp.cli import conformance

            return conformance.run(options.agent, options.schema, options.json)
    except UserError as error:
        print(f"octomind: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    parser.print_help()
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="octomind", description="A coding agent for editors that speak ACP.")
    parser.add_argument("-V", "--version", action="version", version=f"octomind {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    acp = commands.add_parser("acp", help="serve an editor on stdin and stdout")
    acp.add_argument("tag", nargs="?", metavar="TAG", help="the agent: assistant (default), developer, or your role")
    acp.add_argument("-m", "--model", help="provider:model, in place of the configured one")
    first = acp.add_argument_group("the first session").add_mutually_exclusive_group()
    first.add_argument("-n", "--name", help="give it this id, or continue the session that has it")
    first.add_argument("-r", "--resume", metavar="ID", help="continue this session")
    first.add_argument("--resume-recent", action="store_true", help="continue the folder's latest session, if any")

    demo = commands.add_parser("demo", help="watch the agent fix a failing test; needs no key")
    demo.add_argument("-m", "--model", help="a real provider:model, in place of the script")

    kit = commands.add_parser(
        "conformance", help="check any ACP agent", usage="%(prog)s [--json] [--schema FILE] -- COMMAND..."
    )
    kit.add_argument("--json", action="store_true", help="print the results as JSON")
    kit.add_argument("--schema", type=Path, metavar="FILE", help="judge frames by this JSON schema")
    kit.add_argument("agent", nargs="+", metavar="COMMAND", help="the command that starts the agent")
    return parser
