"""Holds the guards and the scripts that are in force, and renews them as the files change."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from octomind_acp.config.guardrails import Rules, combined, read_rules
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import printable
from octomind_acp.core.interfaces import Capabilities, State
from octomind_acp.core.messages import ToolMessage, UserMessage
from octomind_acp.core.tool import ToolSpec
from octomind_acp.core.trust import TrustItem
from octomind_acp.features.guardrails.files import STATE_OWNER, RuleFile
from octomind_acp.features.guardrails.guards import Guards, why_never
from octomind_acp.features.guardrails.history import SubagentState
from octomind_acp.features.guardrails.loader import RuleLoader
from octomind_acp.features.guardrails.scripts import Scripts


class Enforcer:
    """Applies a session's guards and scripts. `evolved` is the file of the guards that came from memories.

    Only a message from the user lifts a rule, so the model gains nothing by editing a file or a script.
    """

    def __init__(self, ctx: FeatureContext, files: Sequence[RuleFile], evolved: Path | None) -> None:
        own = ctx.state(STATE_OWNER)
        self._ctx, self._evolved = ctx, evolved
        self._state: State = SubagentState(own, ctx.root.state(STATE_OWNER)) if ctx.parent else own
        self._loaders = [RuleLoader(file, ctx, self._state) for file in files]
        self._rules = Rules()  # as they were last read
        self._needs_review = False
        self._warnings: set[str] = set()  # those already shown
        self.guards: Guards | None = None
        self.scripts: Scripts | None = None

    def trust_items(self) -> list[TrustItem]:
        return [item for loader in self._loaders for item in loader.trust_items()]

    def drop_rules(self) -> None:
        self.guards = self.scripts = None

    def read_rules(self, new_turn: bool) -> None:
        """Read the files, and add their guards to those in force. Raises PromptRejectedError."""
        rules = combined([loader.load(new_turn) for loader in self._loaders])
        if self._evolved:  # it gives only guards, which come after the project's own
            rules = replace(rules, guards=[*rules.guards, *read_rules(self._evolved).guards])
        self._rules, self._needs_review = rules, True
        if self.guards:
            self.guards.add(rules)
        else:
            self.guards = Guards(rules, self._ctx, self._state)
        if rules.fault:
            self._ctx.warn(printable(f"Edits and commands are blocked until you repair {rules.fault}"))

    async def on_input(self, message: UserMessage) -> UserMessage | None:
        """Pin the scripts of the rules that were just read, and send a user's message through the pipes."""
        self.scripts = Scripts(self._rules, self._ctx, self._state)
        return await self.scripts.pipe(message) if message.source == "user" else None

    def before_request(self, tools: Sequence[ToolSpec]) -> None:
        if self._needs_review:
            self._warn_of_ineffective_rules(tools)
            self._needs_review = False
        if self.guards:
            self.guards.begin_batch()

    async def after_tools(self, results: Sequence[ToolMessage]) -> UserMessage | None:
        if self.scripts and self.guards:
            return await self.scripts.run_hooks(self.guards.calls_made(results))
        return None

    def _warn_of_ineffective_rules(self, tools: Sequence[ToolSpec]) -> None:
        rules, capabilities = self._rules, self._ctx.features.get(Capabilities)
        never = [f"{at}: {why}" for at, target in rules.targets if (why := why_never(target, tools, capabilities))]
        if new := [text for text in dict.fromkeys([*rules.warnings, *never]) if text not in self._warnings]:
            self._warnings.update(new)
            self._ctx.warn(printable("\n\n".join(new)))
