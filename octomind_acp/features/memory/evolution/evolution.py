"""Turns a memory into a skill or a guard, and moves it from the shadow through a trial to being active, or back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from anyio.to_thread import run_sync

from octomind_acp.config.evolved import evolved_folder
from octomind_acp.core.errors import UserError
from octomind_acp.core.markdown import bullets, code, fenced
from octomind_acp.core.messages import Message
from octomind_acp.features.memory.evolution.candidates import Candidate, Sample, Stage, compile_candidate
from octomind_acp.features.memory.evolution.files import STATE, change
from octomind_acp.features.memory.extraction.asking import Asker
from octomind_acp.features.memory.record import Memory
from octomind_acp.features.memory.rules import standing
from octomind_acp.features.memory.store.secrets import holds_secret
from octomind_acp.features.memory.surroundings import Surroundings

MOST_ALIVE = 20
_OFF = "Evolution is off. `enabled = true` under `[supervisor.learning.evolution]` turns it on."
_USAGE = "Use `/learning evolution [show|approve|reject|rollback] [id]`."
_MOVES: dict[str, dict[Stage, Stage]] = {
    "approve": {"shadow": "trial", "trial": "active", "rolled back": "trial"},
    "reject": {"shadow": "rejected", "trial": "rejected", "active": "rejected", "rolled back": "rejected"},
    "rollback": {"trial": "rolled back", "active": "rolled back"},
}

T = TypeVar("T")


class Evolution:
    """That of one project. Each method raises UserError."""

    def __init__(self, around: Surroundings) -> None:
        self._around, self._folder = around, evolved_folder(around.config, around.cwd)

    async def grow(self, ask: Asker, new: Sequence[Memory]) -> str:
        """Make at most one candidate, of the best of these, and say so."""
        grounded = [each for each in new if each.is_rule or each.outcome == "verified"]
        if not (self._folder and grounded):
            return ""
        await self.observe((), "", 0)  # a new rule may have corrected the source of a candidate
        if sum(each.alive for each in await self._all()) >= MOST_ALIVE:
            return ""
        memory = max(grounded, key=lambda each: each.importance)
        plan = await ask("memory_evolving", {"is_rule": memory.is_rule, "memory": memory.content})
        candidate = compile_candidate(memory, plan or {})
        if not candidate or holds_secret(candidate.text, self._around.redact):
            return ""

        def add(candidates: list[Candidate]) -> str:
            if any(candidate.id == each.id or candidate.text == each.text for each in candidates):
                return ""
            candidate.move("shadow", "made from a memory")
            candidates.append(candidate)
            return _news(candidate)

        return await self._change(add)

    async def observe(self, messages: Sequence[Message], verdict: str, cost: float) -> list[str]:
        """Take in a turn, and say which candidates have moved."""
        if not self._begun():
            return []
        around, store = self._around, self._around.store()
        await store.refresh()

        def weigh(candidates: list[Candidate]) -> list[str]:
            sources = {each.key for each in standing(store.records.values()) if not each.archived}
            alive = [(each, each.stage) for each in candidates if each.alive]
            for each, _ in alive:
                ours = each.role == store.place.role
                if ours and each.memory not in sources:
                    each.move("rolled back", "its memory was corrected, archived or deleted")
                elif (ours or each.kind == "guardrail") and each.bears_on(messages, around.cwd):
                    each.weigh(verdict, cost, around.settings.evolution)
            return [_news(each) for each, stage in alive if each.stage != stage]

        return await self._change(weigh)

    async def command(self, text: str) -> str:
        if not self._folder:
            return _OFF
        match text.lower().split():
            case [] | ["show"]:
                lines = [f"{code(each.id)}: {each.kind}, {each.stage}" for each in await self._all()]
                return bullets(lines) or "Nothing has evolved in this project yet."
            case ["show", name]:
                return _shown(_find(await self._all(), name))
            case [verb, name] if verb in _MOVES:
                return await self._change(partial(_order, verb, name))
        raise UserError(_USAGE)

    def _begun(self) -> bool:
        return bool(self._folder and (self._folder / STATE).exists())

    async def _all(self) -> list[Candidate]:
        return await self._change(list) if self._begun() else []

    async def _change(self, work: Callable[[list[Candidate]], T]) -> T:
        assert self._folder
        return await run_sync(change, self._folder, work)


def _find(candidates: list[Candidate], name: str) -> Candidate:
    if found := next((each for each in candidates if each.id == name), None):
        return found
    raise UserError(f"There is no candidate {code(name[:60])}. `/learning evolution` lists them.")


def _order(verb: str, name: str, candidates: list[Candidate]) -> str:
    candidate = _find(candidates, name)
    if not (stage := _MOVES[verb].get(candidate.stage)):
        raise UserError(f"{code(verb)} does not apply to {code(name)}, whose stage is: {candidate.stage}.")
    if stage == "trial":
        candidate.samples, candidate.uses = [], 0
    candidate.move(stage, "by your command")
    return _news(candidate)


def _news(candidate: Candidate) -> str:
    why = candidate.history[-1].partition(": ")[2]
    return f"Evolution moved the {candidate.kind} {code(candidate.id)} to {candidate.stage}: {why}."


def _shown(candidate: Candidate) -> str:
    facts = [
        f"Stage: {candidate.stage}",
        f"Memory: {code(candidate.memory)}",
        f"Evidence: {', '.join(map(code, candidate.evidence))}",
        f"Without it: {_score(candidate.baseline)}",
        f"With it: {_score(candidate.samples)}; uses on trial: {candidate.uses}",
        *candidate.history,
    ]
    return f"The {candidate.kind} {code(candidate.id)}\n\n{bullets(facts)}\n\n{fenced(candidate.text)}"


def _score(samples: Sequence[Sample]) -> str:
    return f"{sum(passed for passed, _ in samples)} of {len(samples)} judged turns verified"
