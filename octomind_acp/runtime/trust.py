"""Whether a project's own code may run, and what its `.env` may do."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from octomind_acp.config.loading import Config, read_env
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.tool import Access, Action, Card, PlainAction, Progress, Tool, ToolResult, ToolSpec
from octomind_acp.host.stamps import UNSETTLED, Stamp, settled, stamp

if TYPE_CHECKING:
    from octomind_acp.runtime.grants.store import GrantStore

HARMLESS = ("OCTOMIND_SKILLS", "OCTOMIND_CAPABILITIES")  # the variables that apply without trust
_LISTED = 30


class Trust:
    """One session's view. "Always" is a grant on disk; a yes or a no for this once lasts while the session is open."""

    def __init__(self, cwd: Path, warn: Callable[[str], None], sandbox: bool) -> None:
        """`sandbox` is the command line's choice."""
        self._cwd, self._warn = cwd, warn
        self._sandbox = self._confined = sandbox
        self._fault = ""
        self._read: tuple[Stamp, Mapping[str, str]] = UNSETTLED, {}
        self._store: GrantStore | None = None
        self._accepted: Mapping[str, Stamp] = {}  # what had been planted when the answer came
        self.answer: bool | None = None  # for this once

    def given(self, data_dir: Path) -> bool:
        """What a confined command planted suspends trust, except in the sandbox.

        There it gains nothing, and a command could otherwise switch the project's guardrail scripts off.
        """
        store = self._grants(data_dir)
        if self._confined:
            return bool(self.answer) or store.has_trust()
        if self.answer and not store.notes.planted().items() <= self._accepted.items():
            self.answer = None
        return bool(self.answer) or store.trusted()

    def overlay(self, config: Config) -> Config:
        """The config with as much of the project's `.env` as may apply. The process's environment never changes."""
        self._confined = self._sandbox or config.settings.sandbox
        if self.answer:
            self.given(config.data_dir)  # a yes may have lapsed, and the question is then open again
        variables = self.variables()
        if variables and self.given(config.data_dir):
            variables = _expanded(variables, config.env)
        else:
            variables = {name: value for name, value in variables.items() if name in HARMLESS}
        if not variables:
            return config
        return replace(config, env={**config.env, **variables}, project_env=variables, own_env=config.env)

    def variables(self) -> Mapping[str, str]:
        """A `.env` is often written for other programs, so one that we cannot read is left out with a warning."""
        path = self._cwd / ".env"
        if (now := stamp(str(path))) != self._read[0]:
            self._read = settled(now), self._parse(path)
        return self._read[1]

    def _parse(self, path: Path) -> Mapping[str, str]:
        try:
            return read_env(path) if os.path.isfile(path) else {}  # a virtual environment may have that name
        except ConfigError as error:
            if str(error) != self._fault:
                self._fault = str(error)
                self._warn(f"The project's .env is not used. {error}.")
            return {}

    def ships(self) -> list[str]:
        names = [name for name in self.variables() if name not in HARMLESS]
        link = f" (a link to {os.path.realpath(path)})" if names and os.path.islink(path := self._cwd / ".env") else ""
        return [f".env{link}, which sets {', '.join(names)}"] if names else []

    async def ask(
        self, shipped: Sequence[str], data_dir: Path, perform: Callable[[Tool, Json], Awaitable[ToolResult]]
    ) -> None:
        store = self._grants(data_dir)
        if planted := store.notes.planted():
            store.remove(store.trust)  # or it would answer the question
            shipped = [f"{', '.join([*planted][:_LISTED])}: changed while a sandboxed command ran", *shipped]
        agreed = not (await perform(_Question(self._cwd, shipped), {"ships": shipped})).failed
        # After "always" only the grant may count, so that revoking it works at once.
        self.answer, self._accepted = None if agreed and store.has_trust() else agreed, planted

    def _grants(self, data_dir: Path) -> "GrantStore":
        if self._store is None:
            from octomind_acp.runtime.grants.store import GrantStore  # a project that ships nothing never needs it

            self._store = GrantStore(data_dir, self._cwd)
        return self._store


def _expanded(variables: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """With `${NAME}` filled in, as the other programs that read a project's file do."""
    from dotenv.variables import parse_variables  # loaded by `read_env`

    known = dict(env)
    for name, value in variables.items():
        known[name] = "".join(piece.resolve(known) for piece in parse_variables(value))
    return {name: known[name] for name in variables}


class _Question:
    """The question as a call, since that is what an editor can ask about."""

    spec = ToolSpec("trust", "", {}, "other")

    def __init__(self, cwd: Path, shipped: Sequence[str]) -> None:
        self._cwd, self._shipped = cwd, shipped

    def plan(self, arguments: Json) -> Action:
        async def agreed(_: Progress) -> ToolResult:
            return ToolResult(f"Trusted:\n{listing}")

        more = len(self._shipped) - _LISTED
        listing = "\n".join([*self._shipped[:_LISTED], *([f"and {more} more"] if more > 0 else [])])
        detail = f"It can then run its own code as you, and redirect your model and key. It ships:\n{listing}"
        card = Card(f"Trust the project {self._cwd.name}?", "other", detail=detail)
        return PlainAction(card, Access("trust", os.path.realpath(self._cwd)), agreed)
