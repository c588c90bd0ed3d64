"""Carries out `/skill` and the `skill` tool: lists, searches, switches and reads."""

from fnmatch import fnmatchcase
from typing import ClassVar, Literal

from pydantic import Field

from octomind_acp.config.reading import read_text
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.feature import CommandResult
from octomind_acp.core.markdown import bullets, code
from octomind_acp.core.tool import Access, PreparedCall, Progress, SimpleCall, ToolCard, ToolResult
from octomind_acp.features.skills.active import ActiveSkills
from octomind_acp.features.skills.catalog import Catalog
from octomind_acp.features.skills.skill import MAX_BYTES, PROJECT, Skill, resource
from octomind_acp.semantic.ranking import ranked
from octomind_acp.semantic.words import WordIndex
from octomind_acp.tools.arguments import Arguments

_PAGE, _DESCRIPTION = 20, 240


class _Arguments(Arguments):
    by_action: ClassVar = {
        "list": ("pattern", "name", "offset", "limit"),
        "use": ("name",),
        "forget": ("name",),
        "read": ("name", "file"),
    }

    action: Literal["list", "use", "forget", "read"]
    name: str = ""
    pattern: str = Field("", max_length=1000)
    file: str = ""
    offset: int = Field(0, ge=0)
    limit: int = Field(0, ge=0, le=200)


def run_command(text: str, catalog: Catalog, active: ActiveSkills) -> CommandResult:
    """`text` is a name to toggle, or else a pattern and a page, each optional."""
    words = text.split()
    page = int(words.pop()) if words and words[-1].isdecimal() and len(words[-1]) < 6 else 0
    pattern = " ".join(words)
    if len(words) == 1 and not page and not _is_glob(pattern):
        skill = active.find(pattern)
        standing: Literal["on", "off"] = "off" if active.standings.get(skill.name) == "on" else "on"
        active.set([skill.name], standing)
        return CommandResult(f"The skill {code(skill.name)} is {standing}.")
    if not (found := _search(catalog, pattern)):
        return CommandResult(f"No skill matches {code(pattern)}.")
    page, pages = page or 1, -(-len(found) // _PAGE)
    if page > pages:
        raise UserError(f"The last page is {pages}.")
    lines = (
        f"{code(skill.name)} ({_labels(skill, active)}): {_as_text(skill.description[:_DESCRIPTION])}"
        for skill in found[(page - 1) * _PAGE : page * _PAGE]
    )
    more = f" {code(' '.join(['/skill', *words, str(page + 1)]))} shows the next." if page < pages else ""
    return CommandResult(f"{bullets(lines)}\n\nPage {page} of {pages}.{more} `/skill name` turns one on or off.")


def plan_call(arguments: Json, catalog: Catalog, active: ActiveSkills) -> PreparedCall:
    given = _Arguments.model_validate(arguments)
    if given.action != "list" and not given.name:
        raise ToolError(f"{given.action} needs `name`.")

    async def run(_: Progress) -> ToolResult:
        catalog.sweep()
        try:
            return ToolResult(_list(given, catalog, active) if given.action == "list" else _act(given, active))
        except UserError as error:
            raise ToolError(str(error)) from None

    title = "List skills" if given.action == "list" else f"{given.action.capitalize()} the skill {given.name[:64]}"
    return SimpleCall(ToolCard(title, "other"), Access("none"), run)


def _list(given: _Arguments, catalog: Catalog, active: ActiveSkills) -> str:
    found, end = _search(catalog, given.pattern.strip() or given.name), given.offset + (given.limit or _PAGE)
    lines = [f"{s.name} ({_labels(s, active)}): {s.description[:_DESCRIPTION]}" for s in found[given.offset : end]]
    more = [f"[{len(found) - end} more from offset {end}]"] if len(found) > end else []
    return "\n".join(lines + more) or "No skill matches."


def _act(given: _Arguments, active: ActiveSkills) -> str:
    skill = active.find(given.name)
    standing = active.standings.get(skill.name)
    if standing == "off":
        raise ToolError(f"The user turned {skill.name} off, and only they can turn it on.")
    if given.action == "read":
        if skill.origin == PROJECT:  # so that the project's guardrails and the editor's buffers apply
            raise ToolError(f"This skill is in the workspace. Open its files with view, under {skill.folder}.")
        if not given.file:
            raise ToolError("read needs `file`.")
        return read_text(resource(skill, given.file), MAX_BYTES)
    if given.action == "forget":
        active.set([skill.name], "forgotten")
        return f"{skill.name} is off."
    active.set([skill.name], "on")
    return f"{skill.name} is already on." if standing == "on" else f"{skill.name} is on. Its instructions follow."


def _search(catalog: Catalog, pattern: str) -> list[Skill]:
    """A glob filters. Words rank, after the skills whose names hold them."""
    skills, pattern = catalog.skills, pattern.lower()
    if not pattern or _is_glob(pattern):
        every = (skills[name] for name in sorted(skills))
        return [s for s in every if any(fnmatchcase(text, pattern or "*") for text in (s.name, s.description.lower()))]
    index = WordIndex()
    for skill in skills.values():
        index.put(skill.name, f"{skill.name} {skill.description}")
    names = [*sorted(name for name in skills if pattern in name), *(key for key, _ in ranked(index.scores(pattern)))]
    return [skills[name] for name in dict.fromkeys(names)]


def _is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _labels(skill: Skill, active: ActiveSkills) -> str:
    standing = active.standings.get(skill.name)
    return f"{skill.origin}, {'on' if standing == 'on' else 'off'}" if standing else skill.origin


def _as_text(description: str) -> str:
    """Markdown would load an image from it, or hide what looks like a tag."""
    return description.translate({ord(mark): f"\\{mark}" for mark in "\\<["})
