"""What the steps of a workflow need from the runtime: placeholders, providers, guardrails and a free place."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import get_args

from octomind_acp.agents.placeholders import Name, Placeholders
from octomind_acp.agents.system_prompt import Project
from octomind_acp.config.loading import Config
from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import CredentialsError
from octomind_acp.core.record import record
from octomind_acp.providers.table import SERVICES, split_name
from octomind_acp.services.subagents.spec import SubagentSpec

PLACEHOLDERS: Collection[str] = get_args(Name)


def require_model(name: str, config: Config) -> None:
    """Raises UserError unless the user has given its provider a key or an address, or uses it already."""
    provider, own = split_name(name)[0], config.settings.model.name
    service = SERVICES.get(provider)
    chosen = service and service.key_optional and own and split_name(own)[0] == provider
    if not (service and (service.key_variable(config.env) or service.address_variable(config.env) or chosen)):
        raise CredentialsError(f"model: you have not set up {provider}. `octomind configure` does that.")


@record
class StepFacts:
    """The StepFacts of one kit."""

    ctx: FeatureContext

    @property
    def placeholders(self) -> Collection[str]:
        return PLACEHOLDERS

    async def values(self, prompt: str, brief: SubagentSpec) -> Mapping[str, str]:
        cwd = Path(brief.workdir)
        placeholders = Placeholders(brief.agent, cwd, self.ctx.env, lambda: Project.around(cwd).readme())
        return await placeholders.values_for(prompt)

    def require_model(self, name: str) -> None:
        require_model(name, self.ctx.config)

    def guarded(self, name: str, real: Path) -> bool:
        blocked = self.ctx.project.unreadable()
        return bool(blocked and blocked(name, real))

    async def room_in(self) -> None:
        """A specialist never waits, since it holds a place itself, and all who hold one could wait for each other."""
        if not self.ctx.parent:
            await self.ctx.pool.wait_for_place()
