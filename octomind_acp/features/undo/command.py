"""The `/undo` command: picks the turn, asks the user where that is needed, and reports what was restored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import printable
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.events import RESTORED_FILES
from octomind_acp.core.feature import CommandResult
from octomind_acp.core.markdown import bullets, code
from octomind_acp.core.tool import Access, Confirmation, Location, ToolCard
from octomind_acp.features.undo.recorder import Recorder
from octomind_acp.features.undo.restore import RestorePlan, preview, restore
from octomind_acp.features.undo.store import Records, TurnRecord

_MOST_NAMED = 30  # files in one list of a report
_MOST_ASKED = 500  # files that a question names one by one


class UndoCommand:
    """Takes back the file changes of a turn, from what its `recorder` has saved."""

    def __init__(self, ctx: FeatureContext, current_turn: Callable[[], int]) -> None:
        self._ctx, self._workspace = ctx, ctx.project
        self.recorder = Recorder(ctx, current_turn)

    async def run(self, text: str) -> CommandResult:
        try:
            return await self._undo(edits_only=text.strip().lower() == "edits")
        except ToolError as error:
            raise UserError(printable(str(error))) from None
        except (OSError, ValueError) as error:
            raise UserError(printable(f"Nothing was undone: {error}. Repeat /undo once that is fixed.")) from None

    async def _undo(self, edits_only: bool) -> CommandResult:
        await self.recorder.recover()
        turns = await self.recorder.store.use(Records.turns)
        # A turn whose record is incomplete may have changed anything, so it is never passed over.
        undoable = {turn: TurnRecord(turn) for turn in self.recorder.faults}
        undoable |= {turn.id: turn for turn in (map(_own_edits, turns) if edits_only else turns) if turn.changed}
        if not undoable:
            return CommandResult(printable("\n\n".join(["There is nothing to undo.", *_limits(turns)])))
        for chosen in sorted(undoable, reverse=True)[:2]:
            if result := await self._undo_turn(undoable[chosen], [turn for turn in turns if turn.id >= chosen]):
                return result
            # When all that a turn changed is the user's own work, the turn before it must still be within reach.
            if undoable[chosen].changed.keys() - set(undoable[chosen].unattributed):
                break
        raise UserError("Nothing was undone, because it was not approved.")

    async def _undo_turn(self, turn: TurnRecord, since: Sequence[TurnRecord]) -> CommandResult | None:
        """Undo a turn, or return None if that is not approved. `since` are the records from that turn on."""
        store, faults, limits = self.recorder.store, self.recorder.faults, _limits(since)
        active = {*faults, *(each.id for each in since if each.ran_commands or each.changed)}
        skipped_turns = sum(later > turn.id for later in active)
        plan = self._unless_edited(turn, await preview(turn, store, self._workspace))
        if (approved := await self._approved(turn, plan, skipped_turns)) is None:
            return None
        done = self._unless_edited(turn, await restore(turn, approved, store, self._workspace))
        if turn.id in faults:
            limits.insert(0, f"Changes of that turn could not be recorded, and stay: {faults[turn.id]}.")
        self.recorder.drop_faults_from(turn.id)
        if done.targets:
            self._ctx.state("undo").put(RESTORED_FILES, [turn.id, sorted(map(printable, done.targets))])
        left_out = {path for each in since if each.id == turn.id for path in each.changed} - turn.changed.keys()
        report = self._report(done, sorted(left_out | (plan.targets.keys() - approved)))
        text = printable("\n\n".join([*_how_far_back(skipped_turns), *report, *limits]))
        note = f"The user ran /undo, which takes back the file changes of an earlier turn.\n\n{text}"
        return CommandResult(text, self._ctx.redact(note) if done.targets else "")

    def _unless_edited(self, turn: TurnRecord, plan: RestorePlan) -> RestorePlan:
        """Return the plan, or raise UserError if it would overwrite someone else's edits."""
        if not plan.edited:
            return plan
        who, advice = "the agent", "Take those edits back, unsaved ones too, and repeat /undo."
        if set(plan.edited) <= set(turn.unattributed):
            who = "a command, or someone else while it ran,"
            advice += " Or use `/undo edits`, which takes back only the agent's own edits."
        title = f"Nothing was undone, because these files were edited after {who} changed them:"
        raise UserError(f"{self._list(title, plan.edited)}\n\n{advice}")

    async def _approved(self, turn: TurnRecord, plan: RestorePlan, skipped_turns: int) -> set[str] | None:
        """Return the files that may be touched, asking where that is not certain. None is a refusal."""
        doubtful = sorted(plan.targets.keys() & turn.unattributed)
        own = sorted(plan.targets.keys() - set(doubtful))
        kept = [*plan.maybe_moved, *plan.with_keys]
        if not (skipped_turns or doubtful or (own and (plan.lost or kept))):
            return set(own)
        always = {
            "The agent edited these:": own,
            "These have no exact copy, and stay as they are:": plan.lost,
            "These may be the only copy of a file or of a key, and stay as they are:": kept,
        }
        doubt = "These changed while a command or script ran, so the change may be yours or another program's:"
        title = "Undo an earlier turn?" if skipped_turns else "Undo the last turn's changes?"
        notes = [*_how_far_back(skipped_turns), *turn.limits]
        if await self._ask(title, notes, {doubt: doubtful, **always}, plan):
            return set(plan.targets)
        if own and doubtful and await self._ask("Undo only the agent's own edits?", notes, always, plan):
            return set(own)
        return None

    async def _ask(
        self, title: str, notes: Sequence[str], groups: Mapping[str, Sequence[str]], plan: RestorePlan
    ) -> bool:
        def line(path: str) -> str:
            removed = path in plan.targets and plan.targets[path].kind == "missing"
            return self._label(path) + (" (to be removed)" if removed else "")

        lists = {heading: _shortened(paths, _MOST_ASKED, line) for heading, paths in groups.items() if paths}
        detail = "\n\n".join([*("\n".join([key, *lines]) for key, lines in lists.items()), *map(printable, notes)])
        paths = [path for each in groups.values() for path in each][:_MOST_NAMED]
        places = tuple(Location(printable(str(self._workspace.named(Path(path))))) for path in paths)
        # A query is asked about in every mode but auto, and without a subject it cannot be allowed for good.
        question = Confirmation("undo", ToolCard(title, "other", places, detail=detail), Access("query"), "Approved.")
        return not (await self._ctx.call(question, {})).failed

    def _report(self, done: RestorePlan, declined: Sequence[str]) -> list[str]:
        """Return the paragraphs that say what was restored and what was left."""
        groups = {
            "Restored:": [path for path, target in done.targets.items() if target.kind != "missing"],
            "Removed:": [path for path, target in done.targets.items() if target.kind == "missing"],
            "Restored, but the earlier owner or group could not be set:": done.wrong_owner,
            "Left as they are, as you chose:": declined,
            "Not restored, since there is no exact copy:": done.lost,
            "Not removed, since each may have been moved here and be the only copy:": done.maybe_moved,
            "Not restored, since /undo never writes inside `.git`:": done.in_git,
            "Left as they are, since each may hold the only copy of a provider key:": done.with_keys,
        }
        lists = [self._list(title, paths) for title, paths in groups.items() if paths]
        if done.dropped:
            lists.append("An idle session's copies are dropped when those of all sessions pass 1 GiB.")
        if done.outside:
            lists.append(f"Files outside the workspace that stay as they are: {len(done.outside):,}.")
        if folder := done.backup.folder:
            lists.append(f"The files as they were before this undo are kept in {code(str(folder))}.")
        if done.backup.masked:
            title = "These copies leave out a key, which the restored file or your environment has:"
            lists.append(self._list(title, [*done.backup.masked]))
        return lists if done.targets else ["No file was restored.", *lists]

    def _list(self, title: str, paths: Sequence[str]) -> str:
        return f"{title}\n\n{bullets(_shortened(paths, _MOST_NAMED, lambda path: code(self._label(path))))}"

    def _label(self, path: str) -> str:
        return self._workspace.label(self._workspace.named(Path(path)))


def _own_edits(turn: TurnRecord) -> TurnRecord:
    """Return the turn without the files that changed while a command or script ran."""
    return replace(turn, files={path: turn.files[path] for path in turn.files.keys() - set(turn.unattributed)})


def _limits(turns: Sequence[TurnRecord]) -> list[str]:
    """Return each distinct sentence on what cannot be undone in these turns."""
    return list(dict.fromkeys(limit for turn in turns for limit in turn.limits))


def _shortened(paths: Sequence[str], most: int, line: Callable[[str], str]) -> list[str]:
    return [*map(line, paths[:most]), *([f"and {len(paths) - most:,} more"] if len(paths) > most else [])]


def _how_far_back(skipped_turns: int) -> list[str]:
    """Return a warning if the undo skips later turns that ran commands, since the user may have meant one of them."""
    if not skipped_turns:
        return []
    turns = "1 later turn" if skipped_turns == 1 else f"{skipped_turns:,} later turns"
    return [f"This undoes an earlier turn, going back past {turns} that ran commands. What those changed stays."]
