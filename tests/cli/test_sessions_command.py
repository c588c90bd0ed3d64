"""`octomind sessions`: listing, deleting and pruning."""

import json
import os
import subprocess
import sys
import time

import pytest

from harness import call
from harness.processes import run_octomind

pytestmark = pytest.mark.anyio


@pytest.fixture
def sessions(env):
    def run(*words, stdin=subprocess.DEVNULL):
        return run_octomind("sessions", *words, env=env, stdin=stdin, capture_output=True, text=True)

    return run


@pytest.fixture
def folder(data):
    return data / "acp-sessions"


async def talk(editor, model, title, *calls, cwd=None):
    await editor.new_session(cwd)
    model.script(*calls, "Ok.")
    await editor.prompt(title)
    return editor.session


def age(path, days):
    os.utime(path, (then := time.time() - days * 86_400, then))


def ids(sessions):
    return {each["id"] for each in json.loads(sessions("--json").stdout)}


async def test_the_list_has_every_conversation_with_its_size(editor, model, project, folder, sessions):
    assert sessions().stdout == "There are no saved sessions.\n"
    damaged = await talk(editor, model, "Damaged")
    latest = await talk(editor, model, "Fix it", call("text_editor", command="create", path="a", content="a"))
    await editor.close()
    (folder / f"{damaged}.jsonl").write_text("not a log")
    next(folder.glob(f"list/*{damaged}")).unlink()
    age(folder / f"{damaged}.jsonl", 1)

    first, second = json.loads(sessions("list", "--json").stdout)

    files = [folder / f"{latest}.jsonl", *(folder / f"{latest}.files").rglob("*")]
    size = sum(path.stat().st_size for path in files if path.is_file())
    assert first.items() >= {"id": latest, "bytes": size, "title": "Fix it", "cwd": str(project)}.items()
    assert second["id"] == damaged
    row = sessions().stdout.splitlines()[1]
    assert row.startswith(f"{latest}  {first['updated'][:10]}") and "Fix it" in row and row.endswith(str(project))


async def test_delete_passes_over_an_open_session_and_an_unknown_one(spawn, editor, model, data, sessions):
    closed = await talk(editor, model, "Closed", call("text_editor", command="create", path="a", content="a"))
    await editor.close()
    held = await talk(await spawn(session=False), model, "Held")

    done = sessions("delete", held, "../config", closed)

    assert (done.returncode, done.stdout) == (1, f"Deleted {closed}.\n")
    assert "open in another process" in done.stderr and "There is no session '../config'" in done.stderr
    assert (ids(sessions), list(data.rglob(f"*{closed}*"))) == ({held}, [])


async def test_plain_prune_frees_only_what_is_no_conversation(editor, model, data, folder, tmp_path, sessions):
    unused = editor.session
    (gone := tmp_path.resolve() / "gone").mkdir()
    search = call("semantic_search", query="anything")
    old = await talk(editor, model, "Old", search)
    kept_indexes = set(data.glob("cache/search/*"))
    moved = await talk(editor, model, "Moved", search, cwd=gone)
    await editor.close()
    gone.rmdir()
    assert len(set(data.glob("cache/search/*"))) > len(kept_indexes) > 0
    for name in ("lost", old, moved):
        (folder / f"{name}.files" / "results").mkdir(parents=True)
        (folder / f"{name}.files" / "results" / "a.txt").write_text("output")
    for name in (old, unused):
        age(folder / f"{name}.jsonl", 400)

    done = sessions("prune", "--yes")

    assert done.returncode == 0 and "Files of sessions that are gone: 6 bytes" in done.stdout
    assert {path.stem for path in folder.glob("*.jsonl")} == ids(sessions) == {old, moved}
    assert [path.parents[1].stem for path in folder.rglob("a.txt")] == [moved]
    assert set(data.glob("cache/search/*")) == kept_indexes


async def test_old_conversations_go_only_with_consent_and_never_while_open(spawn, editor, model, folder, sessions):
    old, recent = await talk(editor, model, "Old"), await talk(editor, model, "Recent")
    await editor.close()
    held = await talk(await spawn(session=False), model, "Held")
    for name in (old, held):
        age(folder / f"{name}.jsonl", 31)

    unasked = sessions("prune", "--older-than", "30")
    assert unasked.returncode == 1 and old in unasked.stdout and "--yes" in unasked.stderr
    assert sessions("prune", "--older-than=-1", "--yes").returncode == 2
    assert ids(sessions) == {old, recent, held}

    assert "open in another process" in sessions("prune", "--older-than", "30", "--yes").stderr
    assert ids(sessions) == {recent, held}


@pytest.mark.skipif(sys.platform == "win32", reason="It needs a pseudo-terminal.")
async def test_a_terminal_is_asked(editor, model, sessions):
    session = await talk(editor, model, "Old")
    await editor.close()
    keyboard, terminal = os.openpty()

    for answer, left in ((b"\n", {session}), (b"y\n", set())):
        os.write(keyboard, answer)
        assert "[y/N]" in sessions("prune", "--older-than", "0", stdin=terminal).stdout
        assert ids(sessions) == left
    os.close(keyboard)
    os.close(terminal)


async def replace_large_file(editor, model, project):
    (project / "big").write_bytes(os.urandom(2**20))
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    return await talk(editor, model, "Go", call("shell", command="echo x > big"))


async def test_deleting_a_session_frees_its_undo_copies(editor, model, project, data, sessions):
    session, copies = await replace_large_file(editor, model, project), data / "undo" / "copies.db"
    await editor.close()
    assert copies.stat().st_size > 2**20

    sessions("delete", session)

    assert copies.stat().st_size < 2**17


async def test_damaged_undo_copies_do_not_fail_a_deletion(editor, model, project, data, sessions):
    session = await replace_large_file(editor, model, project)
    await editor.close()
    (data / "undo" / "copies.db").write_text("This is no database.")

    done = sessions("delete", session)

    assert (done.returncode, done.stdout, ids(sessions)) == (0, f"Deleted {session}.\n", set())
    assert "copies.db cannot be used" in sessions("prune").stderr


async def test_prune_frees_what_a_killed_session_copied_in_vain(spawn, editor, model, project, data, sessions):
    (project / "untouched").write_bytes(os.urandom(2**21))
    session, copies = await replace_large_file(editor, model, project), data / "undo" / "copies.db"
    sessions("prune")
    assert copies.stat().st_size > 3 * 2**20
    await editor.kill()

    assert "Undo copies: 2." in sessions("prune").stdout

    await (again := await spawn(session=False)).load(session)
    await again.prompt("/undo")
    assert (project / "big").stat().st_size == 2**20
