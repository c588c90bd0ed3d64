"""Reads one skill: what its SKILL.md says, and the files beside it."""

import os
import re
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from octomind_acp.config.front_matter import split
from octomind_acp.config.reading import read_text
from octomind_acp.core.errors import ConfigError
from octomind_acp.host.secrets import is_secret
from octomind_acp.host.workspace import Workspace

FILE, VALIDATE = "SKILL.md", "validate"
PROJECT, GLOBAL = "project", "global"
MAX_BYTES = 256 * 1024
_MOST_RULES, _MOST_RESOURCES, _LONGEST_DESCRIPTION = 200, 50, 1024


class SkillSource(NamedTuple):
    """A folder of skills."""

    path: str
    origin: str  # PROJECT, GLOBAL or a tap's name
    domain: str = ""  # is served by every skill in it


class Skill(NamedTuple):
    """A skill's front matter and folder. Its body is read when it is needed."""

    name: str
    description: str
    folder: Path
    origin: str
    domains: tuple[str, ...]
    rules: tuple[str, ...]
    capabilities: tuple[str, ...]
    signature: tuple[int, ...]  # of the file, so that a skill with another body is another skill

    def serves(self, domain: str) -> bool:
        return domain in self.domains or "*" in self.domains

    def has_validator(self) -> bool:
        return os.path.lexists(f"{self.folder}{os.sep}{VALIDATE}")


def load(source: SkillSource, name: str, signature: tuple[int, ...], workspace: Workspace) -> Skill:
    """Read a skill's front matter. Raises ConfigError with the file and the cause."""
    folder = Path(source.path, name)
    fields, _ = _read(folder, source.origin, workspace)
    description, rules = fields.get("description"), fields.get("rules") or []
    rules = rules.splitlines() if isinstance(rules, str) else rules
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        cause = "a skill's name takes up to 64 letters, digits, dots, _ and -"
    elif str(fields.get("name")).lower() != name.lower():
        cause = f"its front matter, between --- lines, needs the folder's name: name: {name}"
    elif not isinstance(description, str) or not description.strip():
        cause = "its front matter needs a description"
    elif not isinstance(rules, list) or len(rules) > _MOST_RULES or not all(isinstance(each, str) for each in rules):
        cause = f"rules must be a list of up to {_MOST_RULES} lines, each starting with -"
    else:
        domains = tuple(map(str.lower, _words(fields.get("domains")) + _words(source.domain)))
        description = " ".join(description.split())[:_LONGEST_DESCRIPTION]
        capabilities = _words(fields.get("capabilities"))
        return Skill(name.lower(), description, folder, source.origin, domains, (*rules,), capabilities, signature)
    raise ConfigError(f"{folder / FILE}: {cause}")


def instructions(skill: Skill, workspace: Workspace) -> str:
    """Return a skill's body and a list of its resources. Raises ConfigError."""
    _, body = _read(skill.folder, skill.origin, workspace)
    if not (files := _resources(skill)):
        return body
    how = "view" if skill.origin == PROJECT else "the skill tool's read action"
    return f"{body}\n\nThis skill's files, to be opened with {how}:\n" + "\n".join(files)


def resource(skill: Skill, name: str) -> Path:
    """Return the real path of a file in the skill's folder. Raises ConfigError for any other, and for a secret."""
    folder = os.path.realpath(skill.folder)
    real = Path(os.path.realpath(skill.folder / name.replace("\0", "")))
    if not real.is_relative_to(folder) or is_secret(real):
        raise ConfigError(f"{name}: it lies outside the skill's folder, or may hold secrets")
    return real


def confined(path: Path, origin: str, workspace: Workspace) -> Path:
    """Return the real path. Raises ConfigError when a link leads to secrets, or out of the skill's project."""
    real = Path(os.path.realpath(path))
    if origin == PROJECT and not workspace.root_of(real):
        raise ConfigError(f"{path}: a link leads out of the project")
    if workspace.holds_secrets(real) if origin == PROJECT else is_secret(real):
        raise ConfigError(f"{path}: it leads to a place that may hold secrets")
    return real


def _read(folder: Path, origin: str, workspace: Workspace) -> tuple[dict[str, Any], str]:
    path = folder / FILE
    if origin == PROJECT or os.path.islink(path):
        confined(folder, origin, workspace)
        confined(path, origin, workspace)
    try:
        return split(read_text(path, MAX_BYTES))
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def _words(value: object) -> tuple[str, ...]:
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value or "")
    return tuple(text.replace(",", " ").split())


def _resources(skill: Skill) -> list[str]:
    tops = (top for name in ("scripts", "references", "assets") if not os.path.islink(top := skill.folder / name))
    folders = (found for top in tops for found in islice(os.walk(top), _MOST_RESOURCES))
    paths = sorted(os.path.join(folder, name) for folder, _, names in folders for name in names if name[0] != ".")
    return [path for path in paths[:_MOST_RESOURCES] if not os.path.islink(path) and not is_secret(Path(path))]
