"""Joins skills to a session: their commands, the `skill` tool, and the hooks that activate and validate them."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json, printable
from octomind_acp.core.errors import UserError
from octomind_acp.core.feature import Command, CommandResult, Feature, Toolset
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.markdown import code
from octomind_acp.core.messages import UserMessage
from octomind_acp.core.model import Reply
from octomind_acp.core.tool import PreparedCall, ToolSpec
from octomind_acp.core.trust import TrustItem
from octomind_acp.features.skills.active import ActiveSkills
from octomind_acp.features.skills.catalog import Catalog
from octomind_acp.features.skills.skill import PROJECT, VALIDATE, Skill
from octomind_acp.host.watching import follow

if TYPE_CHECKING:
    from octomind_acp.features.skills.activation import Activation

_SERVERS = ("runtime",)
_MOST_FAULTS, _SUMMARY = 5, 120
_COMMAND = re.compile(r"(?=.*[a-z])[a-z\d][\w-]*", re.ASCII)
_TEXT = {"type": "string"}
_PROPERTIES = {
    "action": {"type": "string", "enum": ["list", "use", "forget", "read"]},
    "name": _TEXT,
    "pattern": {"type": "string", "description": "list: words to search for"},
    "offset": {"type": "integer"},
    "file": {"type": "string", "description": "read: a file of the skill"},
}


def build(ctx: FeatureContext) -> Feature:
    return Skills(ctx).feature()


def _command_for(name: str, names: Collection[str]) -> str:
    """Empty when there can be none. A dot becomes a hyphen, since a prompt may start with a path such as /main.py."""
    command = name.replace(".", "-")
    return command if _COMMAND.fullmatch(command) and (command == name or command not in names) else ""


class Skills:
    """One kit's skills, and the tool through which the model reaches them."""

    spec = ToolSpec(
        "skill",
        "Skills are instructions for kinds of work. Before a specialised task, list those that fit and use one.",
        {"type": "object", "properties": _PROPERTIES, "required": ["action"]},
        "other",
    )

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx, self._ctx = ctx, ctx
        self._catalog = Catalog(ctx.config, ctx.project)
        self.active = ActiveSkills(ctx, self._catalog)
        self._automatic = ctx.settings.skills.auto_activation
        self._preload = ctx.config.env.get("OCTOMIND_SKILLS", "").lower().replace(",", " ").split()
        self._offered: tuple[dict[str, Skill], Sequence[Toolset]] | None = None
        self._commandless: list[str] = []  # a notice for each such skill
        self._reported: set[str] = set()
        self._failures = Counter[str]()
        self._watching = anyio.CancelScope()

    def feature(self) -> Feature:
        return Feature(
            [self],
            [Command("skill", "List skills, or turn one on or off", self._command, "[name|*pattern*|page]")],
            Hooks(on_input=self._on_input, after_tools=self._after_tools, before_stop=self._before_stop),
            _SERVERS,
            after_compaction=self.active.after_compaction,
            dynamic_tools=self._toolsets,
            trust_items=self._ships,
            info=self._info,
            background_tasks=[self._watch],
            aclose=self._aclose,
        )

    def plan(self, arguments: Json) -> PreparedCall:
        from octomind_acp.features.skills.requests import plan_call  # a pydantic model that most sessions never need

        return plan_call(arguments, self._catalog, self.active)

    @cached_property
    def _activation(self) -> "Activation":
        from octomind_acp.features.skills.activation import Activation  # opening a session needs no rules

        return Activation(self._ctx)

    def _toolsets(self) -> Sequence[Toolset]:
        if backlog := self._catalog.backlog:  # the names of its folders serve until it has been read
            self._offered = self._offered or ({}, self._toolset({name.lower(): "A skill" for _, name in backlog}))
            return self._offered[1]
        self._catalog.glance()
        return self._offer()

    def _toolset(self, descriptions: Mapping[str, str]) -> Sequence[Toolset]:
        commands = [
            Command(command, description[:_SUMMARY], partial(self._use, name), "[text]")
            for name, description in sorted(descriptions.items())
            if (command := _command_for(name, descriptions))
        ]
        return [Toolset((), _SERVERS, commands)]

    def _offer(self) -> Sequence[Toolset]:
        skills, former = self._catalog.skills, self._offered
        if former and former[0] is skills:
            return former[1]
        self._commandless = [
            f"The skill {code(name)} has no command of its own. {code(f'/skill {name}')} turns it on."
            for name in skills
            if not _command_for(name, skills)
        ]
        self._offered = skills, self._toolset({name: skill.description for name, skill in skills.items()})
        commands = self._offered[1][0].commands
        # Whoever asks first announces them.
        if former and [each[:2] for each in former[1][0].commands] != [each[:2] for each in commands]:
            self._ctx.announce_commands()
        return self._offered[1]

    def _refresh(self) -> None:
        """Look at every file, and say once what is wrong."""
        self._catalog.sweep()
        self._offer()
        current = self._catalog.faults + self._commandless
        if faults := [fault for fault in current if fault not in self._reported]:
            more = [f"And {len(faults) - _MOST_FAULTS} more."] if len(faults) > _MOST_FAULTS else []
            self._ctx.warn(printable("\n\n".join(faults[:_MOST_FAULTS] + more)))
        self._reported = set(current)

    async def _watch(self) -> None:
        """A change to a tap, or a first global skill, is seen at the next message."""
        with self._watching:
            if self._catalog.backlog:
                self._catalog.sweep()
                self._offer()
            async with anyio.create_task_group() as group:
                for home in self._catalog.own:
                    if home.origin == PROJECT or os.path.isdir(home.path):
                        root = self._ctx.project.cwd if home.origin == PROJECT else Path(home.path).parent
                        folders = partial(self._catalog.folders, home)
                        group.start_soon(follow, root, folders, self._on_change)

    def _on_change(self) -> None:
        """A file is often saved before it is finished, so faults wait for a message."""
        self._catalog.sweep()
        self._offer()
        if self._automatic and any("semantic(" in rule for s in self._catalog.skills.values() for rule in s.rules):
            with suppress(UserError):  # a prompt reports a faulty agent
                self._follow()  # the model loads while the user types

    def _follow(self) -> None:
        self._activation.follow(self._catalog.skills, self._ctx.agent().tag.partition(":")[0].lower())

    async def _on_input(self, message: UserMessage) -> UserMessage | None:
        if message.source == "user":
            self._failures.clear()
            self._refresh()
            names = self._preloaded()
            if "_activation" in vars(self):
                self._activation.move_on()
            if self._automatic:
                names += await self._called_for(message, names)
            self._activate(names)
        return await self.active.news()

    async def _called_for(self, message: UserMessage, preloaded: Collection[str]) -> list[str]:
        from octomind_acp.semantic.intent import typed_text  # its patterns take 1 ms to compile

        if not (text := typed_text(message)):
            return []
        self._follow()
        return await self._activation.on_message(text, {*self.active.standings, *preloaded})

    async def _after_tools(self, _: object) -> UserMessage | None:
        if self._automatic:
            self._activate(await self._activation.on_step(self.active.standings))
        return await self.active.news()

    async def _before_stop(self, reply: Reply) -> UserMessage | None:
        if not (skills := [skill for skill in self.active.skills() if skill.has_validator()]):
            return None
        from octomind_acp.features.skills.validation import validate  # few skills have a script

        return await validate(skills, reply.message.text, self._failures, self._ctx)

    def _preloaded(self) -> list[str]:
        wanted, self._preload, names = self._preload, [], []
        for name in dict.fromkeys(wanted):
            try:
                names += [] if name in self.active.standings else [self.active.find(name).name]
            except UserError as error:
                self._ctx.warn(f"OCTOMIND_SKILLS: {error}")
        return names

    def _activate(self, names: list[str]) -> None:
        if names:
            self.active.set(names, "on")
            self._ctx.tell(f"Using the skill{'s' * (len(names) > 1)} {', '.join(map(code, names))}.")

    async def _command(self, text: str) -> CommandResult:
        from octomind_acp.features.skills.requests import run_command  # as in `plan`

        self._refresh()
        return run_command(text, self._catalog, self.active)

    async def _use(self, name: str, text: str) -> CommandResult:
        self._refresh()
        self.active.set([self.active.find(name).name], "on")
        return CommandResult(f"The skill {code(name)} is on.", prompt=text)

    def _ships(self) -> list[TrustItem]:
        scripts = [os.path.join(home.path, name, VALIDATE) for home, name in self._catalog.backlog]
        if scripts and not any(map(os.path.lexists, scripts)):
            return []
        self._catalog.glance()
        if not (skills := [skill for skill in self._catalog.skills.values() if skill.has_validator()]):
            return []
        from octomind_acp.features.skills.trust import OTHER_VALIDATORS, validator_item  # few skills have a script

        cwd = self._ctx.project.cwd
        items = [validator_item(skill.folder / VALIDATE, cwd) for skill in skills if skill.origin == PROJECT]
        if self._ctx.settings.skills.auto_validation and len(items) < len(skills):
            items.append(OTHER_VALIDATORS)
        return items

    def _info(self) -> dict[str, str]:
        on = ", ".join(code(skill.name) for skill in self.active.skills())
        return {"Skills": f"{on or 'none'} on, of {len(self._catalog.skills)}"}

    async def _aclose(self) -> None:
        self._watching.cancel()
        self._offered = None  # its commands refer back to this
        if "_activation" in vars(self):
            self._activation.close()
