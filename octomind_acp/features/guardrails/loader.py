"""Decides which rules are in force as the guardrails files change, break or are deleted."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from octomind_acp.config.guardrails import Guard, Hook, Pipe, Rules, Validator, combined, parse_rules, read_rules
from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import printable
from octomind_acp.core.errors import PromptRejectedError
from octomind_acp.core.interfaces import Capabilities, State
from octomind_acp.core.markdown import code
from octomind_acp.core.tool import ToolSpec
from octomind_acp.core.trust import TrustItem
from octomind_acp.features.guardrails.guards import Guards, why_never
from octomind_acp.features.guardrails.scripts import Scripts
from octomind_acp.features.guardrails.state import RuleFile
from octomind_acp.features.guardrails.trust import link_item, script_items

_MOST_NAMED = 10
_NO_READS = "guard = [{match = 'filesystem-read', message = 'Nothing is read until the user repairs the guardrails.'}]"
_PIPE = re.compile(r"""^[ \t\["']*pipes?\b""", re.IGNORECASE | re.MULTILINE)


class RuleLoader:
    """Reads all of a session's rules. `evolved` is the file of the guards that came from memories."""

    def __init__(self, ctx: FeatureContext, state: State, files: Sequence[RuleFile], evolved: Path | None) -> None:
        self._ctx, self._state, self._evolved = ctx, state, evolved
        self._files = [_FileLoader(file, ctx, state) for file in files]
        self._rules = Rules()  # as they were last read
        self._needs_review = False
        self._warnings: set[str] = set()  # those already shown

    def trust_items(self) -> list[TrustItem]:
        return [item for file in self._files for item in file.trust_items()]

    def read(self, guards: Guards | None, new_turn: bool) -> Guards:
        """Read the files, and return their guards added to those in force. Raises PromptRejectedError."""
        rules = combined([file.load(new_turn) for file in self._files])
        if self._evolved:  # it gives only guards, which come after the project's own
            rules = replace(rules, guards=[*rules.guards, *read_rules(self._evolved).guards])
        self._rules, self._needs_review = rules, True
        if rules.fault:
            self._ctx.warn(printable(f"Edits and commands are blocked until you repair {rules.fault}"))
        if not guards:
            return Guards(rules, self._ctx, self._state)
        guards.add(rules)
        return guards

    def pin_scripts(self) -> Scripts:
        """Return the scripts of the rules that were last read, as they are now."""
        return Scripts(self._rules, self._ctx, self._state)

    def warn_of_ineffective_rules(self, tools: Sequence[ToolSpec]) -> None:
        """Warn once of each rule that can have no effect, if the rules have been read since the last call."""
        if not self._needs_review:
            return
        rules, capabilities, self._needs_review = self._rules, self._ctx.features.get(Capabilities), False
        never = [f"{at}: {why}" for at, target in rules.targets if (why := why_never(target, tools, capabilities))]
        if new := [text for text in dict.fromkeys([*rules.warnings, *never]) if text not in self._warnings]:
            self._warnings.update(new)
            self._ctx.warn(printable("\n\n".join(new)))


class _FileLoader:
    """Reads the rules of one file.

    It saves the valid text that a turn began with, and the latest since, in the session's state, where they outlive a
    restart and a change of config.
    """

    def __init__(self, file: RuleFile, ctx: FeatureContext, state: State) -> None:
        self._file, self._ctx, self._state, self._workspace = file, ctx, state, ctx.project

    def trust_items(self) -> list[TrustItem]:
        link = link_item(self._file.folder, self._workspace.holds_secrets) if self._file.exists() else None
        return [*filter(None, [link]), *script_items(self._read().scripted)]

    def load(self, new_turn: bool) -> Rules:
        """Return the rules in force. Removed rules lapse at a new turn, and the user is warned of them then.

        Raises PromptRejectedError at a new turn whose message may have been meant for a pipe.
        """
        rules, saved = self._read(), self._saved_texts()
        if rules.fault:
            return rules if saved else self._fallback_rules(rules, new_turn)
        if new_turn:
            self._warn_of_removed_rules(rules)
        texts = [*([] if new_turn else saved[:1]), rules.text]
        if (texts := list(dict.fromkeys(filter(None, texts)))) != saved:
            self._state.put(self._file.state_key, texts)
        if new_turn or not saved:
            return rules
        return replace(self._last_valid(), targets=rules.targets, warnings=rules.warnings, text=rules.text)

    def _fallback_rules(self, broken: Rules, new_turn: bool) -> Rules:
        """Return the rules for a file that was never valid, which withhold whatever its text may have meant to."""
        item = TrustItem(GUARDRAILS, GUARDRAILS, folder=self._file.folder)
        if new_turn and _PIPE.search(broken.text) and self._ctx.trust.allows(item):
            raise PromptRejectedError(f"The message was not sent, since it may need a pipe. Repair {broken.fault}")
        if "filesystem-read" in broken.text.lower():
            return replace(broken, guards=parse_rules(self._file.path, _NO_READS, self._file.below).guards)
        return broken

    def _read(self) -> Rules:
        """Return the file's rules. For a broken file, return the last valid rules with its fault and its text."""
        if not self._file.exists():
            return Rules()
        path, link = self._file.path, link_item(self._file.folder, self._workspace.holds_secrets)
        if link and not self._ctx.trust.allows(link):
            cause = "which is outside the project or may hold secrets; only a trusted link is followed (/trust)"
            rules = Rules(fault=f"{path}: it is a link to {os.path.realpath(path)}, {cause}")
        else:
            rules = read_rules(path, self._file.below)
        return replace(self._last_valid(), fault=rules.fault, text=rules.text) if rules.fault else rules

    def _saved_texts(self) -> list[str]:
        return list(self._state.get(self._file.state_key) or ())

    def _last_valid(self) -> Rules:
        """Return the rules of the saved texts: all those of the first, and the guards that the later one adds."""
        versions = [parse_rules(self._file.path, text, self._file.below) for text in self._saved_texts()] or [Rules()]
        guards = dict.fromkeys(guard for version in versions for guard in version.guards)
        return replace(versions[0], guards=list(guards), targets=[], warnings=[])

    def _warn_of_removed_rules(self, rules: Rules) -> None:
        former, present = self._last_valid(), set(rules.every)
        if not (lost := [_describe(rule) for rule in former.every if rule not in present]):
            return
        more = f", and {len(lost) - _MOST_NAMED} more" if len(lost) > _MOST_NAMED else ""
        changed, gone = "has changed, and these rules were removed or rewritten", "is gone, with its rules"
        what = changed if self._file.exists() else gone
        label = code(self._workspace.label(self._file.path))
        self._ctx.warn(printable(f"{label} {what}: {', '.join(lost[:_MOST_NAMED])}{more}."))


def _describe(rule: Guard | Pipe | Hook | Validator) -> str:
    name = str(rule.match) if isinstance(rule, Guard) else rule.script if isinstance(rule, Hook) else rule.name
    return f"the {type(rule).__name__.lower()} {code(name)}"
