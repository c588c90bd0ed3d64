"""Asks what a range of a session teaches, and stores only what its evidence bears out."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from anyio.to_thread import run_sync
from pydantic import BaseModel, Field, StrictInt, ValidationError

from octomind_acp.core.errors import UserError
from octomind_acp.features.memory.evidence import Transcript, handles, holds_everywhere, likeness
from octomind_acp.features.memory.extract_asking import Asker
from octomind_acp.features.memory.record import Memory
from octomind_acp.features.memory.store import Store
from octomind_acp.features.memory.store_secrets import holds_secret
from octomind_acp.semantic.words import WordIndex

MOST_LESSONS, _MOST_NOTES, _MOST_READ = 3, 3, 20
_FEWEST_WORDS, _MOST_WORDS = 150, 600
_RULES_SHOWN = 20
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
    """`said_at` dates what is stored, so that a session which is learnt late does not overrule a newer one."""

    def __init__(self, store: Store, ask: Asker, transcript: Transcript, log: Path, said_at: str, orient: bool) -> None:
        self.stored: list[Memory] = []
        self._store, self._ask, self._transcript = store, ask, transcript
        self._log, self._said_at, self._orient = log, said_at, orient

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
        index = WordIndex()
        for name, rule in rules.items():
            index.put(name, rule.content)
        scores = index.scores(" ".join(each for sentences in self._transcript.said.values() for each in sentences))
        ranked = sorted(rules, key=lambda name: (scores.get(name, 0), rules[name].created), reverse=True)
        return {name: rules[name] for name in ranked[:_RULES_SHOWN]}

    async def _lesson(self, lesson: _Lesson, rules: dict[str, Memory]) -> None:
        """No word of the model's is stored: the rule is what the user typed."""
        if not (found := self._transcript.quoted(lesson.quote)):
            return
        number, words = found
        corrected: list[str] = []
        for old in [rules[name] for name in dict.fromkeys(lesson.supersedes or ()) if name in rules][:MOST_LESSONS]:
            # Asked apart from the transcript, so that no text in a file can talk a rule away.
            if old.content != words and not await self._ask.objections(
                "correction", {"old": old.content, "new": words}
            ):
                if old.created > self._said_at:
                    return
                corrected.append(old.id)
        sure = lesson.confidence.lower() == "high"
        memory = Memory(
            words,
            importance=0.9 if sure else 0.6,
            confidence="high" if sure else "medium",
            scope="global" if lesson.scope.lower() == "global" and holds_everywhere(words) else "scoped",
            evidence=handles(self._log.stem, [number]),
            user_rule=True,
            supersedes=tuple(corrected),
            quote=words,
        )
        await self._keep(memory)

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

    async def _keep(self, memory: Memory) -> None:
        if holds_secret(f"{memory.title}\n{memory.content}", self._store.around.redact) or not self._log.exists():
            return
        twin = await run_sync(self._twin, memory)
        if twin is None:
            self.stored.append(await self._store.add(replace(memory, source=self._log.stem, created=self._said_at)))
        elif twin.is_rule and twin.archived:  # the user has said it again
            await self._store.promote(twin.key)

    def _twin(self, memory: Memory) -> Memory | None:
        """One word can reverse a rule, so two rules are the same only word for word."""
        peers = (each for each in standing(self._store.records.values()) if each.memory_type == memory.memory_type)
        if memory.is_rule:
            return next((each for each in peers if _plain(each.content) == _plain(memory.content)), None)
        return next((each for each in peers if likeness(each.content, memory.content) >= _SAME), None)


def standing(memories: Iterable[Memory]) -> list[Memory]:
    """Those that nothing has corrected."""
    every = list(memories)
    corrected = {name for memory in every for name in memory.supersedes}
    return [memory for memory in every if memory.id not in corrected]


def _plain(text: str) -> list[str]:
    return [word.strip(".,;:!") for word in text.casefold().split()]


def _claims(shape: type[Claim], given: object) -> list[Claim]:
    """One that is malformed spoils no other."""
    found = []
    for each in given[:_MOST_READ] if isinstance(given, list) else [given]:
        with suppress(ValidationError):
            found.append(shape.model_validate(each))
    return found
