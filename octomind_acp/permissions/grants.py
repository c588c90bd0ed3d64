"""Decides what "always allow" remembers of a call, and which later calls that covers."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, assert_never

from octomind_acp.core.codec import printable
from octomind_acp.core.markdown import code
from octomind_acp.core.record import record
from octomind_acp.core.tool import Access
from octomind_acp.host.git import is_vast

Scope = Literal["command", "prefix", "background", "edit", "file", "folder", "named", "trust", "capability"]

_LONGEST_TARGET = 4000
_LONGEST_NAMED = 80  # characters of a command that a button can show
# The arguments that may be added. Options are named one by one, since `--output` writes and `--help` runs a viewer.
_OPERAND = r"[^-].*|--"
# After one of these, the same words may act elsewhere or run another program.
_AFFECTS_LATER_COMMANDS = (
    r"cd|pushd|popd|\.|source|eval|exec|builtin|command|export|declare|typeset|local|readonly|unset|read|printf|set"
    r"|shopt|alias|hash|enable|trap|umask"
)
_HARMLESS = {
    ("git", "status"): rf"{_OPERAND}|-[sb]+|-u(no|all)?|--(short|long|branch|ignored|porcelain(=v[12])?)",
    ("git", "log"): rf"{_OPERAND}|-n|-n?\d+|--(oneline|graph|decorate|all|stat|name-only|name-status|max-count=\d+)",
}


@record
class Grant:
    """A saved "always allow" answer.

    `target` is a command line, a path with its links resolved, the subject of an Access, or a name and a digest.
    """

    scope: Scope
    target: str
    folder: str = ""  # where in the project it holds, for a command given below the root

    def describe(self) -> str:
        """Say in Markdown what the grant covers."""
        return self._what(code(visible(self.target))) + (f" from {code(visible(self.folder))}" if self.folder else "")

    def _what(self, subject: str) -> str:
        match self.scope:
            case "command" | "named":
                return subject
            case "prefix":
                return f"{subject} plus names and listing options"
            case "background":
                return f"{subject} in the background"
            case "edit":
                return f"changes to {subject}"
            case "file":
                return f"reading {subject}"
            case "folder":
                return f"reading under {subject}"
            case "trust":
                return f"the tools in {subject}, and its scripts, servers and `.env` as you last trusted them"
            case "capability":
                name, _, digest = visible(self.target).partition(" ")
                return f"what the capability {code(name)} runs (digest {code(digest[:8])}), in every project"
            case _:
                assert_never(self.scope)

    def offer(self, project: Path) -> str:
        """Return the label of the button that gives this grant."""
        if self.scope == "trust":
            return "Always trust this project"
        if self.scope == "capability":
            return "Always allow exactly this, in every project"
        subject = visible(self.target) if self.scope == "named" else f"“{visible(self.target)}”"  # no Markdown here
        if self.scope == "edit" and Path(self.target).is_relative_to(project):
            subject = visible(Path(self.target).relative_to(project).as_posix())
        elif self.scope in ("command", "prefix", "background") and len(self.target) > _LONGEST_NAMED:
            subject = "this exact command"
        return f"Always allow {self._what(subject)} in this project"


def grant_for(access: Access) -> Grant | None:
    """Return the narrow grant that covers a call, if there is a sound one."""
    target = access.target
    if len(target) > _LONGEST_TARGET or printable(target) != target:
        return None
    match access.mode, access.zone:
        case "run", "workspace" if access.shell:
            if access.background:
                return Grant("background", target)
            return Grant("prefix" if _is_harmless_listing(_single_command(target, access)) else "command", target)
        case "run" | "query", "workspace" if access.subject:
            return Grant("named", access.subject)
        case "trust", _ if access.subject:
            return Grant("capability", f"{access.subject} {target}")
        case "trust", _:
            return Grant("trust", target)
        case "write", "workspace":
            return Grant("edit", target)
        case "read", "outside" if os.path.isfile(target):
            return Grant("file", target)
        case "read", "outside" if os.path.isdir(target) and not is_vast(Path(target)):
            return Grant("folder", target)
    return None


def covers(grants: Sequence[Grant], access: Access) -> bool:
    """Say whether the grants allow a call. Secret and guarded paths are never covered, even by an older grant."""
    match access.mode, access.zone:
        case "run", "workspace" if access.shell:
            scopes = ("background",) if access.background else ("command", "prefix")
            return _covers_line([grant for grant in grants if grant.scope in scopes], access)
        case "trust", _ if not access.subject:  # a project is asked about only when its grant does not suffice
            return False
        case "run" | "query" | "trust" | "write", "workspace":
            return grant_for(access) in grants
        case "read", "outside":
            folders = (grant.target for grant in grants if grant.scope == "folder")
            return Grant("file", access.target) in grants or any(map(Path(access.target).is_relative_to, folders))
    return False


def _covers_line(grants: Sequence[Grant], access: Access) -> bool:
    if any(grant.target == access.target for grant in grants):
        return True
    if not grants or not (commands := _commands(access.target, access)):
        return False
    if len(commands) > 1 and any(re.fullmatch(_AFFECTS_LATER_COMMANDS, words[0]) for words in commands):
        return False
    return all(any(_covers_words(grant, words, access) for grant in grants) for words in commands)


def _covers_words(grant: Grant, words: tuple[str, ...], access: Access) -> bool:
    granted = _single_command(grant.target, access)
    if granted and grant.scope == "prefix" and _is_harmless_listing(words):
        return words[: len(granted)] == granted
    return words == granted


def _is_harmless_listing(words: tuple[str, ...]) -> bool:
    """Say whether this is a listing command of git whose arguments cannot make it write or run anything.

    The granted arguments count too: after a granted `--output`, a mere name would be written to.
    """
    harmless = next((pattern for start, pattern in _HARMLESS.items() if words[: len(start)] == start), None)
    return harmless is not None and all(re.fullmatch(harmless, word) for word in words[2:])


def _single_command(line: str, access: Access) -> tuple[str, ...]:
    """Return the words of a line, or none for a compound line, whose grant says nothing of its parts."""
    commands = _commands(line, access)
    return commands[0] if len(commands) == 1 else ()


def _commands(line: str, access: Access) -> tuple[tuple[str, ...], ...]:
    if access.shell not in ("bash", "sh"):
        return ()
    from octomind_acp.host.shell_syntax import plain_commands  # saves loading tree-sitter and its grammar

    return plain_commands(line) or ()


def visible(text: str) -> str:
    """Escape unprintable characters, so that no newline passes for a space and no direction mark reorders text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
