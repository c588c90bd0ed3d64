"""Runs the rules of skills on a message, and says which skills they call for."""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import anyio.lowlevel

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import printable
from octomind_acp.core.markdown import code
from octomind_acp.features.skills.checks import Checks
from octomind_acp.features.skills.rules import Line, needle, parse_line, phrase_and_threshold
from octomind_acp.features.skills.skill import PROJECT, Skill

if TYPE_CHECKING:
    from octomind_acp.features.skills.phrases import Phrases, Wanted

_DISK_WAIT, _MEANING_WAIT = 0.05, 0.01  # seconds by which each may delay a turn
_LATE_WAIT = 0.05  # seconds for the model at a later step
_SLICE = 0.002  # seconds of rules before other work gets a turn
_BUDGET = 0.25  # seconds of rules for a message, in processor time so that a busy machine skips none


class _Rule(NamedTuple):
    skill: Skill
    source: str
    needle: str
    checks: Line  # all but the semantic ones
    phrases: "Wanted"


class Activation:
    """What cannot be decided in time for a message is decided at a later step of its turn."""

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx, self._checks = ctx, Checks(ctx)
        self._made_from: tuple[Mapping[str, Skill], str] | None = None
        self._rules: list[_Rule] = []
        self._undecided: list[_Rule] = []
        self._by_meaning: list[_Rule] = []  # those that lack only a final answer on their phrases
        self._text, self._spent, self._overran = "", 0.0, False
        self._phrases: Phrases | None = None
        self._faulty: set[tuple[str, str]] = set()

    def follow(self, skills: Mapping[str, Skill], domain: str) -> None:
        """Take the rules of the skills that serve a domain. Only a `semantic` check among them starts the model."""
        if self._made_from == (skills, domain):
            return
        rules = [rule for skill in skills.values() if skill.serves(domain) for rule in self._parsed(skill)]
        self._made_from, self._undecided, self._by_meaning = (skills, domain), [], []
        # Only regexes can use up the budget, so they come last.
        self._rules = sorted(rules, key=lambda rule: any(check.kind == "match" for check in rule.checks))
        if (phrases := {phrase for rule in rules for phrase, _ in rule.phrases}) or self._phrases:
            from octomind_acp.features.skills.phrases import Phrases  # no built-in skill has a semantic check

            self._phrases = self._phrases or Phrases(self._ctx.embedder)
            self._phrases.update(phrases)

    def move_on(self) -> None:
        """The user has written again, so what the last message meant no longer matters."""
        self._by_meaning = []

    async def on_message(self, text: str, decided: Collection[str]) -> list[str]:
        """The names of the skills to activate, none of them among the `decided`."""
        self._checks.read(text)
        self._text, self._spent, folded = text, 0, self._checks.folded
        likely = [rule for rule in self._rules if rule.needle in folded]
        # A decided skill still competes by meaning, or the runner-up would win in its place.
        met = await self._met([rule for rule in likely if rule.phrases or rule.skill.name not in decided])
        if self._undecided:
            await self._checks.look(_DISK_WAIT)
            met += await self._met(self._undecided)
        return await self._called_for(met, decided, _MEANING_WAIT)

    async def on_step(self, decided: Collection[str]) -> list[str]:
        if not self._undecided and not self._by_meaning:
            return []
        met = await self._met(self._undecided)
        await self._checks.look(0)
        return await self._called_for(self._by_meaning + met, decided, _LATE_WAIT)

    def close(self) -> None:
        self._checks.close()
        if self._phrases:
            self._phrases.close()
        self._made_from = self._phrases = None

    def _parsed(self, skill: Skill) -> Iterable[_Rule]:
        for source in skill.rules:
            try:
                line = parse_line(source)
            except ValueError as error:
                self._report(skill, source, error)
                continue
            if line:  # one with only unknown checks would otherwise always hold
                phrases = tuple(phrase_and_threshold(text) for kind, text in line if kind == "semantic")
                yield _Rule(skill, source, needle(line), line[: len(line) - len(phrases)], phrases)

    async def _met(self, rules: list[_Rule]) -> list[_Rule]:
        """Those whose checks hold, the semantic ones aside. Sets `_undecided`."""
        met, undecided = [], []
        began, pause = time.thread_time(), time.monotonic() + _SLICE
        for rule in rules:
            if time.monotonic() > pause:
                self._spent += time.thread_time() - began
                await anyio.lowlevel.checkpoint()
                began, pause = time.thread_time(), time.monotonic() + _SLICE
                if self._spent > _BUDGET:
                    self._report_overrun(rule.skill)
                    break
            if verdict := self._verdict(rule):
                met.append(rule)
            elif verdict is None:
                undecided.append(rule)
        self._undecided = undecided
        self._spent += time.thread_time() - began
        return met

    def _verdict(self, rule: _Rule) -> bool | None:
        verdict: bool | None = True
        try:
            for check in rule.checks:
                if (holds := self._checks.holds(check, rule.skill.origin == PROJECT)) is False:
                    return False
                verdict = verdict and holds
        except ValueError as error:
            self._report(rule.skill, rule.source, error)
            self._rules = [other for other in self._rules if other is not rule]
            return False
        return verdict

    async def _called_for(self, met: list[_Rule], decided: Collection[str], wait: float) -> list[str]:
        """Of the skills that only `semantic` lines call for, at most one. Sets `_by_meaning`."""
        names = [rule.skill.name for rule in met if not rule.phrases]
        rules, self._by_meaning = [rule for rule in met if rule.skill.name not in names], []
        if self._phrases and any(rule.skill.name not in decided for rule in rules):
            nearest = await self._phrases.nearest(self._text, [(rule.skill.name, rule.phrases) for rule in rules], wait)
            names.append(nearest.name)
            self._by_meaning = [] if nearest.final else rules
        return [name for name in dict.fromkeys(names) if name and name not in decided]

    def _report_overrun(self, skill: Skill) -> None:
        if not self._overran:
            self._overran = True
            self._ctx.warn(
                f"The rules of skills reached their limit of {_BUDGET} s for a message, at the skill "
                f"{code(skill.name)}. The rest were skipped. Simpler `match` checks take less time."
            )

    def _report(self, skill: Skill, source: str, error: ValueError) -> None:
        if (skill.name, source) not in self._faulty:
            self._faulty.add((skill.name, source))
            rule = code(printable(source[:100]))
            self._ctx.warn(f"The rule {rule} of the skill {code(skill.name)} is not used: {error}.")
