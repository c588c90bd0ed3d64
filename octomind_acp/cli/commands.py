"""The command line. Each subcommand's code is loaded only when it is called."""

import argparse
import gc
import sys
from pathlib import Path

from octomind_acp.acp.handshake import SIGN_IN_FLAG
from octomind_acp.acp.stdio import Stdio
from octomind_acp.core.errors import UserError
from octomind_acp.core.version import VERSION


def run(arguments: list[str], stdio: Stdio | None) -> int:
    """`stdio` is given when the protocol's descriptors have been claimed already."""
    # An editor may put the flag in place of the usual arguments, `acp` among them.
    options = _parser(only_acp=stdio is not None).parse_args(
        ["acp", *arguments] if arguments[:1] == [SIGN_IN_FLAG] else arguments
    )
    if options.command == "acp" and not options.sign_in:
        from octomind_acp.cli.serve import serve_editor

        return serve_editor(stdio or Stdio(), options)
    gc.enable()
    try:
        return _set_up(options) if options.command in ("acp", "configure", "login") else _dispatch(options)
    except UserError as error:
        from octomind_acp.cli.screen import Screen

        Screen(sys.stderr).line(f"octomind: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


def _set_up(options: argparse.Namespace) -> int:
    from octomind_acp.cli.configure import Answers, configure, login, sign_in

    if options.command == "acp":
        return sign_in(options.tag, options.model)
    if options.command == "login":
        return login(options.use)
    return configure(Answers(options.provider, options.model, options.url, options.use, options.check))


def _dispatch(options: argparse.Namespace) -> int:
    match options.command:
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
            from octomind_acp.runtime.services import Launch

            return doctor.run(Launch(options.tag, options.model))
        case "trust":
            from octomind_acp.cli import trust

            return trust.run(options.revoke)
        case "tap" if options.words[:1] == ["route"]:
            from octomind_acp.cli import tap_route

            return tap_route.run(options.words[1:])
        case "tap" | "untap":
            from octomind_acp.cli import tap

            return tap.run(options.command, options.words)
        case "tools":
            from octomind_acp.cli import tools

            return tools.run()
        case "editor":
            from octomind_acp.cli import editor

            return editor.run(options.editor)
    _parser().print_help()
    return 0


def _parser(only_acp: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="octomind", description="A coding agent for editors that speak ACP.")
    parser.add_argument("-V", "--version", action="version", version=f"octomind {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    acp = commands.add_parser("acp", help="serve an editor on stdin and stdout")
    acp.add_argument("tag", nargs="?", metavar="TAG", help="the agent: assistant (default), developer, or your role")
    acp.add_argument("-m", "--model", help="provider:model, in place of the configured one")
    acp.add_argument(
        "--sandbox", action="store_true", help="let commands write only to the workspace and a temp folder"
    )
    acp.add_argument(SIGN_IN_FLAG, action="store_true", help="set up a provider in this terminal, and serve nothing")
    first = acp.add_argument_group("the first session").add_mutually_exclusive_group()
    first.add_argument("-n", "--name", help="give it this id, or continue the session that has it")
    first.add_argument("-r", "--resume", metavar="ID", help="continue this session")
    first.add_argument("--resume-recent", action="store_true", help="continue the folder's latest session, if any")
    if only_acp:  # an editor is waiting, and argparse looks up translations for each parser
        return parser
    _add_setup(commands)
    _add_taps(commands)

    trust = commands.add_parser("trust", help="let this folder's tools, scripts and .env apply")
    trust.add_argument("--revoke", action="store_true", help="take that back")
    commands.add_parser("tools", help="list this folder's project tools, and the files that are skipped")

    demo = commands.add_parser("demo", help="watch the agent fix a failing test; needs no key")
    demo.add_argument("-m", "--model", help="a real provider:model, in place of the script")

    kit = commands.add_parser(
        "conformance", help="check any ACP agent", usage="%(prog)s [--json] [--schema FILE] -- COMMAND..."
    )
    kit.add_argument("--json", action="store_true", help="print the results as JSON")
    kit.add_argument("--schema", type=Path, metavar="FILE", help="judge frames by this JSON schema")
    kit.add_argument("agent", nargs="+", metavar="COMMAND", help="the command that starts the agent")
    return parser


def _add_taps(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    forms = ("", "USER/REPO [PATH]", "init USER/REPO [PATH] --agent DOMAIN:NAME", "check [PATH|NAME]", "route FILE ...")
    usage = "\n       ".join(f"%(prog)s {form}" for form in forms)
    tap = commands.add_parser("tap", help="list, add, create or check collections of agents", usage=usage)
    tap.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    commands.add_parser("untap", help="remove a tap").add_argument("words", nargs=1, metavar="USER/REPO")


def _add_setup(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    about = "Asks for what the options leave open. The key is read from the terminal or from stdin."
    configure = commands.add_parser("configure", help="choose a provider and store its key", description=about)
    configure.add_argument("-p", "--provider", help="such as anthropic, openai, openrouter, ollama or local")
    configure.add_argument("-m", "--model", help="the provider's name for the model to use")
    configure.add_argument("--url", help="the server's address")
    configure.add_argument("--no-check", dest="check", action="store_false", help="send nothing to the provider")
    login = commands.add_parser("login", help="sign in to Octohub with a browser")
    for each in (configure, login):
        each.add_argument("--use", action=argparse.BooleanOptionalAction, help="whether to replace the model in use")

    action = commands.add_parser("config", help="show, check or upgrade the settings").add_mutually_exclusive_group()
    action.add_argument("--show", action="store_true", help="print the settings in effect (the default)")
    action.add_argument("--validate", action="store_true", help="report errors, and keys that have no effect")
    action.add_argument("--upgrade", action="store_true", help="rewrite older spellings, after a backup")

    doctor = commands.add_parser("doctor", help="say what is wrong with the set-up")
    doctor.add_argument("tag", nargs="?", metavar="TAG", help="the agent that your editor names, if any")
    doctor.add_argument("-m", "--model", help="the model that your editor names, if any")

    editor = commands.add_parser("editor", help="print the settings for an editor")
    editor.add_argument("editor", choices=("zed", "neovim", "avante", "jetbrains"))
