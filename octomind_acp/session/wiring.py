"""Makes the parts of a session, joins them, and takes them apart again. Only the runtime sees it."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from octomind_acp.config.loading import Config
from octomind_acp.config.paths import data_dir
from octomind_acp.core.errors import UserError
from octomind_acp.core.feature import Command, Feature
from octomind_acp.core.subagents import Subagents
from octomind_acp.permissions.checker import PermissionChecker
from octomind_acp.permissions.refusals import Refusals
from octomind_acp.permissions.trust import ProjectTrust
from octomind_acp.services.jobs import Jobs
from octomind_acp.services.notices import Notices
from octomind_acp.services.options import SessionOptions
from octomind_acp.services.subagents.pool import SubagentPool
from octomind_acp.services.usage import UsageTracker
from octomind_acp.session.assembly import Assembly
from octomind_acp.session.kit import Kit
from octomind_acp.session.kits import Kits
from octomind_acp.session.planning import Planner
from octomind_acp.session.seat import Seat
from octomind_acp.session.site import Site
from octomind_acp.session.upkeep import SessionUpkeep
from octomind_acp.session.vetting import Vetting
from octomind_acp.storage.journal import OwnedState


class Wiring:
    """One for each session. No part but the kits may refer back to it, or closing would not free it."""

    def __init__(self, seat: Seat, cwd: Path, superiors: Sequence["Wiring"] = ()) -> None:
        """`superiors` are a child's, from the top down."""
        self.seat, self.journal, self.superiors = seat, seat.journal, superiors
        self.lent: tuple[Command, ...] = ()  # by the front end, before the first kit is built
        self.tree: SubagentPool = superiors[0].tree if superiors else SubagentPool(cwd)
        self.notices = Notices(seat, self.tree.told, child=bool(superiors))
        self.jobs = Jobs(seat.journal, seat.engine)
        self.refusals = Refusals(OwnedState(seat.journal, "capabilities"))
        trust = ProjectTrust(cwd, data_dir(seat.engine.environ), self.notices.warn)
        self.choices = self._make_choices(trust)
        self.kits = Kits(seat, self.choices.config, self._build)
        self.gate = self._make_gate()
        self.planner = Planner(seat, self.choices, self.kits, self.gate, self.notices, self._make_purse())
        self._vetting: Vetting = (
            superiors[0]._vetting
            if superiors
            else Vetting(trust, self.kits, self.gate, self.planner.call, self.notices.warn)
        )
        self._upkeep = SessionUpkeep(self.planner, self._vetting, child=bool(superiors))
        self.assembly = Assembly(self.planner, self._upkeep, self.jobs, self.refusals, self._vetting.trust)

    @property
    def root(self) -> "Wiring":
        return self.superiors[0] if self.superiors else self

    async def vetted_kit(self) -> Kit:
        """The current kit, once the user has said whether the project is trusted. A child never asks."""
        return self.kits.current() if self.superiors else await self._vetting.settled_kit()

    def begin_request(self) -> None:
        if not self.superiors:
            self.tree.begin_request()

    def keep_saved(self) -> None:
        """See that the disk has the session, even if its file has been deleted."""
        log, warn = self.journal.log, self.notices.warn
        try:
            if log.restore() and not self.superiors:  # a specialist is in no list
                warn(f"{log.path} was deleted and is saved again. If its side folder went too, /undo has no copies.")
                self.seat.listing.save_again()
        except OSError as error:
            warn(f"This session is not being saved: {log.path} was removed and cannot be made again: {error.strerror}.")
        except UserError as error:
            warn(str(error))

    async def aclose(self) -> None:
        await self.jobs.stop_holding("turn", "exit", "nothing")
        with closing(self.journal.log):
            try:
                await self.kits.aclose()
            finally:
                self._upkeep.close()
                await self.assembly.aclose()

    def _make_choices(self, trust: ProjectTrust) -> SessionOptions:
        configs = self.seat.engine.configs
        return SessionOptions(self.journal, lambda: trust.overlay(configs.current()))

    def _make_gate(self) -> PermissionChecker:
        return PermissionChecker(self.seat.frontend, self.choices, self.kits.latest)

    def _make_purse(self) -> UsageTracker:
        return UsageTracker(self.journal, self.journal)

    def _build(self, config: Config) -> Kit:
        kit = self._assemble(self.assembly.site(config))
        self.tree.writes.watch(kit, self.seat.listing.entry.id)
        return kit

    def _assemble(self, site: Site) -> Kit:
        consent = [self.gate.feature(), Feature(commands=[self._vetting.command(), *self.lent])]
        return self.assembly.build(site, consent, lambda: self._team(site))

    def _team(self, site: Site) -> Subagents:
        from octomind_acp.services.subagents.runner import Children  # most sessions never delegate

        return Children(self, site)
