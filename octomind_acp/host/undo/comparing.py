"""Finds what changed on disk between two looks at a workspace."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from octomind_acp.core.errors import UserError
from octomind_acp.host.git import find_root
from octomind_acp.host.undo.blobs import clean_versions
from octomind_acp.host.undo.store import Records, UndoStore
from octomind_acp.host.undo.survey import Repository, Survey
from octomind_acp.host.undo.versions import MISSING, Change, Reader, Version, birth_time
from octomind_acp.host.workspace import Workspace

_MOST_BEFORE_INIT = 2000  # files copied from a folder that a command may turn into a repository
_MOST_IGNORED = 2000
_CLOCK_SLACK = 0.01  # file times come from a clock that lags by up to a tick
_COMMITS = "Commits and branch switches stay, so git may show the restored files as changed."
_MOVED = "Files that were moved out of an ignored place stay where they are now."


@dataclass
class Look:
    """A workspace at one moment: `files`, and for all other paths the surveys."""

    files: dict[str, Version] = field(default_factory=dict)
    surveys: dict[str, Survey] = field(default_factory=dict)  # by root
    outside_git: dict[str, bool] = field(default_factory=dict)  # workspace folders, and whether `files` has all theirs
    ignored: list[str] = field(default_factory=list)  # identities, by which a move of an ignored file is recognised
    faults: list[str] = field(default_factory=list)
    at: float = 0


@dataclass
class Findings:
    """`folders` were made for the changed files, and `limits` are sentences on what the changes leave out."""

    now: Look
    changes: list[Change] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)


class Watcher:
    """Copies each file that it reads into the store. A failure of git becomes one of a look's `faults`."""

    def __init__(self, workspace: Workspace, env: Mapping[str, str], store: UndoStore) -> None:
        self._workspace, self._env, self._store = workspace, env, store
        self._repositories: dict[str, Repository] = {}
        self.latest = Look()  # its files need no second copy while their status stays the same

    async def look_at(self, paths: Iterable[str]) -> Look:
        look = Look()
        await self._read(look, list(paths))
        return look

    async def look_around(self, paths: Iterable[str], expect_init: bool = False) -> Look:
        """At every repository of the workspace, and at `paths` wherever they are."""
        look, found = await self._survey(expect_init)
        await self._read(look, [*paths, *found])
        self.latest = look
        return look

    async def since(self, then: Look) -> Findings:
        if not (then.surveys or then.outside_git or then.faults):
            return await self._compare(then, await self.look_at(then.files), {})
        now, found = await self._survey(expect_init=False)
        for root, complete in then.outside_git.items():
            if complete and root in now.surveys:
                then.surveys[root] = Survey(root)
        then.outside_git = {root: False for root in then.outside_git if root not in then.surveys}
        now.faults += [f"{root} is no longer a repository" for root in then.surveys if root in now.outside_git]
        olds: dict[str, tuple[Version, bytes | None]] = {}
        for root in then.surveys.keys() & now.surveys.keys():
            try:
                olds |= await self._unlisted(then, then.surveys[root], now.surveys[root].head, found)
            except UserError as error:
                now.faults.append(str(error))
        await self._read(now, [*then.files, *olds, *found])
        self.latest = now
        return await self._compare(then, now, olds)

    def drop_old_indexes(self) -> None:
        in_use = {survey.index for survey in self.latest.surveys.values()}
        for path in self._store.folder.glob("index-*"):
            if str(path) not in in_use:
                path.unlink()
        for root in self._repositories.keys() - self.latest.surveys.keys():
            del self._repositories[root]

    async def _survey(self, expect_init: bool) -> tuple[Look, dict[str, str]]:
        """A look without its files, and the paths to read for it, each with its root."""
        look = Look()
        found: dict[str, str] = {}
        folders = {Path(os.path.realpath(folder)) for folder in (self._workspace.cwd, *self._workspace.roots)}
        roots = {str(folder): find_root(folder) for folder in folders}
        for folder in (folder for folder, root in roots.items() if root is None):
            paths = _few_files(folder) if expect_init else None
            look.outside_git[folder] = paths is not None
            found |= dict.fromkeys(paths or (), folder)
        for root in {str(root) for root in roots.values() if root}:
            repository = self._repositories.setdefault(root, Repository(root, self._env, self._store.folder))
            try:
                look.surveys[root], paths = await repository.survey()
            except (UserError, OSError) as error:
                look.faults.append(str(error))
            else:
                found |= dict.fromkeys(paths, root)
        return look, {path: root for path, root in found.items() if not self._workspace.is_private(path)}

    async def _read(self, look: Look, paths: Sequence[str]) -> None:
        def read(records: Records) -> None:
            reader, known = Reader(records.keep), self.latest.files
            look.files = {path: reader.read(path, known.get(path)) for path in dict.fromkeys(paths)}
            opaque = (path for survey in look.surveys.values() for path in survey.opaque)
            look.ignored = list(filter(None, map(_identity, islice(opaque, _MOST_IGNORED))))

        if paths or look.surveys:
            await self._store.use(read)
        look.at = time.time()

    async def _unlisted(
        self, then: Look, survey: Survey, head: str, found: Mapping[str, str]
    ) -> dict[str, tuple[Version, bytes | None]]:
        """The earlier versions of the paths that may have changed and that `then` did not read."""
        repository = self._repositories[survey.root]
        paths = [path for path, root in found.items() if root == survey.root]
        committed = await repository.committed_between(survey.head, head)
        paths += [path for path in committed if not self._workspace.is_private(path)]
        attributes_changed = any(path.endswith(".gitattributes") for path in paths)
        paths = [path for path in dict.fromkeys(paths) if path not in then.files]
        clean, opaque = await clean_versions(repository, survey, paths, attributes_changed), set(survey.opaque)
        # What git said nothing of may well have existed, so it never counts as created.
        return {path: (MISSING, None) for path in paths if opaque.isdisjoint(_up_from(path))} | clean

    async def _compare(self, then: Look, now: Look, olds: Mapping[str, tuple[Version, bytes | None]]) -> Findings:
        def compare(records: Records) -> Findings:
            for version, data in olds.values():
                if data is not None:
                    records.keep(version.digest, data)
            findings, ignored = Findings(now), set(then.ignored)
            for path, before in (then.files | {path: version for path, (version, _) in olds.items()}).items():
                if before is (after := now.files[path]) or before.same(after):
                    continue
                if before == MISSING and ignored and not ignored.isdisjoint(map(_identity, _up_from(path))):
                    findings.limits.append(_MOVED)  # deleting it would destroy the only copy
                else:
                    findings.changes.append(Change(path, before, after))
            findings.changes.sort()
            findings.folders = _new_folders(findings.changes, then.at)
            return findings

        findings = await self._store.use(compare) if then.files or olds else Findings(now)
        if any(root in now.surveys and now.surveys[root].head != old.head for root, old in then.surveys.items()):
            findings.limits.append(_COMMITS)
        findings.limits += [f"What commands changed in {root} stays: it is outside git." for root in then.outside_git]
        return findings


def _up_from(path: str) -> list[str]:
    """The path and each folder above it."""
    paths = [path]
    while (parent := os.path.dirname(paths[-1])) != paths[-1]:
        paths.append(parent)
    return paths


def _identity(path: str) -> str:
    with suppress(OSError):
        status = os.lstat(path)
        return f"{status.st_ino}:{status.st_mtime_ns}"
    return ""


def _new_folders(changes: Sequence[Change], since: float) -> list[str]:
    """Where births are not recorded, any folder of a new file counts. Only an empty one is ever removed."""
    folders = {folder for change in changes if change.before == MISSING for folder in _up_from(change.path)[1:]}
    return [folder for folder in folders if (birth_time(folder) or since) >= since - _CLOCK_SLACK]


def _few_files(folder: str) -> list[str] | None:
    """Every file and link below a folder, or None when there are too many."""
    paths: list[str] = []
    for parent, folders, files in os.walk(folder):
        paths += [os.path.join(parent, name) for name in (*folders, *files)]
        if len(paths) > _MOST_BEFORE_INIT:
            return None
    return paths
