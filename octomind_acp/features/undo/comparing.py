"""Finds what changed on disk between two looks at a workspace."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from octomind_acp.core.errors import UserError
from octomind_acp.features.undo.blobs import clean_versions, left_out
from octomind_acp.features.undo.store import Records, UndoStore
from octomind_acp.features.undo.survey import Repository, Survey
from octomind_acp.features.undo.versions import (
    MISSING,
    Change,
    Permissions,
    Reader,
    Version,
    birth_time,
    folder_permissions,
)
from octomind_acp.host.git import find_root
from octomind_acp.host.workspace import Workspace

_MOST_BEFORE_INIT = 2000  # files copied from a folder that a command may turn into a repository
_MOST_IGNORED = 2000
_MOST_REPOSITORIES = 50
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
    folders: dict[str, Permissions] = field(default_factory=dict)  # those of `files`
    unwatched: list[str] = field(default_factory=list)  # nested repositories that git cannot read, or that are too many


@dataclass
class Findings:
    """`folders` were made for the changed files, and `limits` are sentences on what the changes leave out."""

    now: Look
    changes: list[Change] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    removed_folders: dict[str, Permissions] = field(default_factory=dict)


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
        """Look at all that git sees in the workspace, and at `paths`."""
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
        for root, survey in then.surveys.items():
            try:
                if root in now.surveys:
                    olds |= await self._unlisted(then, survey, now.surveys[root], found)
                elif _is_removed_submodule(survey):
                    olds |= await self._of_removed_submodule(then, survey)
                else:
                    then.files.pop(os.path.join(root, ".git"), None)  # restored, it would point to nothing
            except UserError as error:
                now.faults.append(str(error))
        await self._read(now, [*then.files, *olds, *found])
        self.latest = now
        return await self._compare(then, now, olds)

    def drop_old_indexes(self) -> None:
        self._store.drop_indexes({survey.index for survey in self.latest.surveys.values()})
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
        scopes: dict[str, list[str]] = {}
        for folder, root in sorted(roots.items()):
            if root:
                scopes.setdefault(str(root), []).append(folder)
        found |= await self._survey_repositories(look, scopes)
        return look, {path: root for path, root in found.items() if not self._workspace.is_private(path)}

    async def _survey_repositories(self, look: Look, scopes: dict[str, list[str]]) -> dict[str, str]:
        """Survey the folders in `scopes`, which is by root, and the repositories nested in them."""
        found: dict[str, str] = {}
        own = set(scopes)
        while scopes:
            top = min(scopes)  # a repository comes before those inside it, which it may widen to their roots
            try:
                look.surveys[top], paths = await self._repository(top, scopes.pop(top)).survey()
            except (UserError, OSError) as error:
                if top in own:
                    look.faults.append(str(error))
                else:
                    look.unwatched.append(top)
                continue
            found |= dict.fromkeys(paths, top)
            nested = [path for path in look.surveys[top].nested if self._is_watched(path)]
            room = max(_MOST_REPOSITORIES - len(look.surveys) - len(scopes), 0)
            scopes |= {path: [path] for path in nested[:room]}
            look.unwatched += nested[room:]
        return found

    def _repository(self, root: str, scopes: list[str]) -> Repository:
        if root not in self._repositories or self._repositories[root].scopes != scopes:
            self._repositories[root] = Repository(root, scopes, self._env, self._store.folder)
        return self._repositories[root]

    def _is_watched(self, folder: str) -> bool:
        inside = os.path.realpath(folder) == folder and self._workspace.root_of(Path(folder))
        return bool(inside) and not self._workspace.is_private(folder)

    async def _read(self, look: Look, paths: Sequence[str]) -> None:
        def read(records: Records) -> None:
            # The shared store may have dropped a copy since, to stay within its limit.
            known = {path: old for path, old in self.latest.files.items() if not old.was_read or records.has(old)}
            reader = Reader(records.copies.keep)
            look.files = {path: reader.read(path, known.get(path)) for path in dict.fromkeys(paths)}
            look.folders = folder_permissions(look.files)
            opaque = (path for survey in look.surveys.values() for path in survey.opaque)
            look.ignored = list(filter(None, map(_identity, islice(opaque, _MOST_IGNORED))))

        if paths or look.surveys:
            await self._store.use(read)
        look.at = time.time()

    async def _unlisted(
        self, then: Look, survey: Survey, later: Survey, found: Mapping[str, str]
    ) -> dict[str, tuple[Version, bytes | None]]:
        """The earlier versions of the paths that may have changed and that `then` did not read."""
        repository = self._repositories[survey.root]
        paths = [path for path, root in found.items() if root == survey.root]
        committed = await repository.committed_between(survey.head, later.head)
        paths += [path for path in committed if not self._workspace.is_private(path)]
        attributes_changed = any(path.endswith(".gitattributes") for path in paths)
        paths = [path for path in dict.fromkeys(paths) if path not in then.files]
        # A file that a sparse checkout leaves out, before or after, was neither deleted nor made.
        unchanged = [path for path in paths if path not in found]
        sparse = await left_out(repository, survey, unchanged) | await left_out(repository, later, unchanged)
        paths = [path for path in paths if path not in sparse]
        clean, opaque = await clean_versions(repository, survey, paths, attributes_changed), set(survey.opaque)
        # What git said nothing of may well have existed, so it never counts as created.
        return {path: (MISSING, None) for path in paths if opaque.isdisjoint(_up_from(path))} | clean

    async def _of_removed_submodule(self, then: Look, survey: Survey) -> dict[str, tuple[Version, bytes | None]]:
        """The earlier versions of a removed submodule's clean files."""
        repository = Repository(survey.root, [survey.root], self._env, self._store.folder, survey.git_dir)
        paths = [path for path in await repository.tracked(survey.index) if path not in then.files]
        paths = [path for path in paths if not self._workspace.is_private(path)]
        return await clean_versions(repository, survey, paths, attributes_changed=True)

    async def _compare(self, then: Look, now: Look, olds: Mapping[str, tuple[Version, bytes | None]]) -> Findings:
        def compare(records: Records) -> Findings:
            for version, data in olds.values():
                if data is not None:
                    records.copies.keep(version.digest, data)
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
            findings.removed_folders = _removed_folders(findings.changes, then)
            return findings

        findings = await self._store.use(compare) if then.files or olds else Findings(now)
        if any(root in now.surveys and now.surveys[root].head != old.head for root, old in then.surveys.items()):
            findings.limits.append(_COMMITS)
        findings.limits += [f"What commands changed in {root} stays: it is outside git." for root in then.outside_git]
        findings.limits += _unfollowed_repositories(then, now)
        return findings


def _is_removed_submodule(survey: Survey) -> bool:
    """Whether a work tree is gone while the objects of its files are still there."""
    return bool(survey.index) and os.path.isdir(survey.git_dir) and not os.path.lexists(Path(survey.root, ".git"))


def _unfollowed_repositories(then: Look, now: Look) -> list[str]:
    """Return a sentence for each repository whose files could not be compared."""
    unwatched = {*then.unwatched, *now.unwatched}
    gone = [root for root in then.surveys.keys() - now.surveys.keys() if not os.path.exists(os.path.join(root, ".git"))]
    gone = [root for root in gone if not _is_removed_submodule(then.surveys[root])]
    made = [] if then.faults else now.surveys.keys() - then.surveys.keys() - then.outside_git.keys() - unwatched
    return [
        *(f"What commands changed in the repository {root} was not recorded, and stays." for root in sorted(unwatched)),
        *(f"The repository {root} was removed, and its committed files do not come back." for root in sorted(gone)),
        *(f"The new repository {root} stays, with the files that were made in it." for root in sorted(made)),
    ]


def _removed_folders(changes: Sequence[Change], then: Look) -> dict[str, Permissions]:
    folders = {folder for change in changes if change.after == MISSING for folder in _up_from(change.path)[1:]}
    gone = [folder for folder in folders if os.path.islink(folder) or not os.path.isdir(folder)]
    known = (*(survey.folders for survey in then.surveys.values()), then.folders)
    return {folder: each[folder] for each in known for folder in gone if folder in each}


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
