"""Turns a memory into a skill or a guard, and moves it through its stages: shadow, trial and active, or back."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from anyio.to_thread import run_sync
from pydantic import BaseModel, ValidationError

from octomind_acp.config.evolved import GUARDS, SKILLS, evolved_folder
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import explain
from octomind_acp.core.errors import UserError
from octomind_acp.core.markdown import bullets, code, fenced
from octomind_acp.core.messages import Message
from octomind_acp.features.memory.evolution.candidates import Candidate, Sample, Stage, compile_candidate
from octomind_acp.features.memory.record import Memory
from octomind_acp.features.memory.rules import in_force
from octomind_acp.features.memory.side_model import SideModel
from octomind_acp.features.memory.store.files import locked, make_folder
from octomind_acp.features.memory.store.secrets import holds_secret
from octomind_acp.features.memory.store.store import Store
from octomind_acp.host.files import write_private

_MAX_ALIVE = 20
_OFF = "Evolution is off. `enabled = true` under `[supervisor.learning.evolution]` turns it on."
_USAGE = "Use `/learning evolution [show|approve|reject|rollback] [id]`."
_MOVES: dict[str, dict[Stage, Stage]] = {
    "approve": {"shadow": "trial", "trial": "active", "rolled back": "trial"},
    "reject": {"shadow": "rejected", "trial": "rejected", "active": "rejected", "rolled back": "rejected"},
    "rollback": {"trial": "rolled back", "active": "rolled back"},
}
_STATE_FILE = "state.json"

T = TypeVar("T")


class Evolution:
    """The candidate skills and guards of one project. Its methods raise UserError."""

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx, self._folder = ctx, evolved_folder(ctx.config, ctx.project.cwd)

    async def propose(self, store: Store, model: SideModel, new: Sequence[Memory]) -> str:
        """Make at most one candidate, from the best of the new memories, and return the notice of it."""
        grounded = [each for each in new if each.is_rule or each.outcome == "verified"]
        if not (self._folder and grounded):
            return ""
        await self.observe(store, (), "", 0)  # a new rule may have corrected the source of a candidate
        if sum(each.alive for each in await self._all()) >= _MAX_ALIVE:
            return ""
        memory = max(grounded, key=lambda each: each.importance)
        plan = await model.ask("memory_evolving", {"is_rule": memory.is_rule, "memory": memory.content})
        candidate = compile_candidate(memory, plan or {})
        if not candidate or holds_secret(candidate.text, self._ctx.redact):
            return ""

        def add(candidates: list[Candidate]) -> str:
            if any(candidate.id == each.id or candidate.text == each.text for each in candidates):
                return ""
            candidate.move("shadow", "made from a memory")
            candidates.append(candidate)
            return _announcement(candidate)

        return await self._change(add)

    async def observe(self, store: Store, messages: Sequence[Message], verdict: str, cost: float) -> list[str]:
        """Count a turn for the candidates that it bears on, and return a notice for each that has moved."""
        if not self.has_state():
            return []
        await store.refresh()

        def weigh(candidates: list[Candidate]) -> list[str]:
            sources = {each.key for each in in_force(store)}
            alive = [(each, each.stage) for each in candidates if each.alive]
            for each, _ in alive:
                ours = each.role == store.location.role
                if ours and each.memory not in sources:
                    each.move("rolled back", "its memory was corrected, archived or deleted")
                elif (ours or each.kind == "guardrail") and each.bears_on(messages, self._ctx.project.cwd):
                    each.weigh(verdict, cost, self._ctx.settings.supervisor.learning.evolution)
            return [_announcement(each) for each, stage in alive if each.stage != stage]

        return await self._change(weigh)

    async def command(self, text: str) -> str:
        """Carry out `/learning evolution`, and return its reply."""
        if not self._folder:
            return _OFF
        match text.lower().split():
            case [] | ["show"]:
                lines = [f"{code(each.id)}: {each.kind}, {each.stage}" for each in await self._all()]
                return bullets(lines) or "Nothing has evolved in this project yet."
            case ["show", name]:
                return _describe(_find(await self._all(), name))
            case [verb, name] if verb in _MOVES:
                return await self._change(partial(_apply_command, verb, name))
        raise UserError(_USAGE)

    def has_state(self) -> bool:
        return bool(self._folder and (self._folder / _STATE_FILE).exists())

    async def _all(self) -> list[Candidate]:
        return await self._change(list) if self.has_state() else []

    async def _change(self, work: Callable[[list[Candidate]], T]) -> T:
        assert self._folder
        return await run_sync(_change_state, self._folder, work)


def _find(candidates: list[Candidate], name: str) -> Candidate:
    if found := next((each for each in candidates if each.id == name), None):
        return found
    raise UserError(f"There is no candidate {code(name[:60])}. `/learning evolution` lists them.")


def _apply_command(verb: str, name: str, candidates: list[Candidate]) -> str:
    candidate = _find(candidates, name)
    if not (stage := _MOVES[verb].get(candidate.stage)):
        raise UserError(f"{code(verb)} does not apply to {code(name)}, whose stage is: {candidate.stage}.")
    if stage == "trial":
        candidate.samples, candidate.uses = [], 0
    candidate.move(stage, "by your command")
    return _announcement(candidate)


def _announcement(candidate: Candidate) -> str:
    why = candidate.history[-1].partition(": ")[2]
    return f"Evolution moved the {candidate.kind} {code(candidate.id)} to {candidate.stage}: {why}."


def _describe(candidate: Candidate) -> str:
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


class _State(BaseModel):
    version: Literal[1] = 1
    candidates: list[Candidate] = []


def _change_state(folder: Path, work: Callable[[list[Candidate]], T]) -> T:
    """Let `work` change the candidates in place under the lock, and save them. It blocks, and raises UserError."""
    with locked(folder):
        path = folder / _STATE_FILE
        try:
            state = _State.model_validate_json(path.read_bytes()) if path.exists() else _State()
        except ValidationError as error:
            raise UserError(f"{path} cannot be read, and is left as it is: {explain(error)}") from None
        result = work(state.candidates)
        _write(path, state.model_dump_json(indent=1))
        _publish(folder, state.candidates)
        return result


def _publish(folder: Path, candidates: list[Candidate]) -> None:
    """Write out the candidates that are in effect, where the skills and the guardrails features find them."""
    for skill in (each for each in candidates if each.kind == "skill"):
        if skill.in_effect:
            _write(folder / SKILLS / skill.id / "SKILL.md", skill.text)
        elif (folder / SKILLS / skill.id).exists():
            shutil.rmtree(folder / SKILLS / skill.id)
    if guards := [each.text for each in candidates if each.kind == "guardrail" and each.in_effect]:
        _write(folder / GUARDS, "\n".join(guards))
    else:
        (folder / GUARDS).unlink(missing_ok=True)


def _write(path: Path, text: str) -> None:
    if not path.exists() or path.read_bytes() != text.encode():
        make_folder(path.parent)
        write_private(path, text.encode())
