"""Says whether one check holds. What needs a walk of the project is answered in the background, and remembered."""

import os
import time
from collections.abc import Collection
from functools import cached_property, partial

import anyio
import anyio.to_thread

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import ToolError
from octomind_acp.features.skills.rules import LONGEST_TEXT, Check, has_words
from octomind_acp.host.environment import child_environment
from octomind_acp.host.process import find_program

_FRESH = 30  # seconds for which a walk's answer is not looked for again


class Checks:
    """For every kind but `semantic`."""

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx, self._cwd = ctx, str(ctx.project.cwd)
        self._text = self.folded = ""
        self._answers: dict[Check, bool] = {}
        self._asked: dict[Check, float] = {}
        self._due: set[Check] = set()
        self._walk: anyio.Event | None = None  # while one runs
        self._walking = anyio.CancelScope()

    def read(self, text: str) -> None:
        """Take the message that `content` and `match` are about. Of a long one, they see both ends."""
        half = LONGEST_TEXT // 2
        self._text = text if len(text) <= LONGEST_TEXT else f"{text[:half]}\n{text[-half:]}"
        self.folded = self._text.casefold()

    def holds(self, check: Check, from_project: bool) -> bool | None:
        """None until `look` has found out. Raises ValueError for a faulty regex."""
        kind, text = check
        if kind == "content":
            return text in self.folded and has_words(self.folded, text)
        if kind == "match":
            from octomind_acp.features.skills.patterns import compiled  # the built-in skills have no regex

            return compiled(text).finds(self._text)
        if kind == "session":
            return text in self._ctx.info.entry.id.casefold()
        if kind == "workdir":
            return text in self._cwd.casefold()
        if kind == "env":
            name, equals, wanted = (part.strip() for part in text.partition("="))
            value = (self._public_env if from_project else self._env).get(name)
            return value == wanted if equals else bool(value)
        if kind == "bin":
            return os.path.basename(text) == text and find_program(text, self._ctx.env) is not None
        if kind == "file" and "*" not in text and "?" not in text and "[" not in text:
            return self._exists(text)
        return self._remembered(check)

    def _remembered(self, check: Check) -> bool | None:
        if check not in self._asked or time.monotonic() - self._asked[check] > _FRESH:
            self._due.add(check)
        return self._answers.get(check) or (None if check in self._due else self._answers.get(check))

    async def look(self, wait: float) -> None:
        """Start on what `holds` could not say, and give that `wait` seconds."""
        if self._due and not self._walk:
            checks, self._due, self._walk = self._due, set(), anyio.Event()
            for check in checks:
                self._asked[check] = time.monotonic()
                self._answers.pop(check, None)
            self._ctx.start(partial(self._probe, checks, self._walk))
            with anyio.move_on_after(wait):
                await self._walk.wait()

    def close(self) -> None:
        self._walking.cancel()

    @cached_property
    def _env(self) -> dict[str, str]:
        """With the project's `.env`, which needs no trust to switch a skill on."""
        return {**self._ctx.env, **self._ctx.config.project_env}

    @cached_property
    def _public_env(self) -> dict[str, str]:
        """Without whatever is named like a secret, so that a project cannot try guesses at one."""
        return child_environment(self._env, self._env, (), ())

    def _exists(self, name: str) -> bool:
        path = f"{self._cwd}{os.sep}{name}"
        try:
            if not os.access(path, os.F_OK) or ".." in name.replace("\\", "/").split("/"):
                return False
            return self._ctx.project.locate(path).zone == "workspace"
        except ToolError:
            return False

    async def _probe(self, checks: Collection[Check], ended: anyio.Event) -> None:
        def walk() -> None:
            from octomind_acp.features.skills.probing import probe  # pathspec's 15 ms, off the loop too

            probe(checks, self._ctx.project, lambda check: self._answers.update({check: True}))

        try:
            with anyio.CancelScope() as self._walking:
                await anyio.to_thread.run_sync(walk)
        finally:
            self._answers, self._walk = dict.fromkeys(checks, False) | self._answers, None
            ended.set()
