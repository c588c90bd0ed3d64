"""Keeps a current list of the skills in taps, the project and the global folders. It runs nothing."""

import os
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from octomind_acp.agents.taps import BUILT_IN, find_taps
from octomind_acp.config.evolved import SKILLS, evolved_folder
from octomind_acp.config.loading import Config
from octomind_acp.core.errors import ConfigError
from octomind_acp.features.skills.skill import FILE, GLOBAL, PROJECT, Home, Skill, confined, load
from octomind_acp.host.signatures import FileSignature, any_changed, settled, stamp
from octomind_acp.host.workspace import Workspace

MOST_IN_FOLDER = 2000
_FEW = 100  # skills that can be read without delaying the reply to `session/new`


class _Entry(NamedTuple):
    stamp: FileSignature
    found: Skill | str  # or the fault


class Catalog:
    """Lists a session's skills. A large catalog is read only once the session is open, or when first needed."""

    def __init__(self, config: Config, workspace: Workspace) -> None:
        self._data_dir, self._workspace = config.data_dir, workspace
        env = config.own_env if config.project_env else config.env  # a project cannot say what is global
        user = Path(env.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~"))
        shared = [Path(env.get("XDG_CONFIG_HOME") or user / ".config", "agents", "skills"), user / ".agents" / "skills"]
        project = workspace.cwd / ".agents" / "skills"
        self.own = [Home(str(project), PROJECT)] * (project not in shared) + [Home(str(at), GLOBAL) for at in shared]
        evolved = evolved_folder(config, workspace.cwd)
        self._evolved = [Home(str(evolved / SKILLS), "evolved")] if evolved else []
        self._skills: dict[str, Skill] = {}
        self.faults: list[str] = []
        self._entries: dict[str, _Entry] = {}  # by the path of the file
        self._signs: dict[str, FileSignature] | None = None  # what changes when a skill comes or goes

    @property
    def skills(self) -> dict[str, Skill]:
        """By name. It stays the same object until one of them differs."""
        if self._signs is None:
            self.sweep()
        return self._skills

    @cached_property
    def backlog(self) -> list[tuple[Home, str]]:
        """The folders of a large catalog, until its first sweep."""
        found = [(home, name) for home in self._homes() + self._evolved for name in self._names(home)]
        return found if len(found) > _FEW else []

    def glance(self) -> None:
        """Notice a skill that came or went, at a cost that does not grow with their number."""
        if self._signs is None or any_changed(self._signs):
            self.sweep()

    def sweep(self) -> None:
        """Notice any change. Only a file whose status differs is read."""
        former, self._entries, self.faults, self.backlog = self._entries, {}, [], []
        skills: dict[str, Skill] = {}
        signs = {
            path: settled(stamp(path)) for path in (str(self._data_dir / "taps.toml"), *(h.path for h in self.own))
        }
        for home in self._homes() + self._evolved:  # last, so that they lose any name
            for name in self._names(home):
                path, entry = self._note(home, name, former)
                if isinstance(entry.found, Skill):
                    _add(skills, entry.found)
                    continue
                if len(signs) < 20:  # a new skill's folder is made before its file is finished
                    signs[path] = entry.stamp
                self.faults += [entry.found] if entry.found else []
        self._signs = signs
        if skills != self._skills:
            self._skills = skills

    def folders(self, home: Home) -> list[Path]:
        """Where a save can change the skills of a home."""
        return [Path(home.path), *(Path(path).parent for path in self._entries if path.startswith(home.path))]

    def _note(self, home: Home, name: str, known: dict[str, _Entry]) -> tuple[str, _Entry]:
        path = f"{home.path}{os.sep}{name}{os.sep}{FILE}"
        now, entry = stamp(path), known.get(path)
        if not entry or entry.stamp != now:
            entry = _Entry(settled(now), self._load(home, name, now))
        self._entries[path] = entry
        return path, entry

    def _homes(self) -> list[Home]:
        """The first to have a name wins, and our own tap comes last."""
        try:
            taps = find_taps(self._data_dir)
        except ConfigError as error:
            self.faults.append(f"No tap's skills are loaded. {error}")
            return self.own
        homes: list[Home] = []
        for tap in taps:
            homes += self.own if tap is taps[-1] else []
            homes.append(Home(os.path.join(tap.folder, "skills"), tap.name))
            agents = os.path.join(tap.folder, "agents")
            homes += [Home(f"{agents}{os.sep}{each}{os.sep}skills", tap.name, each) for each in _listed(agents)]
        return homes

    def _names(self, home: Home) -> list[str]:
        try:
            if (names := _listed(home.path)) and home.origin == PROJECT:
                confined(Path(home.path), PROJECT, self._workspace)
            if len(names) > MOST_IN_FOLDER:
                raise ConfigError(f"{home.path}: more entries than the limit of {MOST_IN_FOLDER}")
        except ConfigError as error:
            self.faults.append(f"A folder of skills is skipped. {error}.")
            return []
        return names

    def _load(self, home: Home, name: str, now: FileSignature) -> Skill | str:
        if not now:
            misspelt = [each for each in _listed(os.path.join(home.path, name)) if each.lower() == FILE.lower()]
            return f"A skill is skipped. {Path(home.path, name)}: it has no readable {FILE}." if misspelt else ""
        try:
            return load(home, name, now, self._workspace)
        except ConfigError as error:
            return f"A skill is skipped. {error}."


def _add(skills: dict[str, Skill], skill: Skill) -> None:
    """One that replaces a built-in skill serves its domains too, or some agents would be left with neither."""
    first = skills.setdefault(skill.name, skill)
    if first is not skill and skill.origin == BUILT_IN.name:
        skills[skill.name] = first._replace(domains=tuple(dict.fromkeys(first.domains + skill.domains)))


def _listed(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        return []
