"""Which rules are in force as the guardrails file changes, breaks or goes."""

import os
import re
from dataclasses import replace
from pathlib import Path

from octomind_acp.config.guardrails import Guard, Hook, Pipe, Rules, Validator, parse_rules, read_rules
from octomind_acp.core.codec import printable
from octomind_acp.core.errors import PromptRejectedError
from octomind_acp.core.feature import Upkeep
from octomind_acp.core.markdown import code
from octomind_acp.core.seams import State
from octomind_acp.host.workspace import Workspace

_MOST_NAMED = 10
_NO_READS = "guard = [{match = 'filesystem-read', message = 'Nothing is read until the user repairs the guardrails.'}]"
_PIPE = re.compile(r"""^[ \t\["']*pipes?\b""", re.IGNORECASE | re.MULTILINE)


class Versions:
    """Keeps the good text that a turn began with, and the latest since, in the session's state.

    There they outlive a restart and a change of config.
    """

    def __init__(self, path: Path, workspace: Workspace, upkeep: Upkeep, state: State) -> None:
        self._path, self._workspace, self._upkeep, self._state = path, workspace, upkeep, state

    def ships(self) -> list[str]:
        lines = [f"{rule.script}, a guardrail {type(rule).__name__.lower()}" for rule in self._read().scripted]
        if foreign := self._foreign():
            lines.append(f"{self._workspace.label(self._path)}, a link to {foreign}, and any script that it names")
        return list(dict.fromkeys(lines))

    def take(self, new_turn: bool) -> Rules:
        """The rules in force. Those that are gone lapse with the user's next message, so that is when they are told.

        Raises PromptRejectedError at a new turn whose message may have been meant for a pipe.
        """
        rules, kept = self._read(), self._texts()
        if rules.fault:
            return rules if kept else self._never_good(rules, new_turn)
        if new_turn:
            self._tell_of_losses(rules)
        texts = [*([] if new_turn else kept[:1]), rules.text]
        if (texts := list(dict.fromkeys(filter(None, texts)))) != kept:
            self._state.put("texts", texts)
        if new_turn or not kept:
            return rules
        return replace(self._last_good(), targets=rules.targets, slips=rules.slips, text=rules.text)

    def _never_good(self, broken: Rules, new_turn: bool) -> Rules:
        """With no good version to go by, hold back from the model whatever the text may have meant to keep from it."""
        if new_turn and _PIPE.search(broken.text) and self._upkeep.trusted():
            raise PromptRejectedError(f"The message was not sent, since it may need a pipe. Repair {broken.fault}")
        if "filesystem-read" in broken.text.lower():
            return replace(broken, guards=parse_rules(self._path, _NO_READS).guards)
        return broken

    def _read(self) -> Rules:
        """A broken file stands for the last good rules, with its fault and its text."""
        if not self._exists():
            return Rules()
        if (foreign := self._foreign()) and not self._upkeep.trusted():
            cause = "which is outside the project or may hold secrets; only a trusted project's is followed (/trust)"
            rules = Rules(fault=f"{self._path}: it is a link to {foreign}, {cause}")
        else:
            rules = read_rules(self._path)
        return replace(self._last_good(), fault=rules.fault, text=rules.text) if rules.fault else rules

    def _exists(self) -> bool:
        """A file that cannot be reached is broken, not gone."""
        try:
            os.lstat(self._path)
        except OSError as error:
            return not isinstance(error, FileNotFoundError | NotADirectoryError)
        return True

    def _foreign(self) -> Path | None:
        """Where the file leads, if a clone has no business with that place. The link may be its folder."""
        cwd = self._workspace.cwd
        real, root = Path(os.path.realpath(self._path)), Path(os.path.realpath(cwd))
        linked = real != root / self._path.relative_to(cwd)
        return real if linked and (not real.is_relative_to(root) or self._workspace.holds_secrets(real)) else None

    def _texts(self) -> list[str]:
        return list(self._state.get("texts") or ())

    def _last_good(self) -> Rules:
        """As within a turn, a later version only adds guards."""
        versions = [parse_rules(self._path, text) for text in self._texts()] or [Rules()]
        guards = dict.fromkeys(guard for version in versions for guard in version.guards)
        return replace(versions[0], guards=list(guards), targets=[], slips=[])

    def _tell_of_losses(self, rules: Rules) -> None:
        former, present = self._last_good(), set(rules.every)
        if not (lost := [_named(rule) for rule in former.every if rule not in present]):
            return
        more = f", and {len(lost) - _MOST_NAMED} more" if len(lost) > _MOST_NAMED else ""
        what = "has changed, and these rules were removed or rewritten" if self._exists() else "is gone, with its rules"
        label = code(self._workspace.label(self._path))
        self._upkeep.warn(printable(f"{label} {what}: {', '.join(lost[:_MOST_NAMED])}{more}."))


def _named(rule: Guard | Pipe | Hook | Validator) -> str:
    name = str(rule.match) if isinstance(rule, Guard) else rule.script if isinstance(rule, Hook) else rule.name
    return f"the {type(rule).__name__.lower()} {code(name)}"
