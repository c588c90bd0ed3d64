"""Wires a session together: which features it has, what each is lent, and what a turn works with."""

from collections import deque
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from octomind_acp.config.loading import Config, load_config
from octomind_acp.core.errors import UserError
from octomind_acp.core.executor import Executor
from octomind_acp.core.feature import Feature
from octomind_acp.core.loop import Turn
from octomind_acp.core.messages import UserMessage
from octomind_acp.core.model import Request
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.seams import Frontend
from octomind_acp.features.plan import plan_feature
from octomind_acp.features.prompts import prompts_feature
from octomind_acp.features.questions import questions_feature
from octomind_acp.features.reports import reports_feature
from octomind_acp.features.showcase import showcase_feature
from octomind_acp.features.undo import undo_feature
from octomind_acp.host.environment import child_environment, secret_values
from octomind_acp.host.workspace import Workspace
from octomind_acp.providers.gateway import Gateway
from octomind_acp.providers.table import KEY_NAMES
from octomind_acp.runtime.agents import Agent, instructed
from octomind_acp.runtime.choices import Choices
from octomind_acp.runtime.commands import Registry, steering_commands
from octomind_acp.runtime.instructions import system_prompt
from octomind_acp.runtime.journal import Journal, OwnedState
from octomind_acp.runtime.kit import Kit
from octomind_acp.runtime.listing import Listing
from octomind_acp.runtime.meter import Meter
from octomind_acp.runtime.permissions import Gate
from octomind_acp.runtime.services import Services
from octomind_acp.tools.shell import Shell
from octomind_acp.tools.text_editor import TextEditor
from octomind_acp.tools.view import View


class Wiring:
    """`side_folder` is the session's own, for what is too large for its log."""

    def __init__(
        self, services: Services, journal: Journal, frontend: Frontend, listing: Listing, side_folder: Path
    ) -> None:
        self.services, self.journal, self.listing = services, journal, listing
        self.choices = Choices(journal, lambda: load_config(services.environ))
        self.warnings: list[str] = []  # held for the next turn, since some editors hide text outside one
        self._frontend, self._side_folder = frontend, side_folder
        self._gate = Gate(frontend, lambda: self.choices.mode, self._latest_kit, OwnedState(journal, "permissions"))
        self._kit: Kit | None = None
        self._system: tuple[Agent, str] | None = None
        self._cleanup = AsyncExitStack()

    def kit(self) -> Kit:
        """Reading the config each time lets a new key or a corrected file work with no restart."""
        config, entry = self.choices.config(), self.listing.entry
        if self._kit is None or self._kit.config != config:
            self._kit, self._system = self._build(config), None
            diagnostics = self.services.diagnostics
            self.journal.log.redact = diagnostics.redact = self._kit.redact
            diagnostics.configured = config.settings.log_level
        self._kit.workspace.roots = [Path(root) for root in entry.roots]
        return self._kit

    def _latest_kit(self) -> Kit:
        return self._kit or self.kit()

    def warm(self) -> None:
        """Load what the first prompt will need while the user types it. That prompt reports any fault."""
        with suppress(UserError):
            kit = self.kit()
            kit.gateway.warm(self.choices.profile(kit.config, self.choices.agent(kit.config)).name)

    async def plan_turn(self, kit: Kit, inbox: deque[UserMessage]) -> Turn:
        journal, settings = self.journal, self.journal.history.settings
        agent = self.choices.agent(kit.config)
        profile = self.choices.profile(kit.config, agent)
        agent = instructed(agent, settings.get("system_mode", ""), settings.get("system_text", ""))
        if self._system is None or self._system[0] != agent:
            prompt = await system_prompt(agent, kit.workspace.cwd, kit.config, kit.child_env)
            self._system = agent, kit.redact(prompt.text)
            self.warnings += prompt.warnings
        roots = "".join(f"\nAlso in the workspace: {root}" for root in kit.workspace.roots)
        tools = kit.tools_for(agent)
        return Turn(
            Request(
                profile, self._system[1] + roots, (), [each.spec for each in tools.values()], self.listing.entry.id
            ),
            Meter(kit.gateway, "main", kit.config.settings, journal, self.services),
            Executor(tools, self._gate, journal, kit.redact, kit.result_limit, self.services.diagnostics.bug),
            [feature.hooks for feature in kit.features],
            inbox,
            journal.history,
            journal,
        )

    async def aclose(self) -> None:
        await self._cleanup.aclose()
        self.journal.log.close()

    def _build(self, config: Config) -> Kit:
        settings, cwd = config.settings, Path(self.listing.entry.cwd)
        env = child_environment(config.env, config.file_env, KEY_NAMES, settings.shell.pass_env)
        redact = Redactor(secret_values(config.env, config.file_env, KEY_NAMES))
        private, editor = (config.data_dir, config.config_dir), self._frontend.files(settings.editor.files)
        workspace = Workspace(cwd, (), private, editor, OwnedState(self.journal, "files"))
        features = self._features(config, workspace, env, redact)
        registry = Registry(command for feature in features for command in feature.commands)
        gateway = Gateway(config.env, str(config.env_file), self.services.connections)
        return Kit(config, redact, env, gateway, workspace, features, registry)

    def _features(self, config: Config, workspace: Workspace, env: dict[str, str], redact: Redactor) -> list[Feature]:
        """The one ordered list."""
        history = self.journal.history
        shell = Shell(lambda: workspace.cwd, env, config.settings.shell.timeout_seconds, workspace.note_command_ran)
        self._cleanup.push_async_callback(shell.aclose)
        return [
            Feature((View(workspace, env), TextEditor(workspace, redact), shell), servers=("octofs", "filesystem")),
            reports_feature(history, self._facts),
            Feature(commands=steering_commands(self.choices, self.listing.rename, self.services.diagnostics)),
            self._gate.feature(),
            undo_feature(workspace, env, redact, self._side_folder, OwnedState(self.journal, "undo")),
            plan_feature(self.journal, lambda: history.plan),
            prompts_feature(config.settings.prompts),
            showcase_feature(
                self.journal, workspace.cwd, history.settings, config.settings.model.name, self.choices.pick
            ),
            *([questions_feature(self._frontend.ask)] if self._frontend.can_ask else []),
        ]

    def _facts(self) -> dict[str, str]:
        entry = self.listing.entry
        picks = {picker.title: picker.current for picker in self.choices.pickers()}
        return {"Session": entry.id, "Title": entry.title, "Folder": entry.cwd} | picks
