"""Builds a session's kit: which features it has, in what order, and what each is lent."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from octomind_acp.config.loading import Config
from octomind_acp.core.feature import Feature, Upkeep
from octomind_acp.core.record import record
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.seams import Frontend
from octomind_acp.features.capabilities.feature import SessionCapabilities
from octomind_acp.features.capabilities.surroundings import Setup
from octomind_acp.features.fetch import fetch_feature
from octomind_acp.features.guardrails import guardrails_feature
from octomind_acp.features.mcp import SessionServers
from octomind_acp.features.plan import plan_feature
from octomind_acp.features.project_tools import project_tools_feature
from octomind_acp.features.prompts import prompts_feature
from octomind_acp.features.questions import questions_feature
from octomind_acp.features.reports import reports_feature
from octomind_acp.features.search.feature import search_feature
from octomind_acp.features.showcase import showcase_feature
from octomind_acp.features.skills.feature import skills_feature
from octomind_acp.features.skills.surroundings import Surroundings
from octomind_acp.features.undo import undo_feature
from octomind_acp.host.environment import child_environment
from octomind_acp.host.sandbox import Sandbox
from octomind_acp.host.workspace import Workspace
from octomind_acp.providers.gateway import Gateway
from octomind_acp.providers.table import KEY_NAMES
from octomind_acp.runtime.choices import Choices
from octomind_acp.runtime.commands import steering_commands
from octomind_acp.runtime.journal import Journal, OwnedState
from octomind_acp.runtime.kit import Kit
from octomind_acp.runtime.listing import Listing
from octomind_acp.runtime.secrets import redactor
from octomind_acp.runtime.services import Services
from octomind_acp.semantic.embedder import Source
from octomind_acp.tools.shell import Shell
from octomind_acp.tools.text_editor import TextEditor
from octomind_acp.tools.view import View


@record
class Assembly:
    """What lasts as long as the session. `side_folder` is its own, for what is too large for its log."""

    services: Services
    journal: Journal
    frontend: Frontend
    listing: Listing
    choices: Choices
    upkeep: Upkeep
    side_folder: Path
    cleanup: AsyncExitStack
    mcp: SessionServers
    capabilities: SessionCapabilities
    consent: Callable[[], Sequence[Feature]]  # the features through which the user manages what is allowed

    def build(self, config: Config) -> Kit:
        settings, cwd = config.settings, Path(self.listing.entry.cwd)
        env = child_environment(config.env, config.file_env, KEY_NAMES, settings.shell.pass_env)
        # For the programs that we run ourselves, unconfined: a confined command may have written the project's .env.
        unlaid = config.own_env if config.project_env else config.env
        own_env = child_environment(unlaid, config.file_env, KEY_NAMES, settings.shell.pass_env)
        redact = redactor(config)
        private, editor = (config.data_dir, config.config_dir), self.frontend.files(settings.editor.files)
        workspace = Workspace(cwd, (), private, editor, OwnedState(self.journal, "files"))
        gateway = Gateway(config.env, str(config.env_file), self.services.connections)
        return Kit(config, redact, own_env, gateway, workspace, self._features(config, workspace, env, own_env, redact))

    def _features(
        self, config: Config, workspace: Workspace, env: dict[str, str], own_env: dict[str, str], redact: Redactor
    ) -> list[Feature]:
        """The one ordered list."""
        journal, settings, upkeep = self.journal, config.settings, self.upkeep
        confining = settings.sandbox or self.services.launch.sandbox
        sandbox = Sandbox(confining, workspace, own_env, config.project_env, (config.data_dir, config.config_dir))
        server_env = own_env if confining else env
        shell = Shell(lambda: workspace.cwd, env, settings.shell.timeout_seconds, workspace.note_command_ran, sandbox)
        self.cleanup.push_async_callback(sandbox.aclose)
        self.cleanup.push_async_callback(shell.aclose)  # what runs in the background outlives a change of config
        embedder = self.services.embedders.get(Source(settings.matcher.model, config.data_dir, own_env), upkeep.tell)

        def info() -> dict[str, str]:
            lines = {label: text for each in features if each.info for label, text in each.info().items()}
            return lines | {"Matcher": embedder.state}

        features = [
            Feature((View(workspace, own_env), TextEditor(workspace, redact), shell), servers=("octofs", "filesystem")),
            reports_feature(journal.history, self._facts, info),
            Feature(commands=steering_commands(self.choices, self.listing.rename, self.services.diagnostics)),
            *self.consent(),
            undo_feature(workspace, own_env, redact, self.side_folder, OwnedState(journal, "undo")),
            plan_feature(journal, lambda: journal.history.plan),
            prompts_feature(settings.prompts),
            *([questions_feature(self.frontend.ask)] if self.frontend.can_ask else []),
            showcase_feature(journal, workspace.cwd, journal.history.settings, settings.model.name, self.choices.pick),
            fetch_feature(self.services.connections),
            search_feature(workspace, own_env, config.data_dir, embedder, redact, upkeep),
            self.mcp.feature(config, workspace, server_env, sandbox, redact, lambda: self.choices.agent(config)),
            project_tools_feature(workspace, env, sandbox, upkeep),
            guardrails_feature(
                workspace,
                env,
                sandbox,
                upkeep,
                self._mode,
                lambda: self._tag(config),
                OwnedState(journal, "guardrails"),
                redact,
                self.capabilities,
            ),
            skills_feature(
                Surroundings(
                    config,
                    workspace,
                    env,
                    sandbox,
                    upkeep,
                    OwnedState(journal, "skills"),
                    embedder,
                    self.capabilities,
                    lambda: self._tag(config),
                    self._mode,
                    lambda: self.listing.entry.id,
                    lambda: journal.history.messages,
                    redact,
                )
            ),
            self.capabilities.feature(self._for_capabilities(config, own_env, lambda: features), embedder),
        ]
        return features

    def _for_capabilities(self, config: Config, env: dict[str, str], features: Callable[[], list[Feature]]) -> Setup:
        keyless = child_environment(env, config.file_env, KEY_NAMES, ()) if config.settings.shell.pass_env else env
        return Setup(
            config, keyless, KEY_NAMES, lambda: self.choices.agent(config), lambda: [each.fixed for each in features()]
        )

    def _mode(self) -> str:
        return self.choices.mode

    def _tag(self, config: Config) -> str:
        return self.choices.agent(config).tag

    def _facts(self) -> Mapping[str, str]:
        entry = self.listing.entry
        picks = {picker.title: picker.current for picker in self.choices.pickers()}
        return {"Session": entry.id, "Title": entry.title, "Folder": entry.cwd} | picks
