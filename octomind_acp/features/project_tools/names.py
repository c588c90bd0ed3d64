"""Says what a project tool loses when its name is taken."""

from collections.abc import Collection
from typing import NamedTuple

from octomind_acp.core.codec import printable
from octomind_acp.core.markdown import code
from octomind_acp.features.project_tools.folder import FOLDER, Contents
from octomind_acp.features.project_tools.header import Header

# Listed here since `octomind tools` has no session to ask. A test compares them with what a session offers.
_TOOLS = (
    "ask_user capability fetch forget mcp memorize monitor plan recall remember schedule semantic_search shell "
    "skill tap text_editor view"
)
_COMMANDS = (
    "capability compact context done effort git-workflow help info learning loglevel mcp mode model permissions "
    "plan programming-go programming-java programming-python programming-rust programming-shell "
    "programming-typescript prompt rename role schedule share skill status stop trust undo workflow writing-tests"
)
BUILT_IN_TOOLS, BUILT_IN_COMMANDS = frozenset(_TOOLS.split()), frozenset(_COMMANDS.split())


class Standing(NamedTuple):
    tools: dict[str, Header]
    commands: list[str]  # the tools that get one
    reports: list[str]  # a sentence on each file that is skipped or loses something


def settle_names(contents: Contents, taken: Collection[str]) -> Standing:
    """`taken` has the names of the other tools and commands that come first."""
    standing = Standing({}, [], [f"{label(name)} is skipped. {reason}" for name, reason in contents.skipped.items()])
    commands = set(BUILT_IN_COMMANDS)
    for name, header in contents.headers.items():
        if name in BUILT_IN_TOOLS:
            standing.reports.append(f"{label(name)} is skipped. A built-in tool has that name.")
            continue
        standing.tools[name] = header
        if name.lower() in commands or not name[0].isalpha():
            cause = f"/{name.lower()} is taken" if name[0].isalpha() else "a command must start with a letter"
            standing.reports.append(f"{label(name)} has no slash command, since {cause}. The model can still call it.")
            continue
        commands.add(name.lower())
        standing.commands.append(name)
        if name in taken or name.lower() in taken:
            standing.reports.append(f"{label(name)} gives way to another tool or command of that name.")
    return standing


def label(name: str) -> str:
    return code(printable(f"{FOLDER}/{name}"))
