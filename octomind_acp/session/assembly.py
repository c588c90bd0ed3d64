"""Builds a session's kit: which features it has, in what order, and what each is lent."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from octomind_acp.config.evolved import evolved_folder
from octomind_acp.config.loading import Config
from octomind_acp.core.events import Saved
from octomind_acp.core.feature import Feature, Toolset, Upkeep
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.messages import Message, UserMessage
from octomind_acp.core.subagents import Subagents
from octomind_acp.features.ask_user import questions_feature
from octomind_acp.features.capabilities.feature import SessionCapabilities
from octomind_acp.features.capabilities.surroundings import Lasting, Setup
from octomind_acp.features.compaction import surroundings as compaction
from octomind_acp.features.compaction.feature import Compaction
from octomind_acp.features.condense.feature import Condenser, condense_feature
from octomind_acp.features.delegation import feature as delegation
from octomind_acp.features.fetch.feature import fetch_feature
from octomind_acp.features.guardrails.feature import guardrails_feature
from octomind_acp.features.jobs import feature as jobs
from octomind_acp.features.mask_check import MASK_CHECK
from octomind_acp.features.mcp.feature import SessionServers
from octomind_acp.features.memory import surroundings as memory
from octomind_acp.features.memory.feature import memory_feature
from octomind_acp.features.memory.hindsight import Payer, SessionHindsight
from octomind_acp.features.plan import plan_feature
from octomind_acp.features.project_tools.feature import project_tools_feature
from octomind_acp.features.prompts import prompts_feature
from octomind_acp.features.reports import reports_feature
from octomind_acp.features.schedules.feature import Schedules
from octomind_acp.features.search.feature import search_feature
from octomind_acp.features.share.feature import share_feature
from octomind_acp.features.showcase import showcase_feature
from octomind_acp.features.skills.feature import skills_feature
from octomind_acp.features.skills.surroundings import Surroundings
from octomind_acp.features.status import status_feature
from octomind_acp.features.supervisor import feature as supervisor
from octomind_acp.features.undo.feature import Undo
from octomind_acp.features.workflows import feature as workflows
from octomind_acp.host.environment import child_environment, secret_values
from octomind_acp.host.process_reaper import ProcessReaper
from octomind_acp.host.side_files import SideFiles
from octomind_acp.host.workspace import Workspace
from octomind_acp.permissions.refusals import Refusals
from octomind_acp.permissions.trust import ProjectTrust
from octomind_acp.providers.gateway import Gateway
from octomind_acp.providers.table import KEY_NAMES
from octomind_acp.sandbox.monitor import SandboxMonitor
from octomind_acp.sandbox.policy import Sandbox
from octomind_acp.sandbox.scratch import ScratchFolder
from octomind_acp.semantic.embedder import Source
from octomind_acp.services.commands import steering_commands
from octomind_acp.services.jobs import Jobs
from octomind_acp.services.secrets import ProjectSecrets, secrets_of
from octomind_acp.services.side_query import Consultant
from octomind_acp.services.usage import show_usage
from octomind_acp.session.kit import Kit
from octomind_acp.session.planning import Planner
from octomind_acp.session.site import Site
from octomind_acp.storage.journal import OwnedState
from octomind_acp.storage.log import read_events
from octomind_acp.tools.shell.tool import Shell
from octomind_acp.tools.text_editor import TextEditor
from octomind_acp.tools.view import View


class Assembly:
    """Holds what outlasts a change of config, and so lives as long as the session."""

    def __init__(
        self, planner: Planner, upkeep: Upkeep, background: Jobs, refusals: Refusals, trust: ProjectTrust
    ) -> None:
        seat, choices, history = planner.seat, planner.choices, planner.seat.journal.history
        self.engine, self.journal, self.frontend = seat.engine, seat.journal, seat.frontend
        self.listing, self.side_folder = seat.listing, seat.side_folder
        self.choices, self.screen, self.upkeep, self.jobs = choices, planner.gate.screen, upkeep, background
        self.consult = Consultant(planner.kits.latest, planner.profile, planner.metered)
        self.mcp = SessionServers(seat.engine.mcp_servers, upkeep, seat.frontend)
        lasting = Lasting(
            upkeep=upkeep,
            state=self._state("capabilities"),
            refusals=refusals,
            servers=self.mcp,
            mode=lambda: choices.mode,
            call=planner.call,
            in_call=lambda: bool(history.open_calls),
        )
        self.capabilities = SessionCapabilities(lasting)
        self._call, self._trust = planner.call, trust
        self._payer = Payer(seat.journal)
        self._keeper, self._scratch = ProcessReaper(), ScratchFolder()
        self._vigil: SandboxMonitor | None = None
        self.cleanup = AsyncExitStack()
        self.cleanup.push_async_callback(self.mcp.aclose)
        self.cleanup.callback(self.capabilities.close)
        self.cleanup.callback(self._payer.session_closed)

    async def aclose(self) -> None:
        self.cleanup.push_async_callback(self._keeper.aclose)  # commands end before their sandbox is cleared away
        await self.cleanup.aclose()

    def build(self, site: Site, consent: Sequence[Feature], team: Callable[[], Subagents]) -> Kit:
        """`consent` are the features through which the user manages what is allowed."""
        config = site.config
        gateway = Gateway(config.env, str(config.env_file), self.engine.connections)
        features = self._features(site, gateway, consent, team)
        confined = site.sandbox.is_on
        return Kit(config, site.redact, site.own_env, gateway, site.workdir, features, site.workspace, confined)

    def site(self, config: Config) -> Site:
        settings, cwd = config.settings, Path(self.listing.entry.cwd)
        # A command must act as it does in the user's terminal, so it gets nothing of the project's .env.
        unlaid = config.own_env if config.project_env else config.env
        own_env = child_environment(unlaid, config.file_env, KEY_NAMES, settings.shell.pass_env)
        private, editor = (config.data_dir, config.config_dir), self.frontend.files(settings.editor.files)
        workspace = Workspace(cwd, (), private, editor, self._state("files"))
        workspace.side_files = SideFiles(self.side_folder)
        remote = self.engine.launch.listens or "SSH_CONNECTION" in self.engine.environ
        workspace.doubts_editor = remote and settings.editor.files == "auto"
        vigil = self._vigil or SandboxMonitor(self.upkeep)
        sandbox = Sandbox(self._confining(config), workspace, own_env, private, vigil, self._scratch)
        if not self._vigil:  # every later sandbox shares what this one closes
            self._vigil = vigil
            self.cleanup.push_async_callback(sandbox.aclose)
        source = Source(settings.matcher.model, config.data_dir, own_env)
        embedder = self.engine.embedders.get(source, self.upkeep.tell)
        redact, rules = self.journal.log.redact, self._state("guardrails")
        listing = self.listing
        redact.source = redact.source or ProjectSecrets(cwd, lambda: listing.entry.roots)
        redact.add(secrets_of(config))  # what was secret under an earlier config, or was typed, stays so
        keys, state = secret_values(config.env, config.file_env, KEY_NAMES), self._state("undo")
        undo = Undo(workspace, own_env, redact, keys, KEY_NAMES, config.data_dir, self.side_folder, state, self._call)
        return Site(
            config, workspace, redact, own_env, sandbox, embedder, workspace, undo.feature(), undo.following, rules
        )

    def _features(
        self, site: Site, gateway: Gateway, consent: Sequence[Feature], team: Callable[[], Subagents]
    ) -> list[Feature]:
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
            MASK_CHECK,
            reports_feature(journal.history, self._facts, info),
            Feature(commands=steering_commands(self.choices, self.listing.rename, self.engine.diagnostics)),
            status_feature(self.jobs),
            self._share(site),
            folding.feature(),  # before any feature that adds to a request's messages
            *consent,
            site.undo,
            plan_feature(journal, lambda: journal.history.plan),
            prompts_feature(settings.prompts),
            *([questions_feature(self.frontend.ask)] if self.frontend.can_ask else []),
            showcase_feature(journal, workspace.cwd, journal.history.settings, settings.model.name, self.choices.pick),
            fetch_feature(self.engine.connections),
            search_feature(site.workdir, site.own_env, config.data_dir, site.embedder, site.redact, upkeep),
            *self._delegation(site, folding, team),
            self._schedules(site),
            self._condense(site),
            self._memory(site, gateway),
            self._mcp(site),
            project_tools_feature(workspace, site.own_env, site.sandbox, upkeep),
            self._guardrails(site),
            self._skills(site),
            self._capabilities(site, lambda: [each.fixed for each in features]),
            self._supervisor(site),  # last, so that only a reply which every validator lets pass is verified
        ]
        return features

    def _files_and_shell(self, site: Site) -> list[Feature]:
        workspace, timeout = site.workdir, site.config.settings.shell.timeout_seconds
        shell = Shell(
            workspace=workspace,
            env=site.own_env,
            default_timeout=timeout,
            keeper=self._keeper,
            sandbox=site.sandbox,
            jobs=self.jobs,
            redact=site.redact,
            side_files=SideFiles(self.side_folder),
            child=site.child,
        )
        tools = View(workspace, site.own_env), TextEditor(workspace, site.redact), shell
        files = Feature(tools, servers=("octofs", "filesystem"))

        def has_shell() -> bool:
            return self.choices.agent(site.config).allows(shell.spec.name, files.servers)

        around = jobs.Surroundings(shell, has_shell, self.jobs, workspace, site.redact)
        return [files, jobs.jobs_feature(around)]

    def _delegation(self, site: Site, folding: Compaction, team: Callable[[], Subagents]) -> list[Feature]:
        flows = self._workflows(site, team)
        around = delegation.Surroundings(
            settings=site.config.settings,
            team=team,
            background=self.jobs,
            embedder=site.embedder,
            consult=self.consult,
            sink=self.journal,
            messages=self.journal.history.messages,
            workspace=site.workdir,
            env=site.own_env,
            sandbox=site.sandbox,
            upkeep=self.upkeep,
            replace_all=folding.replace_all,
            workflow=partial(workflows.launch_workflow, flows),
        )
        command = workflows.workflows_feature(flows)
        return [delegation.tap_feature(around), delegation.configured_feature(around), command]

    def _workflows(self, site: Site, team: Callable[[], Subagents]) -> workflows.Surroundings:
        def facts() -> workflows.Facts:
            from octomind_acp.features.workflows.facts import StepFacts  # most sessions run no workflow

            return StepFacts(site)

        return workflows.Surroundings(
            data_dir=site.config.data_dir,
            workspace=site.workdir,
            team=team,
            facts=facts,
            role=partial(self._tag, site.config),
            background=self.jobs,
            sink=self.journal,
        )

    def _compaction(self, site: Site, features: Callable[[], Sequence[Feature]]) -> Compaction:
        def allows(tool: str) -> bool:
            return self.choices.agent(site.config).allows(tool, ("core",))

        def pinned() -> list[str]:
            return [text for each in features() if each.pinned and (text := each.pinned())]

        def after_compaction(staying: Sequence[Message]) -> list[UserMessage]:
            return [
                message for each in features() if each.after_compaction and (message := each.after_compaction(staying))
            ]

        around = compaction.Surroundings(
            settings=site.config.settings,
            history=self.journal.history,
            sink=self.journal,
            consult=self.consult,
            upkeep=self.upkeep,
            pinned=pinned,
            after_compaction=after_compaction,
            archive=self.journal.log.messages,
            show_usage=partial(show_usage, self.journal),
            allows=allows,
        )
        return Compaction(around)

    def _keepalive(self, site: Site, gateway: Gateway) -> Feature:
        if site.child or not site.config.settings.cache_keepalive_enabled:
            return Feature()
        from octomind_acp.session.refreshing import metered_keepalive  # it is off by default

        return metered_keepalive(site.config.settings, gateway, self.journal, self.engine, self.upkeep)

    def _share(self, site: Site) -> Feature:
        def read() -> Iterator[Saved]:
            return read_events(self.journal.log.path)

        return share_feature(read, self._facts, site.redact, site.workspace.cwd, site.config.data_dir)

    def _schedules(self, site: Site) -> Feature:
        if site.child:
            return Feature()
        return Schedules(
            state=self._state("schedules"),
            background=self.jobs,
            wake=self.jobs.wake,
            history=self.journal.history,
            upkeep=self.upkeep,
            set_default_title=self.listing.set_default_title,
        ).feature()

    def _condense(self, site: Site) -> Feature:
        supervisor, journal = site.config.settings.supervisor, self.journal
        condenser = Condenser(
            settings=supervisor.condense,
            consult=self.consult,
            side_files=SideFiles(self.side_folder),
            sink=journal,
            history=journal.history,
            state=self._state("condense"),
        )
        return condense_feature(condenser, supervisor.enabled)

    def _supervisor(self, site: Site) -> Feature:
        around = supervisor.Surroundings(
            settings=site.config.settings,
            sink=self.journal,
            history=self.journal.history,
            state=self._state("supervisor"),
            consult=self.consult,
            redact=site.redact,
            child=site.child,
        )
        return supervisor.supervisor_feature(around)

    def _memory(self, site: Site, gateway: Gateway) -> Feature:
        journal = self.journal
        hindsight = SessionHindsight(site.config.settings, gateway, self._payer, self.engine, site.redact)
        around = memory.Surroundings(
            config=site.config,
            cwd=site.workspace.cwd,
            stocks=self.engine.memories,
            embedder=site.embedder,
            consult=self.consult,
            upkeep=self.upkeep,
            state=self._state("memory"),
            sink=journal,
            history=journal.history,
            session_id=lambda: self.listing.entry.id,
            log_path=journal.log.path,
            redact=site.redact,
            tag=partial(self._tag, site.config),
            mode=self._mode,
            child=site.child,
            hindsight=hindsight,
        )
        return memory_feature(around, self.screen)

    def _mcp(self, site: Site) -> Feature:
        env, agent = site.own_env, partial(self.choices.agent, site.config)
        return self.mcp.feature(site.config, site.workspace, env, site.sandbox, site.redact, agent, self.jobs)

    def _guardrails(self, site: Site) -> Feature:
        return guardrails_feature(
            workspace=site.workspace,
            env=site.own_env,
            sandbox=site.sandbox,
            upkeep=self.upkeep,
            mode=self._mode,
            role=partial(self._tag, site.config),
            state=site.rules,
            redact=site.redact,
            following=site.following,
            is_pending=self._trust.is_pending,
            taps=self.capabilities,
            evolved=evolved_folder(site.config, site.workspace.cwd),
        )

    def _skills(self, site: Site) -> Feature:
        return skills_feature(
            Surroundings(
                config=site.config,
                workspace=site.workspace,
                env=site.own_env,
                sandbox=site.sandbox,
                upkeep=self.upkeep,
                state=self._state("skills"),
                embedder=site.embedder,
                capabilities=self.capabilities,
                tag=partial(self._tag, site.config),
                mode=self._mode,
                session_name=lambda: self.listing.entry.id,
                messages=lambda: self.journal.history.messages,
                redact=site.redact,
                following=site.following,
            )
        )

    def _capabilities(self, site: Site, built_in: Callable[[], Sequence[Toolset]]) -> Feature:
        config, env = site.config, site.own_env
        keyless = child_environment(env, config.file_env, KEY_NAMES, ()) if config.settings.shell.pass_env else env
        setup = Setup(config, keyless, KEY_NAMES, partial(self.choices.agent, config), built_in)
        return self.capabilities.feature(setup, site.embedder)

    def _confining(self, config: Config) -> bool:
        return config.settings.sandbox or self.engine.launch.sandbox

    def _state(self, owner: str) -> OwnedState:
        return OwnedState(self.journal, owner)

    def _mode(self) -> str:
        return self.choices.mode

    def _tag(self, config: Config) -> str:
        return self.choices.agent(config).tag

    def _facts(self) -> Mapping[str, str]:
        entry = self.listing.entry
        picks = {picker.title: picker.current for picker in self.choices.config_options()}
        return {"Session": entry.id, "Title": entry.title, "Folder": entry.cwd} | picks
