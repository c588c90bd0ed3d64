"""Which skills are on, and what the model has yet to be told of that."""

from collections.abc import Iterable, Sequence
from typing import Literal

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import printable
from octomind_acp.core.errors import ConfigError, UserError
from octomind_acp.core.interfaces import Capabilities
from octomind_acp.core.messages import AssistantMessage, Message, Text, UserMessage
from octomind_acp.core.quoting import tagged
from octomind_acp.features.skills.catalog import Catalog
from octomind_acp.features.skills.skill import Skill, instructions

Standing = Literal["on", "off", "forgotten"]  # the user turns a skill off, and the model forgets it
SOURCE = "skill"
_OFF = '" off>Stop following this skill.</skill>'


class ActiveSkills:
    """The standings are in the session's state, and what was told is read from its messages.

    So nothing is lost or said twice when this object is rebuilt, a session resumed, or a message withdrawn or folded.
    """

    def __init__(self, ctx: FeatureContext, catalog: Catalog) -> None:
        self._ctx, self._catalog = ctx, catalog
        self._texts: dict[Skill, str] = {}
        # None where an earlier process or config may have left a hold, which is saved with the session.
        self._held: dict[str, tuple[str, ...] | None] = dict.fromkeys(self.standings)
        self._heard: dict[str, str] = {}  # by name, as of the latest reply
        self._read: tuple[int, Message | None] = 0, None  # how many messages that covers, and the last of them

    @property
    def standings(self) -> dict[str, Standing]:
        """Rules leave these skills alone."""
        return self._ctx.state("skills").get("standings") or {}

    def skills(self) -> list[Skill]:
        known = self._catalog.skills if self.standings else {}  # which spares reading a backlog
        return [known[name] for name, standing in self.standings.items() if standing == "on" and name in known]

    def find(self, name: str) -> Skill:
        """Raises UserError with the nearest names."""
        if skill := self._catalog.skills.get(name.strip().lower()):
            return skill
        from octomind_acp.semantic.ranking import near_names  # only a slip needs it

        near = ", ".join(near_names(name, self._catalog.skills, 3))
        raise UserError(f"There is no skill {name[:64]!r}. Nearest: {near}.")

    def set(self, names: Iterable[str], standing: Standing) -> None:
        changes = dict.fromkeys(names, standing)
        if not changes.items() <= self.standings.items():
            self._ctx.state("skills").put("standings", self.standings | changes)
        for name in changes if standing != "on" else ():
            self._release(name)

    def texts(self) -> dict[str, str]:
        """Each active skill as the model is given it, by name."""
        self._texts = {
            skill: self._texts[skill] if skill in self._texts else self._text(skill) for skill in self.skills()
        }
        return {skill.name: text for skill, text in self._texts.items() if text}

    async def news(self) -> UserMessage | None:
        """Bring capabilities into step, and say what has changed for the model."""
        if not self.standings:
            return None
        wanted = {skill.name: skill.capabilities for skill in self.skills() if skill.capabilities}
        for name in [name for name in self._held if name not in wanted]:
            self._release(name)
        for name in [name for name in wanted if self._held.get(name) != wanted[name]]:
            await self._ctx.features.get(Capabilities).hold(_owner(name), wanted[name])
            self._held[name] = wanted[name]
        texts, told = self.texts(), self._told()
        texts |= {name: f'<skill name="{name}{_OFF}' for name in told if name not in texts}
        parts = tuple(Text(text) for name, text in texts.items() if told.get(name) != text)
        return UserMessage(parts, SOURCE) if parts else None

    def after_compaction(self, staying: Sequence[Message]) -> UserMessage | None:
        """The active skills that a fold would take from the model."""
        told = {part for m in staying if isinstance(m, UserMessage) and m.source == SOURCE for part in m.parts}
        parts = tuple(part for part in map(Text, self.texts().values()) if part not in told)
        return UserMessage(parts, SOURCE) if parts else None

    def _release(self, name: str) -> None:
        self._held.pop(name, None)
        self._ctx.features.get(Capabilities).release(_owner(name))

    def _text(self, skill: Skill) -> str:
        try:
            body = instructions(skill, self._ctx.project)
        except ConfigError as error:
            self._ctx.warn(printable(f"A skill is skipped. {error}."))
            return ""
        return self._ctx.redact(printable(tagged("skill", body, name=skill.name)))

    def _told(self) -> dict[str, str]:
        """The latest word on each skill. Only what follows the latest reply is read again."""
        messages, (count, last) = self._ctx.history.messages, self._read
        if count > len(messages) or (count and messages[count - 1] is not last):
            count, self._heard, self._read = 0, {}, (0, None)
        unanswered: dict[str, str] = {}
        for place, message in enumerate(messages[count:], count + 1):
            if isinstance(message, AssistantMessage):
                self._heard |= unanswered
                unanswered, self._read = {}, (place, message)
            elif isinstance(message, UserMessage) and message.source == SOURCE:
                unanswered |= {
                    part.text.split('"', 2)[1]: part.text for part in message.parts if isinstance(part, Text)
                }
        return self._heard | unanswered


def _owner(name: str) -> str:
    return f"skill {name}"
