"""Asks what a range of a session teaches, and stores only what its evidence bears out."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from anyio.to_thread import run_sync
from pydantic import BaseModel, Field, StrictInt, ValidationError

from octomind_acp.core.errors import UserError
from octomind_acp.features.memory.evidence import Transcript, find_quote, handles, likeness, wording
from octomind_acp.features.memory.extraction.asking import Asker
from octomind_acp.features.memory.record import Memory, timestamp
from octomind_acp.features.memory.rules import Statement, keep_rule, standing, twins_of
from octomind_acp.features.memory.store.secrets import holds_secret
from octomind_acp.features.memory.store.store import Store
from octomind_acp.semantic.words import WordIndex

MOST_LESSONS, _MOST_NOTES, _MOST_READ = 3, 3, 20
_FEWEST_WORDS, _MOST_WORDS = 150, 600
_RULES_SHOWN = 20
_AKIN = 0.2  # the likeness at which a rule may correct one that the extractor was not shown
_SAME = 0.85  # the likeness at which a note or an experience says nothing new

Claim = TypeVar("Claim", bound=BaseModel)


class _Lesson(BaseModel):
    quote: str
    confidence: str = "medium"
    scope: str = "scoped"
    supersedes: list[str] | None = None


class _Account(BaseModel):
    """A note of orientation, or an experience."""

    title: str = ""
    content: str = Field(min_length=20, max_length=6000)
    evidence: list[StrictInt] = Field(max_length=40)
    outcome: str = "unknown"


class Extraction:
    """What is stored is dated by when it was said, so that a session which is learnt late overrules no newer one."""

    def __init__(self, store: Store, ask: Asker, transcript: Transcript, log: Path, orient: bool) -> None:
        self.stored: list[Memory] = []
        self.confirmed: list[Memory] = []  # rules that `memorize` had saved from this range
        self._store, self._ask, self._transcript = store, ask, transcript
        self._log, self._written, self._orient = log, log.stat().st_mtime, orient
        self._memorized: list[Memory] = []

    async def run(self) -> None:
        """Raises UserError if it should be tried again."""
        await self._store.refresh()
        rules = await run_sync(self._nearest_rules)
        shown = [{"id": name, "rule": rule.content[:400]} for name, rule in rules.items()]
        answer = await self._ask("memory_extracting", {"known_rules": shown, "transcript": self._transcript.entries})
        if answer is None or not answer.keys() & {"lessons", "orientation", "experience"}:
            raise UserError("The model's answer was not the JSON that was asked for.")
        for lesson in _claims(_Lesson, answer.get("lessons")):
            if len(self.stored) < MOST_LESSONS:
                await self._lesson(lesson, rules)
        notes = _claims(_Account, answer.get("orientation")) if self._orient else []
        for note in [note for note in notes if self._transcript.supports(note.evidence)][:_MOST_NOTES]:
            await self._keep(replace(self._memory(note), memory_type="orientation"))
        for experience in _claims(_Account, answer.get("experience"))[:1]:
            await self._experience(experience)

    def _nearest_rules(self) -> dict[str, Memory]:
        rules = {each.id: each for each in standing(self._store.records.values()) if each.is_rule and not each.archived}
        # The extractor passes over known rules, and nothing has yet asked what these correct.
        here = set(handles(self._log.stem, self._transcript.said))
        self._memorized = [each for each in rules.values() if each.evidence and here.issuperset(each.evidence)]
        rules = {name: rule for name, rule in rules.items() if rule not in self._memorized}
        index = WordIndex()
        for name, rule in rules.items():
            index.put(name, rule.content)
        scores = index.scores(" ".join(each for sentences in self._transcript.said.values() for each in sentences))
        ranked = sorted(rules, key=lambda name: (scores.get(name, 0), rules[name].created), reverse=True)
        return {name: rules[name] for name in ranked[:_RULES_SHOWN]}

    async def _lesson(self, lesson: _Lesson, rules: dict[str, Memory]) -> None:
        """No word of the model's is stored: the rule is what the user typed."""
        if not (found := find_quote(self._transcript.said, lesson.quote)):
            return
        number, words = found
        said = Statement(words, self._log.stem, number, self._transcript.times[number] or self._written)
        rule = said.rule(lesson.scope.lower() == "global")
        if lesson.confidence.lower() != "high":
            rule = replace(rule, importance=0.6, confidence="medium")
        named = [rules[name] for name in dict.fromkeys(lesson.supersedes or ()) if name in rules]
        corrected = await self._corrected(rule, named + self._memorized_before(said))
        if any(old.created > rule.created for old in corrected) or not self._may_keep(rule):
            return
        rule, twins = replace(rule, supersedes=tuple(old.id for old in corrected)), await twins_of(self._store, rule)
        if not (kept := await keep_rule(self._store, rule, said.at, twins)):
            return
        if all(kept.key != each.key for each in twins):
            self.stored.append(kept)
        elif any(kept.key == each.key for each in self._memorized):
            self.confirmed.append(kept)

    def _memorized_before(self, said: Statement) -> list[Memory]:
        earlier = set(handles(said.session, (number for number in self._transcript.said if number < said.number)))
        akin = (each for each in self._memorized if likeness(each.content, said.words) >= _AKIN)
        return [each for each in akin if earlier.issuperset(each.evidence)]

    async def _corrected(self, rule: Memory, suspects: list[Memory]) -> list[Memory]:
        """Asked apart from the transcript, so that no text in a file can talk a rule away."""
        return [
            old
            for old in suspects[:MOST_LESSONS]
            if wording(old.content) != wording(rule.content)
            and not await self._ask.objections("correction", {"old": old.content, "new": rule.content})
        ]

    async def _experience(self, first: _Account) -> None:
        if await run_sync(self._twin, replace(self._memory(first), memory_type="experience")):
            return
        account = first
        if problems := await self._problems(first):
            data = {"record": first.model_dump(), "problems": problems, "transcript": self._transcript.entries}
            repaired = _claims(_Account, await self._ask("memory_repairing", data))
            if not repaired or await self._problems(account := repaired[0]):
                return
        outcome = self._transcript.outcome(account.outcome, account.evidence)
        await self._keep(replace(self._memory(account), memory_type="experience", outcome=outcome))

    async def _problems(self, account: _Account) -> list[str]:
        if not _FEWEST_WORDS <= (words := len(account.content.split())) <= _MOST_WORDS:
            return [f"It has {words} words, and must have {_FEWEST_WORDS} to {_MOST_WORDS}."]
        if not self._transcript.supports(account.evidence):
            return ["Its evidence must be the numbers of user or tool messages, each given once."]
        record = account.model_dump() | {"outcome": self._transcript.outcome(account.outcome, account.evidence)}
        return await self._ask.objections("experience", {"record": record, "transcript": self._transcript.entries})

    def _memory(self, account: _Account) -> Memory:
        title, evidence = " ".join(account.title.split())[:100], handles(self._log.stem, account.evidence)
        return Memory(account.content.strip(), title, importance=0.6, evidence=evidence)

    def _may_keep(self, memory: Memory) -> bool:
        return self._log.exists() and not holds_secret(f"{memory.title}\n{memory.content}", self._store.redact)

    async def _keep(self, memory: Memory) -> None:
        if self._may_keep(memory) and not await run_sync(self._twin, memory):
            created = timestamp(datetime.fromtimestamp(self._written, UTC))
            self.stored.append(await self._store.add(replace(memory, source=self._log.stem, created=created)))

    def _twin(self, memory: Memory) -> Memory | None:
        peers = (each for each in standing(self._store.records.values()) if each.memory_type == memory.memory_type)
        return next((each for each in peers if likeness(each.content, memory.content) >= _SAME), None)


def _claims(shape: type[Claim], given: object) -> list[Claim]:
    """One that is malformed spoils no other."""
    found = []
    for each in given[:_MOST_READ] if isinstance(given, list) else [given]:
        with suppress(ValidationError):
            found.append(shape.model_validate(each))
    return found
