"""`octomind tap` and `untap`, and the sync of clones. A folder of bare repositories stands in for GitHub."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import anyio
import pytest
from filelock import FileLock

from harness.processes import run_octomind

posix = pytest.mark.skipif(sys.platform == "win32", reason="links and run bits")
AGENT = "agents/legal/chief.toml"


def manifest(system="You read contracts.", head=""):
    return f'# Title: Legal\n{head}\n[[roles]]\nsystem = "{system}"\n'


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


@pytest.fixture
def git(env, tmp_path):
    settings = f'[url "{(tmp_path / "hub").as_uri()}/"]\ninsteadOf = https://github.com/\n'
    write(Path(env["HOME"], ".gitconfig"), settings)

    def run(folder, *args):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-C", folder, *args]
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.strip()

    return run


@pytest.fixture
def publish(git, tmp_path):
    def push(files, repository="acme/octomind-team", *options):
        source, bare = tmp_path / "source" / repository, tmp_path / "hub" / repository
        for name, text in files.items():
            write(source / name, text)
        git(tmp_path, "init", "-b", "main", source)
        git(tmp_path, "init", "-b", "main", "--bare", bare)
        git(source, "add", "-Af")
        git(source, "commit", "-m", "Change", *options)
        git(source, "push", "-f", bare, "main")

    return push


@pytest.fixture
def octomind(env, project, git):
    def run(*args, code=0):
        done = run_octomind(*args, env=env, cwd=project, capture_output=True, text=True, timeout=50)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def clone(publish, octomind, data):
    publish({AGENT: manifest(), ".gitignore": "*.env\n"})
    assert "1 agent in" in octomind("tap", "acme/team")
    return data / "taps" / "acme" / "octomind-team"


def stamp(clone):
    return clone / ".git" / "octomind-sync-v1"


async def sync(spawn, clone, data, **options):
    """Open a session while the clone is due, and wait until the sync is over."""
    os.utime(stamp(clone), (0, 0))
    editor = await spawn(**options)
    with anyio.fail_after(30):
        while stamp(clone).stat().st_mtime == 0:
            await anyio.sleep(0.05)

    def wait_for_lock():
        with FileLock(data / "taps.lock", timeout=30):
            pass

    await anyio.to_thread.run_sync(wait_for_lock)
    return editor


def test_a_clone_is_listed_and_removed(clone, octomind, data):
    rows = [line.split()[:3] for line in octomind("tap").splitlines()]
    assert rows[1:3] == [["acme/team", "mirror", "1"], ["built-in", "built-in", "14"]]

    assert "deleted" in octomind("untap", "ACME/team")
    assert not clone.exists()
    assert tomllib.loads((data / "taps.toml").read_text()) == {}


def test_a_failed_clone_leaves_nothing(octomind, data):
    assert "git clone failed" in octomind("tap", "acme/absent", code=1)
    assert not (data / "taps.toml").exists()
    assert not list((data / "taps" / "acme").iterdir())


@pytest.mark.parametrize("name", ["../team", "acme/..", "acme/a/b"])
def test_a_name_that_is_a_path_is_refused(octomind, name):
    assert "is not a tap's name" in octomind("tap", name, code=1)


def test_a_local_folder_comes_and_goes_and_the_register_keeps_its_form(octomind, project, data):
    before = '\ufeff# Mine\r\n[[taps]]\r\nname = "a/gone" # old\r\nlocal_path = "gone"\r\n'
    write(data / "taps.toml", before)
    write(project / "mine" / AGENT, manifest())

    octomind("tap", "me/mine", "mine")
    assert "tapped already" in octomind("tap", "me/mine", code=1)
    assert [line.split()[1] for line in octomind("tap").splitlines()[1:3]] == ["missing", "local"]
    octomind("untap", "me/mine")

    assert (project / "mine" / AGENT).exists()
    assert (data / "taps.toml").read_bytes().decode().strip() == before.strip()


def test_a_bad_register_is_named_and_left_alone(octomind, project, data):
    write(data / "taps.toml", text := '[[taps]]\nname = "../../x"\n')
    assert "taps.toml: [[taps]] entry 1" in octomind("tap", "me/mine", ".", code=1)
    assert (data / "taps.toml").read_text() == text


@pytest.mark.parametrize("work", ["ignored", "stash"])
def test_untap_keeps_a_clone_that_holds_work(clone, octomind, git, work):
    write(clone / ("my.env" if work == "ignored" else AGENT), "mine")
    if work == "stash":
        git(clone, "stash")
    assert "is kept" in octomind("untap", "acme/team")
    assert clone.exists()


def test_a_copy_of_the_public_tap_is_used_as_it_is_and_untapped_without_loss(octomind, data):
    write(data / "taps" / "muvon" / "octomind-tap" / AGENT, manifest())
    assert "Cloning" not in octomind("tap", "muvon/tap")
    octomind("untap", "muvon/tap")
    assert "muvon/tap  " not in octomind("tap")
    assert list((data / "taps" / "muvon").glob(f"kept-*/{AGENT}"))


@pytest.mark.anyio
async def test_init_makes_an_agent_that_runs_at_once(octomind, project, spawn, model):
    assert "octomind run legal:contracts" in octomind("tap", "init", "acme/team", "--agent", "legal:contracts")
    assert (project / "octomind-team" / ".git").is_dir()
    assert "not an empty folder" in octomind("tap", "init", "other/team", "--agent", "a:b", code=1)

    model.script("Hello.")
    await (await spawn("legal:contracts")).prompt("Hi")
    assert "contracts agent" in model.requests[0].system
    assert "shell" not in model.requests[0].tool_names


def test_check_passes_the_built_in_tap(octomind):
    assert "Faults: 0" in octomind("tap", "check", "built-in")


def test_check_names_each_fault(octomind, project):
    cases = {
        "a/chief": (manifest(head="# Uses: b"), "loop: a:chief -> b:chief -> a:chief"),
        "b/chief": (manifest(head="# Uses: a"), "loop: b:chief -> a:chief -> b:chief"),
        "c/chief": (manifest(head="# Uses: nobody"), "no agent 'nobody'"),
        "d/chief": (manifest(head="# Uses: assistant"), "loop: d:chief -> assistant:chief -> d:chief"),
        "e/helper": (manifest(head="# Uses: developer"), "only on a domain's lead"),
        "f/old": (manifest("Ask {{SPECIALISTS}}, not {{{{USES}}}}"), "{{SPECIALISTS}} is no longer"),
        "g/tools": (manifest(head='capabilities = ["shel"]'), "no capability 'shel'"),
        "h/empty": ("", "needs a [[roles]]"),
        "i/alias": ("absent.toml", "alias of i:absent"),
    }
    for name, (text, _) in cases.items():
        write(project / "agents" / f"{name}.toml", text)

    *lines, _ = octomind("tap", "check", code=1).splitlines()

    for line, (name, (_, cause)) in zip(lines, cases.items(), strict=True):
        assert str(Path(f"{name}.toml")) in line
        assert cause in line


@pytest.mark.anyio
async def test_a_sync_saves_local_work_and_says_where(clone, publish, git, spawn, model, data, octomind, tmp_path):
    write(clone / "committed.txt", "committed")
    git(clone, "add", "-A")
    git(clone, "commit", "-m", "Mine")
    write(clone / AGENT, "staged")
    git(clone, "add", "-A")
    for name in (AGENT, "new.txt", "my.env"):
        write(clone / name, "edited")
    publish({AGENT: manifest("Newer.")})

    editor = await sync(spawn, clone, data)

    assert (clone / AGENT).read_text() == manifest("Newer.")
    assert sorted(os.listdir(clone)) == [".git", ".gitignore", "agents", "my.env"]
    ref = git(clone, "for-each-ref", "--format=%(refname)", "refs/octomind/saved")
    model.script("Hello.")
    assert ref in (await editor.prompt("Hi")).text
    assert ref in octomind("tap")
    git(clone, "worktree", "add", back := tmp_path / "back", ref)
    assert [(back / name).read_text() for name in (AGENT, "new.txt", "committed.txt")] == ["edited"] * 2 + ["committed"]
    assert git(clone, "show", f"{ref}~:{AGENT}") == "staged"


@posix
@pytest.mark.anyio
async def test_a_sync_follows_rewritten_history_with_no_hook_and_no_key(clone, publish, git, spawn, data, tmp_path):
    for hook in ("post-checkout", "reference-transaction"):
        write(path := clone / ".git" / "hooks" / hook, f"#!/bin/sh\ntouch {tmp_path}/hooked\n")
        path.chmod(0o755)
    git(clone, "config", "remote.origin.uploadpack", f"env > {tmp_path}/seen; git-upload-pack")
    publish({AGENT: manifest("Rewritten.")}, "acme/octomind-team", "--amend")

    await sync(spawn, clone, data, env={"OPENAI_API_KEY": "sk-0123456789abcdef0123"})

    assert (clone / AGENT).read_text() == manifest("Rewritten.")
    assert not git(clone, "for-each-ref", "refs/octomind/saved")
    assert not (tmp_path / "hooked").exists()
    assert "sk-0123" not in (tmp_path / "seen").read_text()


@pytest.mark.anyio
async def test_a_sync_stops_at_an_ignored_file_in_its_way(clone, publish, spawn, data, octomind):
    write(clone / "my.env", "mine")
    publish({"my.env": "theirs"})
    await sync(spawn, clone, data)
    assert (clone / "my.env").read_text() == "mine"
    assert "The last sync stopped" in octomind("tap")


@posix
@pytest.mark.anyio
async def test_local_linked_and_fresh_taps_are_not_synced(clone, publish, git, spawn, data, tmp_path):
    folders = {"local": data / "taps/a/octomind-local", "linked": tmp_path / "linked"}
    folders["fresh"] = data / "taps/a/octomind-fresh"
    for folder in folders.values():
        git(tmp_path, "clone", "https://github.com/acme/octomind-team", folder)
        write(folder / AGENT, "mine")
    (data / "taps/a/octomind-linked").symlink_to(folders["linked"])
    stamp(folders["fresh"]).touch()
    entries = [f'name = "a/local"\nlocal_path = "{folders["local"]}"', 'name = "a/linked"', 'name = "a/fresh"']
    write(data / "taps.toml", "".join(f"[[taps]]\n{entry}\n" for entry in [*entries, 'name = "acme/team"']))

    await sync(spawn, clone, data)

    assert [(folder / AGENT).read_text() for folder in folders.values()] == ["mine"] * 3
