"""Keeps a current list of the skills in taps, the project and the global folders. It runs nothing."""

import os
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from octomind_acp.agents.taps import BUILT_IN, find_taps
from octomind_acp.config.evolved import SKILLS, evolved_folder
from octomind_acp.config.loading import Config
from octomind_acp.core.errors import ConfigError
from octomind_acp.features.skills.skill import FILE, GLOBAL, PROJECT, Skill, SkillSource, confined, load
from octomind_acp.host.signatures import FileSignature, any_changed, settled, signature_of
from octomind_acp.host.workspace import Workspace

MOST_IN_FOLDER = 2000
_MOST_SCANNED_AT_OPEN = 100  # skills that can be read without delaying the reply to `session/new`


class _Entry(NamedTuple):
    signature: FileSignature
    found: Skill | str  # a string is the fault


class Catalog:
    """Lists a session's skills. A large catalog is read only once the session is open, or when first needed."""

    def __init__(self, config: Config, workspace: Workspace) -> None:
        self._data_dir, self._workspace = config.data_dir, workspace
        env = config.own_env if config.project_env else config.env  # a project cannot say what is global
        user = Path(env.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~"))
        shared = [Path(env.get("XDG_CONFIG_HOME") or user / ".config", "agents", "skills"), user / ".agents" / "skills"]
        project = workspace.cwd / ".agents" / "skills"
        self.own = [] if project in shared else [SkillSource(str(project), PROJECT)]
        self.own += [SkillSource(str(folder), GLOBAL) for folder in shared]
        evolved = evolved_folder(config, workspace.cwd)
        self._evolved = [SkillSource(str(evolved / SKILLS), "evolved")] if evolved else []
        self._skills: dict[str, Skill] = {}
        self.faults: list[str] = []
        self._entries: dict[str, _Entry] = {}  # by the path of the file
        self._signatures: dict[str, FileSignature] | None = None  # of what changes when a skill comes or goes

    @property
    def skills(self) -> dict[str, Skill]:
        """The skills by name. It stays the same object until one of them differs."""
        if self._signatures is None:
            self.rescan()
        return self._skills

    @cached_property
    def unscanned(self) -> list[tuple[SkillSource, str]]:
        """The skill folders of a large catalog, until its first scan."""
        found = [(source, name) for source in self._sources() + self._evolved for name in self._names(source)]
        return found if len(found) > _MOST_SCANNED_AT_OPEN else []

    def rescan_if_changed(self) -> None:
        """Notice a skill that came or went, at a cost that does not grow with their number."""
        if self._signatures is None or any_changed(self._signatures):
            self.rescan()

    def rescan(self) -> None:
        """Notice any change. Only a file whose status differs is read."""
        former, self._entries, self.faults, self.unscanned = self._entries, {}, [], []
        skills: dict[str, Skill] = {}
        signatures = {
            path: settled(signature_of(path))
            for path in (str(self._data_dir / "taps.toml"), *(h.path for h in self.own))
        }
        for source in self._sources() + self._evolved:  # last, so that they lose any name
            for name in self._names(source):
                path, entry = self._scan(source, name, former)
                if isinstance(entry.found, Skill):
                    _add(skills, entry.found)
                    continue
                if len(signatures) < 20:  # a new skill's folder is made before its file is finished
                    signatures[path] = entry.signature
                self.faults += [entry.found] if entry.found else []
        self._signatures = signatures
        if skills != self._skills:
            self._skills = skills

    def folders(self, source: SkillSource) -> list[Path]:
        """Return the folders in which a save can change the skills of a source."""
        return [Path(source.path), *(Path(path).parent for path in self._entries if path.startswith(source.path))]

    def _scan(self, source: SkillSource, name: str, known: dict[str, _Entry]) -> tuple[str, _Entry]:
        path = f"{source.path}{os.sep}{name}{os.sep}{FILE}"
        now, entry = signature_of(path), known.get(path)
        if not entry or entry.signature != now:
            entry = _Entry(settled(now), self._load(source, name, now))
        self._entries[path] = entry
        return path, entry

    def _sources(self) -> list[SkillSource]:
        """Return the folders of skills. The first to have a name wins, and the built-in tap comes last."""
        try:
            taps = find_taps(self._data_dir)
        except ConfigError as error:
            self.faults.append(f"No tap's skills are loaded. {error}")
            return self.own
        sources: list[SkillSource] = []
        for tap in taps:
            sources += self.own if tap is taps[-1] else []
            sources.append(SkillSource(os.path.join(tap.folder, "skills"), tap.name))
            agents = os.path.join(tap.folder, "agents")
            for domain in _listed(agents):
                sources.append(SkillSource(f"{agents}{os.sep}{domain}{os.sep}skills", tap.name, domain))
        return sources

    def _names(self, source: SkillSource) -> list[str]:
        try:
            if (names := _listed(source.path)) and source.origin == PROJECT:
                confined(Path(source.path), PROJECT, self._workspace)
            if len(names) > MOST_IN_FOLDER:
                raise ConfigError(f"{source.path}: more entries than the limit of {MOST_IN_FOLDER}")
        except ConfigError as error:
            self.faults.append(f"A folder of skills is skipped. {error}.")
            return []
        return names

    def _load(self, source: SkillSource, name: str, now: FileSignature) -> Skill | str:
        """Return the skill in a folder, or else its fault, which is empty if the folder is not meant as a skill."""
        if not now:
            misspelt = [each for each in _listed(os.path.join(source.path, name)) if each.lower() == FILE.lower()]
            return f"A skill is skipped. {Path(source.path, name)}: it has no readable {FILE}." if misspelt else ""
        try:
            return load(source, name, now, self._workspace)
        except ConfigError as error:
            return f"A skill is skipped. {error}."


def _add(skills: dict[str, Skill], skill: Skill) -> None:
    """Add a skill unless its name is taken.

    One that replaces a built-in skill serves its domains too, or some agents would be left with neither.
    """
    first = skills.setdefault(skill.name, skill)
    if first is not skill and skill.origin == BUILT_IN.name:
        skills[skill.name] = first._replace(domains=tuple(dict.fromkeys(first.domains + skill.domains)))


def _listed(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        return []
