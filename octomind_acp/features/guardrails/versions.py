"""Which rules are in force as the guardrails file changes, breaks or goes."""

import os
import re
from dataclasses import replace
from pathlib import Path

from octomind_acp.config.guardrails import Guard, Hook, Pipe, Rules, Validator, parse_rules, read_rules
from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import printable
from octomind_acp.core.errors import PromptRejectedError
from octomind_acp.core.interfaces import State
from octomind_acp.core.markdown import code
from octomind_acp.core.trust import TrustItem
from octomind_acp.features.guardrails.trust import link_item, script_items
from octomind_acp.host.workspace import Workspace

_MOST_NAMED = 10
_NO_READS = "guard = [{match = 'filesystem-read', message = 'Nothing is read until the user repairs the guardrails.'}]"
_PIPE = re.compile(r"""^[ \t\["']*pipes?\b""", re.IGNORECASE | re.MULTILINE)


class Versions:
    """Keeps the good text that a turn began with, and the latest since, in the session's state.

    There they outlive a restart and a change of config.
    """

    def __init__(self, folder: Path, below: str, workspace: Workspace, ctx: FeatureContext, state: State) -> None:
        """`below` is the path from the file's folder to the session's."""
        self._folder, self._below, self._path = folder, below, folder / GUARDRAILS
        self._workspace, self._ctx, self._state = workspace, ctx, state
        self._key = f"texts {below}".rstrip()

    def trust_items(self) -> list[TrustItem]:
        link = link_item(self._folder, self._workspace.holds_secrets) if self._exists() else None
        return [*filter(None, [link]), *script_items(self._read().scripted)]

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
            self._state.put(self._key, texts)
        if new_turn or not kept:
            return rules
        return replace(self._last_good(), targets=rules.targets, slips=rules.slips, text=rules.text)

    def _never_good(self, broken: Rules, new_turn: bool) -> Rules:
        """With no good version to go by, hold back from the model whatever the text may have meant to keep from it."""
        file = TrustItem(GUARDRAILS, GUARDRAILS, folder=self._folder)
        if new_turn and _PIPE.search(broken.text) and self._ctx.trust.allows(file):
            raise PromptRejectedError(f"The message was not sent, since it may need a pipe. Repair {broken.fault}")
        if "filesystem-read" in broken.text.lower():
            return replace(broken, guards=parse_rules(self._path, _NO_READS, self._below).guards)
        return broken

    def _read(self) -> Rules:
        """A broken file stands for the last good rules, with its fault and its text."""
        if not self._exists():
            return Rules()
        if (link := link_item(self._folder, self._workspace.holds_secrets)) and not self._ctx.trust.allows(link):
            cause = "which is outside the project or may hold secrets; only a trusted link is followed (/trust)"
            rules = Rules(fault=f"{self._path}: it is a link to {os.path.realpath(self._path)}, {cause}")
        else:
            rules = read_rules(self._path, self._below)
        return replace(self._last_good(), fault=rules.fault, text=rules.text) if rules.fault else rules

    def _exists(self) -> bool:
        """A file that cannot be reached is broken, not gone."""
        try:
            os.lstat(self._path)
        except OSError as error:
            return not isinstance(error, FileNotFoundError | NotADirectoryError)
        return True

    def _texts(self) -> list[str]:
        return list(self._state.get(self._key) or ())

    def _last_good(self) -> Rules:
        """As within a turn, a later version only adds guards."""
        versions = [parse_rules(self._path, text, self._below) for text in self._texts()] or [Rules()]
        guards = dict.fromkeys(guard for version in versions for guard in version.guards)
        return replace(versions[0], guards=list(guards), targets=[], slips=[])

    def _tell_of_losses(self, rules: Rules) -> None:
        former, present = self._last_good(), set(rules.every)
        if not (lost := [_named(rule) for rule in former.every if rule not in present]):
            return
        more = f", and {len(lost) - _MOST_NAMED} more" if len(lost) > _MOST_NAMED else ""
        what = "has changed, and these rules were removed or rewritten" if self._exists() else "is gone, with its rules"
        label = code(self._workspace.label(self._path))
        self._ctx.warn(printable(f"{label} {what}: {', '.join(lost[:_MOST_NAMED])}{more}."))


def _named(rule: Guard | Pipe | Hook | Validator) -> str:
    name = str(rule.match) if isinstance(rule, Guard) else rule.script if isinstance(rule, Hook) else rule.name
    return f"the {type(rule).__name__.lower()} {code(name)}"
