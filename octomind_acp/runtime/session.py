"""One conversation: takes prompts in turn, and ends each turn properly whatever happens in it."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

import anyio

from octomind_acp.config.loading import load_config
from octomind_acp.core.errors import ProviderError, RequestRejectedError, UserError
from octomind_acp.core.events import Notice, StopReason, TurnEnded, TurnStarted, Withdrawn
from octomind_acp.core.executor import Executor
from octomind_acp.core.loop import Turn
from octomind_acp.core.messages import Part, UserMessage, media_of
from octomind_acp.core.model import Profile, Request
from octomind_acp.core.seams import Frontend
from octomind_acp.providers.table import choose_model
from octomind_acp.runtime.agents import Agent, find_agent, profile_for
from octomind_acp.runtime.instructions import system_prompt
from octomind_acp.runtime.journal import Journal, OwnedState
from octomind_acp.runtime.kit import Kit, build_kit
from octomind_acp.runtime.log import SessionLog
from octomind_acp.runtime.mentions import prepare_message
from octomind_acp.runtime.permissions import Gate
from octomind_acp.runtime.services import Services


class Session:
    """The session API that every front end uses: `submit`, `cancel`, `aclose`, and the events of its journal."""

    def __init__(self, services: Services, log: SessionLog, cwd: Path, frontend: Frontend) -> None:
        self.id = log.path.stem
        self.cwd = cwd
        self.journal = Journal(log, frontend)
        self.inbox: deque[UserMessage] = deque()  # the running turn reads it between steps
        self.warnings: list[str] = []  # held for the next turn, since some editors hide text outside one
        self._services, self._frontend = services, frontend
        self._gate = Gate(frontend)
        self._kit: Kit | None = None
        self._system: str | None = None
        self._cleanup = AsyncExitStack()
        self.between_turns = anyio.Lock(fast_acquire=True)  # whoever holds it is sure that no turn runs
        self._prompts: set[anyio.CancelScope] = set()

    def warm(self) -> None:
        """Load what the first prompt will need while the user types it. That prompt reports any fault."""
        with suppress(UserError):
            kit = self._current_kit()
            kit.gateway.warm(self._choose(kit)[1].name)

    async def submit(self, parts: Sequence[Part]) -> StopReason:
        """Run a turn, after any that is running. Raises UserError when it fails."""
        with anyio.CancelScope() as scope:
            self._prompts.add(scope)
            try:
                async with self.between_turns:
                    return await self._answer(parts)
            finally:
                self._prompts.discard(scope)
        return "cancelled"

    def cancel(self) -> None:
        """Stop the running turn, and those waiting behind it."""
        for scope in self._prompts:
            scope.cancel()

    async def aclose(self) -> None:
        """Afterwards no process of this session is left, and another process may open it."""
        self.cancel()
        with anyio.CancelScope(shield=True):
            async with self.between_turns:
                await self._cleanup.aclose()
                self.journal.log.close()

    def _current_kit(self) -> Kit:
        """Reading the config for each turn lets a new key or a corrected file work with no restart."""
        config, diagnostics = load_config(self._services.environ), self._services.diagnostics
        if self._kit is None or self._kit.config != config:
            state = OwnedState(self.journal, "files")
            self._kit, self._system = (
                build_kit(config, self.cwd, self._frontend, state, self._services.connections),
                None,
            )
            self._cleanup.push_async_callback(self._kit.shell.aclose)
            self.journal.log.redact = diagnostics.redact = self._kit.redact
            diagnostics.level = config.settings.log_level
        return self._kit

    def _choose(self, kit: Kit) -> tuple[Agent, Profile]:
        config, launch = kit.config, self._services.launch
        agent = find_agent(launch.tag, config.settings)
        profile = profile_for(agent, config.settings, launch.model)
        return agent, replace(profile, name=choose_model(profile.name, config.env, str(config.env_file)))

    async def _plan_turn(self, kit: Kit) -> Turn:
        agent, profile = self._choose(kit)
        if self._system is None:
            prompt = await system_prompt(agent, self.cwd, kit.config, kit.child_env)
            self._system = kit.redact(prompt.text)
            self.warnings += prompt.warnings
        tools = {tool.spec.name: tool for tool in kit.tools if agent.allows(tool.spec.name)}
        return Turn(
            Request(profile, self._system, (), [tool.spec for tool in tools.values()], self.id),
            kit.gateway,
            Executor(tools, self._gate, self.journal, kit.redact, kit.result_limit, self._services.diagnostics.bug),
            kit.hooks,
            self.inbox,
            self.journal.history,
            self.journal,
        )

    async def _answer(self, parts: Sequence[Part]) -> StopReason:
        kit = self._current_kit()
        turn = await self._plan_turn(kit)
        message = await prepare_message(parts, kit, self.warnings.append)
        self.journal.emit(TurnStarted(time.time()))
        stop: StopReason = "cancelled"
        error = ""
        withdrawn: Withdrawn = "nothing"
        try:
            await turn.take(message)
            while self.warnings:
                self.journal.emit(Notice(self.warnings.pop(0), "warning"))
            stop = await turn.run()
            return stop
        except ProviderError as failure:
            withdrawn, consequence = self._to_withdraw(failure)
            stop, error = "error", f"{failure}{consequence}"
            raise ProviderError(error) from None
        except Exception as failure:
            stop, error = "error", str(failure)
            raise
        finally:
            self.journal.emit(TurnEnded(time.time(), stop, error, withdrawn))
            self._services.diagnostics.debug("turn ended", session=self.id, stop=stop, error=error)
            self._services.tasks.start_soon(self.journal.log.sync)

    def _to_withdraw(self, failure: ProviderError) -> tuple[Withdrawn, str]:
        """Servers refuse an image with all kinds of status, so any failure may be down to one."""
        if isinstance(failure, RequestRejectedError):
            return "all", " What came after the last reply will not be sent again."
        if any(map(media_of, self.journal.history.unanswered())):
            return "media", " The image or sound will not be sent again unless you attach it anew."
        return "nothing", ""
