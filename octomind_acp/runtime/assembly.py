"""Builds a session's kit: which features it has, in what order, and what each is lent."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import field
from functools import partial
from pathlib import Path

from octomind_acp.config.evolved import evolved_folder
from octomind_acp.config.loading import Config
from octomind_acp.core.events import Saved
from octomind_acp.core.feature import Feature, Toolset, Upkeep
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.model import Consult
from octomind_acp.core.record import record
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.seams import Frontend, State
from octomind_acp.core.team import Team
from octomind_acp.core.tool import Access
from octomind_acp.features.capabilities.feature import SessionCapabilities
from octomind_acp.features.capabilities.surroundings import Setup
from octomind_acp.features.compaction import surroundings as compaction
from octomind_acp.features.compaction.feature import Compaction
from octomind_acp.features.condense.feature import Condenser, condense_feature
from octomind_acp.features.delegation import feature as delegation
from octomind_acp.features.fetch import fetch_feature
from octomind_acp.features.guardrails import guardrails_feature
from octomind_acp.features.jobs import feature as jobs
from octomind_acp.features.mcp import SessionServers
from octomind_acp.features.memory import surroundings as memory
from octomind_acp.features.memory.feature import memory_feature
from octomind_acp.features.plan import plan_feature
from octomind_acp.features.project_tools import project_tools_feature
from octomind_acp.features.prompts import prompts_feature
from octomind_acp.features.questions import questions_feature
from octomind_acp.features.reports import reports_feature
from octomind_acp.features.schedules.feature import schedules_feature
from octomind_acp.features.search.feature import search_feature
from octomind_acp.features.share.feature import share_feature
from octomind_acp.features.showcase import showcase_feature
from octomind_acp.features.skills.feature import skills_feature
from octomind_acp.features.skills.surroundings import Surroundings
from octomind_acp.features.status import status_feature
from octomind_acp.features.supervisor import feature as supervisor
from octomind_acp.features.undo import undo_feature
from octomind_acp.features.workflows import feature as workflows
from octomind_acp.host.environment import child_environment
from octomind_acp.host.sandbox import Sandbox
from octomind_acp.host.side_files import SideFiles
from octomind_acp.host.workspace import Workspace
from octomind_acp.providers.gateway import Gateway
from octomind_acp.providers.table import KEY_NAMES
from octomind_acp.runtime.background import Jobs
from octomind_acp.runtime.choices import Choices
from octomind_acp.runtime.commands import steering_commands
from octomind_acp.runtime.hindsight import SessionHindsight
from octomind_acp.runtime.journal import Journal, OwnedState
from octomind_acp.runtime.kit import Kit
from octomind_acp.runtime.listing import Listing
from octomind_acp.runtime.log import read_events
from octomind_acp.runtime.meter import show_usage
from octomind_acp.runtime.secrets import redactor
from octomind_acp.runtime.services import Services
from octomind_acp.semantic.embedder import Embedder, Source
from octomind_acp.tools.shell import Shell
from octomind_acp.tools.text_editor import TextEditor
from octomind_acp.tools.view import View


@record
class Site:
    """What the features of one kit work with."""

    config: Config
    workspace: Workspace
    redact: Redactor
    env: dict[str, str] = field(repr=False)  # for what the model or the project runs
    own_env: dict[str, str] = field(repr=False)  # for what we run ourselves, unconfined
    sandbox: Sandbox
    embedder: Embedder
    workdir: Workspace  # that of the file tools and the shell, which for a child may begin in a folder of `workspace`
    undo: Feature  # these two are shared with children
    rules: State
    child: bool = False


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
    jobs: Jobs
    consult: Consult
    team: Callable[[Site], Team]
    screen: Callable[[Access], None]  # refuses what plan mode or a read-only task rules out

    def build(self, site: Site) -> Kit:
        config = site.config
        env = config.own_env if config.project_env and self._confining(config) else config.env
        doubted = [name for name in config.project_env if env.get(name) != config.env[name]]
        gateway = Gateway(env, str(config.env_file), self.services.connections, doubted)
        return Kit(config, site.redact, site.own_env, gateway, site.workdir, self._features(site, gateway))

    def site(self, config: Config) -> Site:
        settings, cwd = config.settings, Path(self.listing.entry.cwd)
        env = child_environment(config.env, config.file_env, KEY_NAMES, settings.shell.pass_env)
        # A confined command may have written the project's .env.
        unlaid = config.own_env if config.project_env else config.env
        own_env = child_environment(unlaid, config.file_env, KEY_NAMES, settings.shell.pass_env)
        private, editor = (config.data_dir, config.config_dir), self.frontend.files(settings.editor.files)
        workspace = Workspace(cwd, (), private, editor, self._state("files"))
        workspace.side_files = SideFiles(self.side_folder)
        sandbox = Sandbox(self._confining(config), workspace, own_env, config.project_env, private)
        self.cleanup.push_async_callback(sandbox.aclose)
        source = Source(settings.matcher.model, config.data_dir, own_env)
        embedder = self.services.embedders.get(source, self.upkeep.tell)
        redact, rules = redactor(config), self._state("guardrails")
        undo = undo_feature(workspace, own_env, redact, self.side_folder, self._state("undo"))
        return Site(config, workspace, redact, env, own_env, sandbox, embedder, workspace, undo, rules)

    def _features(self, site: Site, gateway: Gateway) -> list[Feature]:
        """The one ordered list."""
        journal, upkeep, config, workspace = self.journal, self.upkeep, site.config, site.workspace
        settings = config.settings

        def info() -> dict[str, str]:
            lines = {label: text for each in features if each.info for label, text in each.info().items()}
            return lines | {"Matcher": site.embedder.state}

        folding = self._compaction(site, lambda: features)
        features: list[Feature] = [
            self._keepalive(site, gateway),  # first, so that it sees each request as it is sent
            Feature(hooks=Hooks(before_stop=self.jobs.hold_turn)),
            *self._files_and_shell(site),
            reports_feature(journal.history, self._facts, info),
            Feature(commands=steering_commands(self.choices, self.listing.rename, self.services.diagnostics)),
            status_feature(self.jobs),
            self._share(site),
            folding.feature(),  # before any feature that adds to a request's messages
            *self.consent(),
            site.undo,
            plan_feature(journal, lambda: journal.history.plan),
            prompts_feature(settings.prompts),
            *([questions_feature(self.frontend.ask)] if self.frontend.can_ask else []),
            showcase_feature(journal, workspace.cwd, journal.history.settings, settings.model.name, self.choices.pick),
            fetch_feature(self.services.connections),
            search_feature(site.workdir, site.own_env, config.data_dir, site.embedder, site.redact, upkeep),
            *self._delegation(site, folding),
            self._schedules(site),
            self._condense(site),
            self._memory(site, gateway),
            self._mcp(site),
            project_tools_feature(workspace, site.env, site.sandbox, upkeep),
            self._guardrails(site),
            self._skills(site),
            self._capabilities(site, lambda: [each.fixed for each in features]),
            self._supervisor(site),  # last, so that only a reply which every validator lets pass is verified
        ]
        return features

    def _files_and_shell(self, site: Site) -> list[Feature]:
        workspace, timeout = site.workdir, site.config.settings.shell.timeout_seconds
        lent = site.sandbox, self.jobs, site.redact, SideFiles(self.side_folder), site.child
        shell = Shell(lambda: workspace.cwd, site.env, timeout, workspace.note_command_ran, *lent)
        self.cleanup.push_async_callback(shell.aclose)  # what runs in the background outlives a change of config
        tools = View(workspace, site.own_env), TextEditor(workspace, site.redact), shell
        files = Feature(tools, servers=("octofs", "filesystem"))

        def has_shell() -> bool:
            return self.choices.agent(site.config).allows(shell.spec.name, files.servers)

        around = jobs.Surroundings(shell, has_shell, self.jobs, workspace, site.redact)
        return [files, jobs.jobs_feature(around)]

    def _delegation(self, site: Site, folding: Compaction) -> list[Feature]:
        lent = partial(self.team, site), self.jobs, site.embedder, self.consult, self.journal
        place = site.workdir, site.env, site.sandbox, self.upkeep, folding.replace_all
        flows = self._workflows(site)
        launch = partial(workflows.launch_workflow, flows)
        around = delegation.Surroundings(site.config.settings, *lent, self.journal.history.messages, *place, launch)
        command = workflows.workflows_feature(flows)
        return [delegation.tap_feature(around), delegation.configured_feature(around), command]

    def _workflows(self, site: Site) -> workflows.Surroundings:
        def facts() -> workflows.Facts:
            from octomind_acp.runtime.workflow_facts import StepFacts  # most sessions run no workflow

            return StepFacts(site)

        lent = partial(self.team, site), facts, partial(self._tag, site.config), self.jobs, self.journal
        return workflows.Surroundings(site.config.data_dir, site.workdir, *lent)

    def _compaction(self, site: Site, features: Callable[[], Sequence[Feature]]) -> Compaction:
        def allows(tool: str) -> bool:
            return self.choices.agent(site.config).allows(tool, ("core",))

        journal = self.journal
        lent = self.consult, self.upkeep, features, journal.log.messages, partial(show_usage, journal)
        return Compaction(compaction.Surroundings(site.config.settings, journal.history, journal, *lent, allows))

    def _keepalive(self, site: Site, gateway: Gateway) -> Feature:
        if site.child or not site.config.settings.cache_keepalive_enabled:
            return Feature()
        from octomind_acp.runtime.refreshing import metered_keepalive  # it is off by default

        return metered_keepalive(site.config.settings, gateway, self.journal, self.services, self.upkeep)

    def _share(self, site: Site) -> Feature:
        def read() -> list[Saved]:
            return list(read_events(self.journal.log.path))

        return share_feature(read, self._facts, site.redact, site.workspace.cwd, site.config.data_dir)

    def _schedules(self, site: Site) -> Feature:
        if site.child:
            return Feature()
        lent = self.jobs, self.jobs.wake, self.journal.history, self.upkeep, self.listing.entitle
        return schedules_feature(self._state("schedules"), *lent)

    def _condense(self, site: Site) -> Feature:
        supervisor, journal = site.config.settings.supervisor, self.journal
        lent = self.consult, SideFiles(self.side_folder), journal, journal.history, self._state("condense")
        return condense_feature(Condenser(supervisor.condense, *lent), supervisor.enabled)

    def _supervisor(self, site: Site) -> Feature:
        lent = self.journal, self.journal.history, self._state("supervisor"), self.consult, site.redact, site.child
        return supervisor.supervisor_feature(supervisor.Surroundings(site.config.settings, *lent))

    def _memory(self, site: Site, gateway: Gateway) -> Feature:
        journal, log = self.journal, self.journal.log
        shared = site.config, site.workspace.cwd, self.services.memories, site.embedder, self.consult, self.upkeep
        session = self._state("memory"), journal, journal.history, lambda: self.listing.entry.id, log.path, log.messages
        agent = partial(self._tag, site.config), self._mode, site.child
        hindsight = SessionHindsight(site.config.settings, gateway, journal, self.services, site.redact)
        self.cleanup.callback(hindsight.session_closed)
        return memory_feature(memory.Surroundings(*shared, *session, site.redact, *agent, hindsight), self.screen)

    def _mcp(self, site: Site) -> Feature:
        env, agent = (
            site.own_env if self._confining(site.config) else site.env,
            partial(self.choices.agent, site.config),
        )
        return self.mcp.feature(site.config, site.workspace, env, site.sandbox, site.redact, agent, self.jobs)

    def _guardrails(self, site: Site) -> Feature:
        place, tag = (site.workspace, site.env, site.sandbox), partial(self._tag, site.config)
        state = site.rules
        evolved = evolved_folder(site.config, site.workspace.cwd)
        return guardrails_feature(*place, self.upkeep, self._mode, tag, state, site.redact, self.capabilities, evolved)

    def _skills(self, site: Site) -> Feature:
        return skills_feature(
            Surroundings(
                site.config,
                site.workspace,
                site.env,
                site.sandbox,
                self.upkeep,
                self._state("skills"),
                site.embedder,
                self.capabilities,
                partial(self._tag, site.config),
                self._mode,
                lambda: self.listing.entry.id,
                lambda: self.journal.history.messages,
                site.redact,
            )
        )

    def _capabilities(self, site: Site, built_in: Callable[[], Sequence[Toolset]]) -> Feature:
        config, env = site.config, site.own_env
        keyless = child_environment(env, config.file_env, KEY_NAMES, ()) if config.settings.shell.pass_env else env
        setup = Setup(config, keyless, KEY_NAMES, partial(self.choices.agent, config), built_in)
        return self.capabilities.feature(setup, site.embedder)

    def _confining(self, config: Config) -> bool:
        return config.settings.sandbox or self.services.launch.sandbox

    def _state(self, owner: str) -> OwnedState:
        return OwnedState(self.journal, owner)

    def _mode(self) -> str:
        return self.choices.mode

    def _tag(self, config: Config) -> str:
        return self.choices.agent(config).tag

    def _facts(self) -> Mapping[str, str]:
        entry = self.listing.entry
        picks = {picker.title: picker.current for picker in self.choices.pickers()}
        return {"Session": entry.id, "Title": entry.title, "Folder": entry.cwd} | picks
