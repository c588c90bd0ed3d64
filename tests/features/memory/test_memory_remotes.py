"""A project keeps its memories whatever happens to its remotes, and no other project gets them."""

import os
import shutil
import subprocess

import pytest

from harness import call

pytestmark = pytest.mark.anyio

URL, MOVED, OTHER = "git@example.com:team/app.git", "https://example.org/new/app", "https://example.com/else/lib"
CHANGES = {
    "renamed": ["rename origin upstream"],
    "removed": ["remove origin"],
    "https": ["set-url origin https://example.com/team/app"],
    "rehosted": [f"set-url origin {MOVED}"],
    "forked": ["rename origin upstream", "add origin git@example.com:me/fork.git"],
}


def git(folder, words):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    who = "-c", "user.name=a", "-c", "user.email=a@example.com"
    subprocess.run(["git", *who, *words.split()], cwd=folder, env=env, check=True, capture_output=True)


def repository(folder, url=None):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init")
    if url:
        git(folder, f"remote add origin {url}")
    return folder


@pytest.fixture
def learn(editor, model):
    async def run(folder, word="Acme"):
        await editor.new_session(folder)
        model.script(call("memorize", content=f"{word} pays 90 an hour."), "Noted.")
        await editor.prompt("Note it")

    return run


@pytest.fixture
def known(editor):
    async def run(folder):
        await editor.new_session(folder)
        return (await editor.prompt("/learning")).text

    return run


@pytest.mark.parametrize("links", ["kept", "never written"])
async def test_memories_outlast_every_change_of_remotes(learn, known, tmp_path, data, links):
    for name, commands in CHANGES.items():
        folder = repository(tmp_path / name, URL.replace("team", name) if name != "https" else URL)
        await learn(folder, name.upper())
        if links == "never written":  # as the first release left its memories
            shutil.rmtree(data / "learning" / ".links")
        for command in commands:
            git(folder, f"remote {command}")

        listing = await known(folder)

        assert [each for each in CHANGES if each.upper() in listing] == [name]


async def test_worktrees_and_clones_follow_a_move(learn, known, project, tmp_path):
    await learn(repository(project), "Early")
    git(project, f"remote add origin {URL}")
    await learn(project)
    git(project, "commit --allow-empty -m First")
    git(project, "worktree add ../tree")
    git(project, f"remote set-url origin {MOVED}")

    listing = await known(tmp_path / "tree")

    assert "Acme" in listing and "Early" in listing
    assert "Acme" in await known(repository(tmp_path / "clone", MOVED))


async def test_a_clone_whose_remote_has_another_name_shares_both_ways(learn, known, project, tmp_path):
    await learn(repository(project, URL))
    git(project, "commit --allow-empty -m First")
    git(tmp_path, f"-c url.{project.as_posix()}.insteadOf={URL} clone --origin upstream {URL} clone")

    await learn(tmp_path / "clone", "Zenith")

    assert "Acme" in await known(tmp_path / "clone")
    assert "Zenith" in await known(project)


async def test_a_second_remote_gives_and_gets_nothing(learn, known, project, tmp_path):
    await learn(library := repository(tmp_path / "else" / "project", OTHER), "Zenith")
    git(repository(project, URL), f"remote add vendor {OTHER}")
    await learn(project)
    git(project, "remote remove origin")
    await learn(project, "Later")

    assert "Zenith" not in await known(project)
    assert "Acme" not in (listing := await known(library)) and "Later" not in listing


@pytest.mark.parametrize(("first", "second"), [(URL, OTHER), (URL, None), (None, OTHER)])
async def test_another_project_at_the_same_path_gets_nothing(learn, known, project, tmp_path, first, second):
    await learn(repository(project, first))
    project.rename(tmp_path / "away")

    assert "Acme" not in await known(repository(project, second))


async def test_a_repository_with_no_origin_keeps_its_memories_when_it_moves(learn, known, project, tmp_path):
    await learn(repository(project))
    await learn(moved := project.rename(tmp_path / "renamed"), "Zenith")

    listing = await known(moved.rename(project))

    assert "Acme" in listing and "Zenith" in listing
    assert "Acme" in await known(project.rename(tmp_path / "again"))


async def test_a_moved_clone_gets_nothing_from_the_next_project_at_its_old_path(learn, known, project, tmp_path):
    await learn(repository(project, URL))
    moved = project.rename(tmp_path / "moved")
    await learn(repository(project), "Zenith")

    assert "Zenith" not in await known(moved)
