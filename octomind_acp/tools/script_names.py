"""Says what a project tool loses when its name is taken."""

from collections.abc import Collection
from typing import NamedTuple

from octomind_acp.core.codec import printable
from octomind_acp.core.markdown import code
from octomind_acp.tools.script_folder import FOLDER, Contents
from octomind_acp.tools.script_header import Header

# Listed here since `octomind tools` has no session to ask. A test compares them with what a session offers.
BUILT_IN_TOOLS = frozenset(
    {"ask_user", "capability", "fetch", "mcp", "plan", "semantic_search", "shell", "skill", "text_editor", "view"}
    | {"schedule"}
    | {"monitor"}
    | {"recall"}
    | {"forget", "memorize", "remember"}
    | {"tap"}
)
BUILT_IN_COMMANDS = frozenset(
    {"capability", "context", "effort", "help", "info", "loglevel", "mcp", "mode", "model"}
    | {"permissions", "plan", "prompt", "rename", "role", "schedule", "status", "trust", "undo"}
    | {"stop"}
    | {"share"}
    | {"learning"}
    | {"compact", "done"}
    | {"skill", "git-workflow", "writing-tests"}
    | {f"programming-{language}" for language in ("go", "java", "python", "rust", "shell", "typescript")}
)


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
