"""`octomind sessions`: lists and deletes saved sessions, and frees the space that holds no conversation."""

import argparse
import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from datetime import datetime

from rich.filesize import decimal

from octomind_acp.cli.dialogue import Dialogue
from octomind_acp.cli.screen import Screen
from octomind_acp.config.paths import data_dir
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import UserError
from octomind_acp.session.cleanup import delete_session, prune
from octomind_acp.storage.store import SavedSession, SessionStore


def run(options: argparse.Namespace) -> int:
    store, screen, status = SessionStore(data_dir(os.environ)), Screen(sys.stdout), 0
    if options.action == "delete":
        return _delete(dict.fromkeys(options.ids), screen)
    if options.action == "prune":
        if options.older_than is not None:
            status = _delete_old(store, options.older_than, options.yes, screen)
        freed = prune(data_dir(os.environ))
        for kind, size in freed.items():
            if size:
                screen.line(f"{kind}: {decimal(size)}")
        screen.line(f"Freed {decimal(sum(freed.values()))} that held no conversation.")
        return status
    sessions = [session for session in store.saved() if not session.unused]
    if options.json:
        print(json.dumps([_as_json(session) for session in sessions], indent=2))
    else:
        screen.line(_table(sessions) if sessions else "There are no saved sessions.")
    return 0


def _delete(last_changes: Mapping[str, float | None], screen: Screen) -> int:
    """Delete each session that can be deleted. One that has changed since the time given for it is kept."""
    status = 0
    for session_id, changed in last_changes.items():
        try:
            delete_session(data_dir(os.environ), session_id, unchanged_since=changed)
        except UserError as error:
            Screen(sys.stderr).line(f"octomind: {error}")
            status = 1
        else:
            screen.line(f"Deleted {session_id}.")
    return status


def _delete_old(store: SessionStore, days: int, agreed: bool, screen: Screen) -> int:
    old = [each for each in store.saved() if not each.unused and (time.time() - each.changed) / 86_400 > days]
    if not old:
        screen.line("No conversation is that old.")
        return 0
    screen.line(_table(old))
    if not agreed:
        dialogue = Dialogue()
        if not dialogue.interactive:
            raise UserError("Nothing was deleted, since there is no terminal to ask in. Add --yes to delete these.")
        if not dialogue.confirm("Delete these conversations for good?"):
            raise UserError("Nothing was deleted.")
    return _delete({session.entry.id: session.changed for session in old}, screen)


def _table(sessions: Sequence[SavedSession]) -> str:
    rows = [("ID", "LAST USED", "SIZE", "TITLE", "FOLDER")]
    for entry, changed, size, _ in sessions:
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(changed))
        rows.append((entry.id, date, decimal(size), entry.title or "Untitled", entry.cwd.replace("\n", r"\n")))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _as_json(session: SavedSession) -> Json:
    entry, updated = session.entry, datetime.fromtimestamp(session.changed).astimezone().isoformat(timespec="seconds")
    return {"id": entry.id, "updated": updated, "bytes": session.size, "title": entry.title, "cwd": entry.cwd}
