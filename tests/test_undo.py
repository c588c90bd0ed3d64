"""Diffs for what commands change, and `/undo`."""

import contextlib
import os
import random
import re
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import call
from harness.editor import ZED

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands need links and modes")
GIT = "git -c user.name=t -c user.email=t@example.com"
KEY = "sk-test-0123456789abcdef"


def sh(folder, command):
    subprocess.run(["bash", "-ec", command], cwd=folder, env={"PATH": os.environ["PATH"]}, check=True)


def tree(folder, git=False):
    def entry(path):
        if path.is_symlink():
            return os.readlink(path)
        return (path.read_bytes(), path.stat().st_mode) if path.is_file() else "folder"

    return {path: entry(path) for path in folder.rglob("*") if git or ".git" not in path.parts}


def shell(command, **more):
    return call("shell", command=command, **more)


def create(path, content):
    return call("text_editor", command="create", path=path, content=content)


def replace(path, old, new):
    return call("text_editor", command="str_replace", path=path, old_text=old, new_text=new)


def diffs(turn):
    shown = (diff for each in turn.calls for diff in each["diffs"])
    return {os.path.basename(diff["path"]): (diff["oldText"], diff["newText"]) for diff in shown}


@pytest.fixture
def repo(project):
    sh(
        project,
        f"""git init -qb main; mkdir src empty; echo a > a; echo b > src/b; echo d > dirty; echo '*.log' > .gitignore
        git add .; {GIT} commit -qm one; git checkout -qb other; echo other > a; {GIT} commit -qam two
        git checkout -q main; echo mine > dirty; echo u > untracked; echo log > old.log""",
    )
    return project


@pytest.fixture
def work(model):
    async def turn(editor, *steps):
        model.script(*steps, "Done.")
        return await editor.prompt("Go")

    return turn


async def undo(editor):
    return (await editor.prompt("/undo")).text


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo x > a; echo y > untracked; exit 1", {"a": ("a\n", "x\n"), "untracked": ("u\n", "y\n")}),
        ("mkdir -p new/deep; mv src/b new/deep/c; rmdir src", {"b": ("b\n", ""), "c": (None, "b\n")}),
        ("echo n > empty/n; echo n > new.log", {"n": (None, "n\n")}),
        (f"echo x > a; {GIT} commit -qam x", {"a": ("a\n", "x\n")}),
        ("git checkout -q other", {"a": ("a\n", "other\n")}),
        (f"{GIT} stash -qu; mkdir -p empty", {"dirty": ("mine\n", "d\n"), "untracked": ("u\n", "")}),
        ("git reset -q --hard; git clean -qf", {"dirty": ("mine\n", "d\n"), "untracked": ("u\n", "")}),
        ("rm .gitignore", {".gitignore": ("*.log\n", "")}),
        ("rm -r src; ln -s empty src", {"b": ("b\n", ""), "src": (None, "[link to empty]")}),
        ("rm a; mkdir a; echo n > a/n", {"a": ("a\n", ""), "n": (None, "n\n")}),
        ("chmod 600 a; chmod +x src/b", {}),
    ],
)
async def test_a_command_shows_its_diffs_and_is_undone(editor, repo, work, command, expected):
    before = tree(repo)

    assert diffs(await work(editor, shell(command))) == expected

    (repo / "new.log").unlink(missing_ok=True)
    assert "stays" in await undo(editor)
    assert tree(repo) == before


async def test_a_worktree_is_followed_from_a_folder_below_its_root(editor, repo, work):
    sh(repo, "git worktree add -q ../tree other")
    await editor.new_session(repo.parent / "tree" / "src")

    assert diffs(await work(editor, shell("echo x > ../a; sleep 60", timeout=0.5))) == {"a": ("other\n", "x\n")}


async def test_a_repository_made_by_the_command(editor, project, work):
    sh(project, "echo a > a; echo b > b")
    before = tree(project)

    turn = await work(editor, shell("git init -q; echo x > a"), shell(f"echo c > c; git add .; {GIT} commit -qm x"))

    assert diffs(turn) == {"a": ("a\n", "x\n"), "c": (None, "c\n")}
    assert "Commits" in await undo(editor)
    assert tree(project) == before


async def test_converted_files_get_their_true_bytes_or_stay(editor, repo, work):
    sh(
        repo,
        f"""printf '*.txt text\\n*.rot filter=rot\\n' > .gitattributes; git config filter.rot.clean 'tr a-m n-z'
        printf '1\\r\\n2\\r\\n' > crlf.txt; printf '1\\r\\n2\\n' > mixed.txt; echo abc > x.rot
        touch -t 202001010000 *.txt x.rot; git add . 2>/dev/null; {GIT} commit -qm x
        git config filter.rot.clean 'touch ran; cat'""",
    )
    await work(editor, shell("echo > crlf.txt; echo > mixed.txt; mv x.rot y.rot"))

    assert "no exact copy:\n\n- `mixed.txt`\n- `x.rot`" in await undo(editor)
    assert (repo / "crlf.txt").read_bytes() == b"1\r\n2\r\n"
    assert (repo / "y.rot").exists()
    assert not (repo / "ran").exists()


async def test_a_file_moved_out_of_an_ignored_place_is_not_deleted(editor, repo, work):
    await work(editor, shell("mv old.log kept; echo x > a"))

    assert "ignored place" in await undo(editor)
    assert (repo / "kept").exists()


async def test_diffs_are_bounded_and_hide_secrets(spawn, repo, work, data):
    editor = await spawn(env={"OPENAI_API_KEY": KEY})
    sh(repo, f"echo K={KEY} > .env; echo {KEY} > notes")
    before = tree(repo)
    command = "echo TOKEN=$((6*7))x > .env; rm notes; printf 'a\\0' > bin; seq 200000 > big; touch z{1..60}"

    turn = await work(editor, shell(command))

    assert all(word in turn.calls[-1]["text"] for word in ("secrets", "binary", "too large", "over the limit"))
    assert len(diffs(turn)) == 47
    assert not any(KEY.encode() in path.read_bytes() for path in data.rglob("*") if path.is_file())
    assert not any(b"42x" in path.read_bytes() for path in data.rglob("*.jsonl"))
    await undo(editor)
    assert tree(repo) == before


async def test_commands_side_by_side(editor, repo, work):
    before = tree(repo)
    waiting = shell("until [ -e go.log ]; do sleep 0.01; done; echo 2 >> a; echo 2 > two")

    turn = await work(editor, [waiting, shell("echo 1 >> a; echo 1 > one; touch go.log")])

    assert diffs(turn).keys() == {"a", "one", "two"}
    (repo / "go.log").unlink()
    await undo(editor)
    assert tree(repo) == before


async def test_each_undo_goes_one_turn_back_and_tells_the_model(editor, project, work, model):
    await work(editor, create("new/a", "1\n"))
    await work(editor, replace("new/a", "1", "2"))
    await work(editor, shell("true"))

    assert "outside git" in await undo(editor)
    assert (await work(editor, create("new/a", "3\n"))).calls[0]["status"] == "completed"
    assert "`new/a`" in str(model.requests[-1].messages)
    await undo(editor)
    assert (project / "new" / "a").read_text() == "1\n"
    await undo(editor)
    assert tree(project) == {}
    assert await undo(editor) == "There is nothing to undo."


@pytest.mark.parametrize("when", ["after", "between", "unsaved"])
async def test_the_users_edits_are_never_undone(spawn, repo, work, when):
    editor = await spawn(hello=ZED)

    def second_call(_):
        if when == "between":
            sh(repo, "echo user >> a")
        return shell("echo 2 >> a")

    await work(editor, shell("echo 1 >> a; rm dirty"), second_call)
    if when == "after":
        sh(repo, "echo user >> a")
    if when == "unsaved":
        editor.buffers[repo / "a"] = "a\n1\n2\nuser\n"
    before = tree(repo)

    assert "changed them:\n\n- `a`\n\n" in await undo(editor)
    assert tree(repo) == before


async def test_unsaved_text_comes_back_through_the_editor(spawn, repo, work):
    editor = await spawn(hello=ZED)
    editor.buffers[repo / "a"] = "a\nunsaved\n"
    editor.buffers[repo / "dirty"] = "mine\n"
    await work(editor, replace("a", "unsaved", "edited"), shell("echo x > dirty"))

    await undo(editor)

    assert [(repo / name).read_text() for name in ("a", "dirty")] == ["a\nunsaved\n", "mine\n"]
    assert "a\nunsaved\n" in [params["content"] for params in editor.heard("fs/write_text_file")]


@pytest.mark.parametrize("end", ["cancel", "kill"])
async def test_a_command_that_was_cut_short_is_undone(spawn, editor, repo, model, end):
    before = tree(repo)
    model.script(create("old.log", "edited"), shell("echo x > a; rm untracked; echo ready; sleep 60"))
    prompt = editor.begin("Go")
    await editor.until_shown("ready")

    if end == "cancel":
        await editor.cancel()
        await prompt
    else:
        await editor.kill()
        prompt.cancel()
        session, editor = editor.session, await spawn(session=False)
        await editor.load(session)

    await undo(editor)
    assert tree(repo) == before


async def test_a_failure_of_git_spares_the_command_and_is_owned_up_to(editor, repo, work):
    await work(editor, create("a", "first\n"))
    (repo / ".git" / "index").write_text("damaged")

    assert (await work(editor, shell("echo x > dirty"))).calls[0]["status"] == "completed"
    assert "could not be recorded" in await undo(editor)
    assert (repo / "a").read_text() == "first\n"


async def test_random_changes_are_undone_and_git_is_untouched(editor, repo, work):
    names = ["a", "dirty", "untracked", "src", "src/b", "src/c", "n/e/w", "'s p*'", "é"]
    forms = ["echo {2} > {0}", "echo {2} >> {0}", "rm -rf {0}", "mv {0} {1}", "chmod 7{3}0 {0}", "ln -sn a {0}"]
    forms += ["mkdir -p $(dirname {0}); echo {2} > {0}", "cp {0} {1}"]
    chance, before = random.Random(1), tree(repo, git=True)

    def command():
        values = [(*chance.sample(names, 2), chance.randrange(10), chance.choice("057")) for _ in range(4)]
        return shell("; ".join(chance.choice(forms).format(*each) for each in values))

    for _ in range(15):
        await work(editor, command(), [command(), command()])
        said = await undo(editor)
        # Git sees neither an empty folder nor a folder's mode.
        sh(repo, "find . -mindepth 1 -type d -empty -not -path './.git/*' -not -name empty -delete")
        assert tree(repo, git=True) == before, said


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
async def test_a_name_that_is_not_utf8(editor, repo, work):
    sh(repo, r"echo 1 > $'caf\xe9'")
    before = tree(repo)

    await work(editor, shell("rm caf*"))

    await undo(editor)
    assert tree(repo) == before


async def test_an_edit_made_after_a_kill_is_not_taken_for_the_commands(spawn, editor, repo, model):
    model.script(shell("echo x > a; echo ready; sleep 60"))
    prompt = editor.begin("Go")
    await editor.until_shown("ready")
    await editor.kill()
    prompt.cancel()
    (repo / "dirty").write_text("later\n")
    os.utime(repo / "dirty", (time.time() + 60,) * 2)
    again = await spawn(session=False)
    await again.load(editor.session)

    assert "stay as they are: `dirty`" in await undo(again)
    assert [(repo / name).read_text() for name in ("a", "dirty")] == ["a\n", "later\n"]


async def test_old_turns_are_dropped_and_a_newer_format_is_refused(editor, project, work, data):
    for number in range(25):
        await work(editor, create("a", f"{number}\n"))
    while "Restored" in await undo(editor):
        pass
    assert (project / "a").read_text() == "4\n"

    with contextlib.closing(sqlite3.connect(next(data.rglob("undo.db")))) as db:
        db.execute("PRAGMA user_version = 2")
    assert (await work(editor, create("b", ""))).calls[0]["status"] == "completed"
    assert "format version 2" in await undo(editor)


async def test_a_file_moved_in_from_outside_is_not_destroyed(repo, editor, work, tmp_path):
    (only_copy := tmp_path / "thesis.txt").write_text("years of work")
    for old in (only_copy, repo / "a"):
        os.utime(old, (1e9, 1e9))
    await work(editor, shell(f"mv {only_copy} . && mv a renamed"))

    assert "only copy:\n\n- `thesis.txt`" in await undo(editor)
    assert [(repo / name).exists() for name in ("thesis.txt", "a", "renamed")] == [True, True, False]


def rescue_folder(said):
    return Path(re.search("are kept in `(.+)`", said)[1])


async def test_what_an_undo_removes_or_overwrites_is_kept(spawn, repo, work, data):
    editor = await spawn(env={"OPENAI_API_KEY": KEY})
    (repo / "key.log").write_text(KEY)
    await work(editor, shell("cat old.log > src/packed; rm old.log; echo saved > dirty; ln -s a to; cp key.log key"))

    said = await undo(editor)

    folder = rescue_folder(said)
    kept = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert kept == {"src/packed": "log\n", "dirty": "saved\n", "to": "a"}
    assert folder.is_relative_to(data)
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*")))
    assert "provider key:\n\n- `key`" in said
    assert (repo / "key").read_text() == KEY


async def test_the_only_copy_of_a_key_outlives_an_undo(spawn, repo, work, data):
    editor = await spawn(env={"OPENAI_API_KEY": KEY})
    sh(repo, f"echo K={KEY} > .env; echo {KEY} > key.log")
    moved = shell("cat key.log >> dirty; rm key.log; echo B=$((6*7)) >> .env")
    await work(editor, replace(".env", "K=", "RENAMED="), moved)

    said = await undo(editor)

    assert ((repo / ".env").read_text(), (repo / "dirty").read_text()) == (f"K={KEY}\n", f"mine\n{KEY}\n")
    assert "provider key:\n\n- `dirty`" in said
    assert (rescue_folder(said) / ".env").read_text() == "RENAMED=[redacted key]\nB=42\n"
    assert not any(KEY.encode() in path.read_bytes() for path in data.rglob("*") if path.is_file())


async def test_nothing_is_undone_when_the_files_cannot_be_kept(editor, repo, work, data):
    await work(editor, shell("echo x > a; echo n > new; rm dirty"))
    (obstacle := next(data.rglob("undo.db")).with_name("rescued")).touch()
    before = tree(repo)

    assert "Nothing was undone" in await undo(editor)
    assert tree(repo) == before
    obstacle.unlink()
    assert "Restored" in await undo(editor)


async def test_kept_files_are_dropped_with_the_old_turns(editor, project, work):
    folders = []
    for number in range(22):
        await work(editor, create("a", f"{number}\n"))
        folders.append(rescue_folder(await undo(editor)))

    assert [folder.exists() for folder in folders] == [False] + [True] * 21


async def test_going_back_past_later_commands_is_said(editor, repo, work):
    await work(editor, shell("echo x > a"))
    await work(editor, create("feature", "good"))
    await work(editor, shell("echo bad > old.log"))
    await work(editor, shell("true"))

    said = await undo(editor)

    assert "an earlier turn, going back past 2 later turns" in said
    assert "ignored files stays" in said
    assert not (repo / "feature").exists()
    assert "earlier turn" not in await undo(editor)


async def test_an_edit_inside_git_is_left(editor, repo, work):
    await work(editor, create(".git/notes/new", "mine"), create("new", "n"))
    before = tree(repo / ".git", git=True)

    assert "inside `.git`:\n\n- `.git/notes/new`" in await undo(editor)
    assert tree(repo / ".git", git=True) == before
    assert not (repo / "new").exists()


async def test_a_project_tool_run_by_its_command_is_undone_alone(repo, editor, work):
    sh(repo, "mkdir -p .agents/tools; printf '#!/bin/sh\\n# @desc Gen.\\necho gen > a' > .agents/tools/gen")
    (repo / ".agents/tools/gen").chmod(0o755)
    await work(editor, create("kept", "kept"))
    await editor.prompt("/gen")

    await undo(editor)

    assert ((repo / "a").read_text(), (repo / "kept").exists()) == ("a\n", True)
