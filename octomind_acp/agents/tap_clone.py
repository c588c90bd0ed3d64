"""Keeps a clone equal to its remote's default branch, first saving whatever was changed in it."""

import os
import time
from collections.abc import Callable, Container, Mapping
from dataclasses import field
from pathlib import Path
from tempfile import TemporaryDirectory

from octomind_acp.core.errors import UserError
from octomind_acp.core.record import record
from octomind_acp.core.tasks import with_grace
from octomind_acp.host.git import hardened
from octomind_acp.host.process import run

INTERVAL = 15 * 60  # seconds
TIMEOUT = 120  # seconds, for each git command
_SAVED, _UPSTREAM = "refs/octomind/saved", "refs/octomind/upstream"
_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "https:ssh:file",  # the user's `insteadOf` may lead to any of these
    # Stored credentials still work, but nothing asks for new ones.
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    **{f"GIT_{who}_{key}": "octomind" for who in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")},
}


async def run_git(
    args: list[str], cwd: Path, env: Mapping[str, str], own: bool = False, ok: Container[int] = (0,)
) -> str:
    """Run git and return its output, or raise UserError. With `own`, it never uses a repository above `cwd`."""
    output = bytearray()

    async def collect(data: bytes) -> None:
        output.extend(data)

    if not (command := await hardened(args, cwd, env)):
        raise UserError("git is not on PATH, or cannot read its settings.")
    place = {"GIT_DIR": str(cwd / ".git"), "GIT_WORK_TREE": str(cwd)} if own else {}
    outcome = await run(command[0], cwd, command[1] | _VARIABLES | place, collect, TIMEOUT)
    if outcome.exit_code not in ok:
        reason = f"no end after {TIMEOUT} s" if outcome.timed_out else outcome.stderr.decode(errors="replace")
        raise UserError(f"git {args[0]} failed: {' '.join(reason.split())[:500]}")
    return output.decode(errors="replace").strip()


@record
class TapClone:
    """The clone of a tap, which is kept equal to its remote. Its methods raise UserError when git fails."""

    folder: Path
    env: Mapping[str, str] = field(repr=False)

    async def clone(self, url: str) -> None:
        """Clone the remote, so that the folder appears whole or not at all."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".cloning-", dir=self.folder.parent) as draft:
            await run_git(["clone", "-q", "--no-tags", "--origin=origin", "--", url, "new"], Path(draft), self.env)
            os.rename(Path(draft, "new"), self.folder)
        self.note_attempt("")

    def is_due(self) -> bool:
        try:
            return abs(time.time() - self._attempt_file.stat().st_mtime) >= INTERVAL
        except OSError:
            return os.path.isdir(self.folder / ".git")

    def note_attempt(self, fault: str) -> None:
        """Record an attempt to sync. A failed one counts too, so that being offline does not slow every start."""
        self._attempt_file.write_text(fault, "utf-8")

    def last_fault(self) -> str:
        return self._attempt_file.read_text("utf-8") if os.path.isfile(self._attempt_file) else ""

    async def sync(self, on_saved: Callable[[str], None]) -> None:
        """Update the clone. Local changes are first saved under a ref, which is passed to `on_saved`."""
        # What the remote once had is no local work, though it may since have rewritten its history.
        published = (await self._git("rev-parse", "--remotes")).split()
        refs = ("+refs/heads/*:refs/remotes/origin/*", f"+HEAD:{_UPSTREAM}")
        await self._git("fetch", "-q", "--prune", "--no-tags", "--no-recurse-submodules", "origin", *refs)

        async def replace_files() -> None:
            await self._commit("Staged changes")
            await self._git("add", "--all")
            await self._commit("Edits and new files")
            if head := await self._git("rev-list", "-1", "HEAD", "--not", "--remotes", _UPSTREAM, *published, "--"):
                await self._git("update-ref", ref := f"{_SAVED}/{head[:12]}", head)
                on_saved(ref)
            branch = await self._git("symbolic-ref", "-q", "--short", "HEAD", ok=(0, 1))
            # Unlike a hard reset, this stops at an ignored file in the way, or an edit made a moment ago.
            target = ("-B", branch, "--no-track") if branch else ("--detach",)
            await self._git("checkout", "-q", "--no-overwrite-ignore", *target, _UPSTREAM, "--")

        await with_grace(replace_files)

    async def saved(self) -> list[str]:
        """List the refs under which syncs saved local changes, oldest first."""
        return (await self._git("for-each-ref", "--sort=committerdate", "--format=%(refname)", _SAVED)).split()

    async def holds_own_work(self) -> bool:
        """Return whether it has a file, commit or stash that the remote lacks."""
        files = await self._git("status", "--porcelain", "--ignored", "--untracked-files=normal")
        return bool(files or await self._git("rev-list", "-1", "--all", "--not", "--remotes"))

    @property
    def _attempt_file(self) -> Path:
        return self.folder / ".git" / "octomind-sync-v1"

    async def _commit(self, message: str) -> None:
        if await self._git("diff-index", "--cached", "--name-only", "HEAD", "--"):
            await self._git("commit", "-q", "--no-gpg-sign", "-m", f"{message}, saved before a sync")

    async def _git(self, *args: str, ok: Container[int] = (0,)) -> str:
        return await run_git(list(args), self.folder, self.env, own=True, ok=ok)
