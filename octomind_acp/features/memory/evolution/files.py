"""Keeps a project's candidates, and writes out those in effect for the skills and the guardrails to find."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from octomind_acp.config.evolved import GUARDS, SKILLS
from octomind_acp.core.codec import explain
from octomind_acp.core.errors import UserError
from octomind_acp.features.memory.evolution.candidates import Candidate
from octomind_acp.features.memory.store.files import locked, make_folder
from octomind_acp.host.files import write_private

STATE = "state.json"

T = TypeVar("T")


class _State(BaseModel):
    version: Literal[1] = 1
    candidates: list[Candidate] = []


def change(folder: Path, work: Callable[[list[Candidate]], T]) -> T:
    """`work` changes the list in place. It blocks, and raises UserError."""
    with locked(folder):
        path = folder / STATE
        try:
            state = _State.model_validate_json(path.read_bytes()) if path.exists() else _State()
        except ValidationError as error:
            raise UserError(f"{path} cannot be read, and is left as it is: {explain(error)}") from None
        result = work(state.candidates)
        _write(path, state.model_dump_json(indent=1))
        _publish(folder, state.candidates)
        return result


def _publish(folder: Path, candidates: list[Candidate]) -> None:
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
