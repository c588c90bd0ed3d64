"""Runs the rules of skills on a message, and says which skills they call for."""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import anyio.lowlevel

from octomind_acp.core.codec import printable
from octomind_acp.core.markdown import code
from octomind_acp.features.skills.checks import Checks
from octomind_acp.features.skills.rules import Line, needle, parse_line, phrase_and_threshold
from octomind_acp.features.skills.skill import PROJECT, Skill
from octomind_acp.features.skills.surroundings import Surroundings

if TYPE_CHECKING:
    from octomind_acp.semantic.embedder import Shelf

_DISK_WAIT, _MEANING_WAIT = 0.05, 0.01  # seconds by which each may delay a turn
_SLICE, _BUDGET = 0.004, 0.25  # seconds of rules before other work gets a turn, and in all


class _Rule(NamedTuple):
    skill: Skill
    source: str
    needle: str
    checks: Line  # all but the semantic ones
    phrases: tuple[tuple[str, float | None], ...]  # each with its threshold


class Activation:
    """What cannot be decided in time for a message is decided at a later step of its turn."""

    def __init__(self, around: Surroundings) -> None:
        self._around, self._checks = around, Checks(around)
        self._made_from: tuple[Mapping[str, Skill], str] | None = None
        self._rules: list[_Rule] = []
        self._undecided: list[_Rule] = []
        self._shelf: Shelf | None = None
        self._phrases: set[str] = set()
        self._faulty: set[tuple[str, str]] = set()

    def follow(self, skills: Mapping[str, Skill], domain: str) -> None:
        """Take the rules of the skills that serve a domain. Only a `semantic` check among them starts the model."""
        if self._made_from == (skills, domain):
            return
        self._made_from, self._undecided = (skills, domain), []
        self._rules = [rule for skill in skills.values() if skill.serves(domain) for rule in self._parsed(skill)]
        former, self._phrases = self._phrases, {phrase for rule in self._rules for phrase, _ in rule.phrases}
        if former != self._phrases:
            self._shelf = self._shelf or self._around.embedder.shelf("best")
            for phrase in former - self._phrases:
                self._shelf.drop(phrase)
            for phrase in self._phrases - former:
                self._shelf.put(phrase, [phrase])
            if self._phrases:
                self._shelf.prepare()

    async def on_message(self, text: str, decided: Collection[str]) -> list[str]:
        """The names of the skills to activate, none of them among the `decided`."""
        self._checks.read(text)
        folded = self._checks.folded
        likely = [rule for rule in self._rules if rule.needle in folded]
        # A decided skill still competes by meaning, or the runner-up would win in its place.
        met = await self._met([rule for rule in likely if rule.phrases or rule.skill.name not in decided])
        if self._undecided:
            await self._checks.look(_DISK_WAIT)
            met += await self._met(self._undecided)
        names = [rule.skill.name for rule in met if not rule.phrases]
        by_meaning = [rule for rule in met if rule.skill.name not in names]
        if any(rule.skill.name not in decided for rule in by_meaning):
            names += await self._nearest(text, by_meaning)
        return [name for name in dict.fromkeys(names) if name not in decided]

    async def on_step(self, decided: Collection[str]) -> list[str]:
        if not self._undecided:
            return []
        met = await self._met(self._undecided)
        await self._checks.look(0)
        return list(dict.fromkeys(rule.skill.name for rule in met if not (rule.phrases or rule.skill.name in decided)))

    def close(self) -> None:
        self._checks.close()
        if self._shelf:
            self._shelf.close()
        self._made_from, self._shelf, self._phrases = None, None, set()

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
        met, undecided, began = [], [], time.monotonic()
        pause = began + _SLICE
        for place, rule in enumerate(rules):
            if (now := time.monotonic()) > pause:
                if now > began + _BUDGET:
                    undecided += rules[place:]
                    break
                await anyio.lowlevel.checkpoint()
                pause = time.monotonic() + _SLICE
            if verdict := self._verdict(rule):
                met.append(rule)
            elif verdict is None:
                undecided.append(rule)
        self._undecided = undecided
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

    async def _nearest(self, text: str, rules: list[_Rule]) -> list[str]:
        """The one skill, if any, that clearly means what the message does."""
        # Only for skills with semantic checks, which none of the built-in ones has.
        from octomind_acp.semantic.intent import intent
        from octomind_acp.semantic.ranking import Cut, clear_winner, ranked
        from octomind_acp.semantic.thresholds import SEMANTIC_FLOOR, SEMANTIC_LEAD, our_threshold

        query = intent(text)
        if not (query and self._shelf and (cosines := await self._shelf.cosines(query, _MEANING_WAIT))):
            return []
        scores: dict[str, float] = {}
        for rule in rules:
            found = [(cosines.get(phrase, -1), given) for phrase, given in rule.phrases]
            if all(score >= (SEMANTIC_FLOOR if given is None else our_threshold(given)) for score, given in found):
                scores[rule.skill.name] = max(scores.get(rule.skill.name, 0), min(score for score, _ in found))
        winner = clear_winner(ranked(scores), Cut(0, SEMANTIC_LEAD))
        return [winner.key] if winner else []

    def _report(self, skill: Skill, source: str, error: ValueError) -> None:
        if (skill.name, source) not in self._faulty:
            self._faulty.add((skill.name, source))
            rule = code(printable(source[:100]))
            self._around.upkeep.warn(f"The rule {rule} of the skill {code(skill.name)} is not used: {error}.")
