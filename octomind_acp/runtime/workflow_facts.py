"""What the steps of a workflow need from the runtime: placeholders, providers and guardrails."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import get_args

from octomind_acp.config.evolved import GUARDS, evolved_folder
from octomind_acp.config.guardrails import read_rules
from octomind_acp.config.loading import Config
from octomind_acp.core.errors import CredentialsError
from octomind_acp.core.record import record
from octomind_acp.core.team import Brief
from octomind_acp.providers.table import SERVICES, split_name
from octomind_acp.runtime.assembly import Site
from octomind_acp.runtime.instructions import Project
from octomind_acp.runtime.placeholders import Name, Placeholders
from octomind_acp.tools.guardrail_guards import Guards, Owners

PLACEHOLDERS: Collection[str] = get_args(Name)


def require_model(name: str, config: Config) -> None:
    """Raises UserError unless the user has given its provider a key or an address, or uses it already."""
    provider, own = split_name(name)[0], config.settings.model.name
    service = SERVICES.get(provider)
    chosen = service and service.key_optional and own and split_name(own)[0] == provider
    if not (service and (service.key_variable(config.env) or config.env.get(service.url_variable) or chosen)):
        raise CredentialsError(f"model: you have not set up {provider}. `octomind configure` does that.")


@record
class StepFacts:
    """The Facts of one kit."""

    site: Site
    servers: Callable[[], Collection[str]]
    owners: Owners

    @property
    def placeholders(self) -> Collection[str]:
        return PLACEHOLDERS

    async def values(self, prompt: str, brief: Brief) -> Mapping[str, str]:
        cwd = Path(brief.workdir)
        placeholders = Placeholders(brief.agent, cwd, self.site.own_env, lambda: Project.around(cwd).readme())
        return await placeholders.values_for(prompt)

    def require_model(self, name: str) -> None:
        require_model(name, self.site.config)

    def guarded(self, name: str, real: Path) -> bool:
        """The session's guards are its latest turn's, and a command may come before any, so the files count too."""
        workspace = self.site.workspace
        evolved = evolved_folder(self.site.config, workspace.cwd)
        tests = [workspace.unreadable()]
        for path in (workspace.cwd / ".agents" / "guardrails.toml", evolved and evolved / GUARDS):
            if path and os.path.lexists(path):
                guards = Guards(read_rules(path), workspace, self.site.rules, self.servers, self.owners)
                tests.append(guards.unreadable())
        return any(test(name, real) for test in tests if test)
