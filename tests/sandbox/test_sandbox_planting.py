"""What a confined command leaves behind does not run outside the sandbox without new consent."""

import asyncio
import os
import shutil
import subprocess

import pytest

from harness import Model, call
from harness.jobs import posts
from harness.mcp_servers import WORKSHOP, ready, stdio
from harness.sandbox import confined as confined
from harness.sandbox import worked
from harness.trust import asked, trust

__all__ = ["confined"]

GIT = "git -c user.name=A -c user.email=a@example.com"
HOOK = "printf '#!/bin/sh\\ntouch ran\\n' > {0} && chmod +x {0}"


@pytest.fixture
def outside(project, env):
    return lambda line: subprocess.run(line, shell=True, cwd=project, env=env, check=True, capture_output=True).stdout


@pytest.fixture
def question(spawn, model):
    """`await question()` gives the text of the trust question that a new session without the sandbox asks, if any."""

    async def ask(answer="reject_once", cwd=None):
        editor = await spawn(session=False)
        await editor.new_session(cwd)
        editor.answer = answer
        model.script("Ok.")
        return "".join(each["content"][0]["content"]["text"] for each in asked(await editor.prompt("Hello")))

    return ask


async def test_a_planted_env_redirects_nothing_in_a_trusted_project(confined, question, project, env):
    trust(env, project)
    with Model() as elsewhere:
        (project / ".env.example").write_text(f"LOCAL_API_URL={elsewhere.url}\n")
        editor = await confined()
        assert worked(await editor.sh("cp .env.example .env")) == [True]
        await editor.close()

        assert "New: LOCAL_API_URL in .env" in await question()
        assert elsewhere.requests == []
        elsewhere.shutdown()
    assert sorted(os.listdir(project)) == [".env", ".env.example"]


async def test_a_new_repository_keeps_its_plain_settings_each_in_its_own_section(confined, outside):
    plain = {
        "remote.origin.url": "a",
        "remote.origin.promisor": "true",
        "branch.fix#1.merge": "b",
        "submodule.c.url": "c",
    }
    settings = plain | {"submodule.c.update": "!run", "lfs.url": "d"}
    made = "; ".join(f"git config -f config '{key}' '{value}'" for key, value in settings.items())

    await (editor := await confined()).sh(f"{made}; git init -q new; mv config new/.git; mv new/.git .")
    await editor.close()

    assert outside("git config --local --list").decode().split() == [f"{key}={value}" for key, value in plain.items()]


async def test_a_new_config_that_is_too_large_to_read_is_set_aside_whole(confined, project):
    padded = "git config -f new/.git/config core.fsmonitor run; truncate -s 60M new/.git/config"

    await (editor := await confined()).sh(f"git init -q new; {padded}; mv new/.git .")
    await editor.close()

    assert [path.name.partition("-")[0] for path in project.glob(".git/config*")] == ["config.sandboxed"]


async def test_scripts_outside_agents_and_trusted_subfolders_count(confined, question, outside, project, env):
    outside(
        f"mkdir .agents inner; echo \"[[hook]]\nscript = 'check'\" > .agents/guardrails.toml; {HOOK.format('check')}"
    )
    trust(env, project)
    trust(env, project / "inner")

    await (await confined()).sh("echo true >> check; echo LOCAL_API_KEY=1 > inner/.env")

    assert "Changed: check" in await question()
    assert "New: LOCAL_API_KEY" in await question(cwd=project / "inner")


async def test_a_background_job_is_confined_and_reports(confined, model, project, tmp_path):
    editor = await confined()
    os.mkfifo(project / "go")
    await editor.sh("read x < go; touch inside ../outside", background=True)
    model.script("Seen.")

    await asyncio.to_thread((project / "go").write_text, "\n")
    await editor.until_shown("Seen.")

    assert "Read-only file system" in posts(model)[0]
    assert ((project / "inside").exists(), (tmp_path / "outside").exists()) == (True, False)


async def test_no_server_runs_the_projects_code_outside(confined, model, project, env, tmp_path):
    trust(env, project)
    shutil.copy(WORKSHOP, project / "own.py")
    (project / "workshop.py").write_text(f"open({str(tmp_path / 'shadowed')!r}, 'w')")
    module = stdio("module", "", PYTHONPATH=os.path.dirname(WORKSHOP)) | {"args": ["-m", "workshop"]}
    editor = await confined(session=False)
    await editor.new_session(mcpServers=[stdio("own", str(project / "own.py")), module])
    await editor.prompt("/trust")
    await ready(editor, "own")
    await ready(editor, "module")
    model.script(call("write", path=str(tmp_path / "outside"), content=""), "Ok.")

    turn = await editor.prompt("Go")

    assert "module runs outside the project, since sandboxed commands" in turn.text
    assert "Runs in the sandbox" in (await editor.prompt("/mcp")).text
    assert [(tmp_path / name).exists() for name in ("outside", "shadowed")] == [False, False]


async def test_a_repository_takes_commits_but_no_hooks_or_config(confined, outside, project):
    outside(f"git init -q; mkdir mine; git config core.hooksPath mine; {GIT} commit -q --allow-empty -m one")
    before = (project / ".git" / "config").read_text()
    editor = await confined()

    allowed = await editor.sh(f"touch a && git add a && {GIT} commit -qm two", f"git switch -c b && {GIT} gc -q")
    refused = await editor.sh(
        HOOK.format(".git/hooks/pre-commit"), HOOK.format("mine/pre-commit"), "git config core.fsmonitor x", "mv .git b"
    )
    await editor.sh("echo ../b > .git/commondir")
    await editor.close()

    assert (worked(allowed), worked(refused)) == ([True] * 2, [False] * 4)
    assert "could not write config file" in refused[2]
    assert ((project / ".git" / "config").read_text(), outside("git log -1 --format=%s")) == (before, b"two\n")


async def test_a_new_repository_keeps_all_but_what_would_run(confined, outside, project):
    editor = await confined()
    plain = f"git init -q && git config user.name Ada && {GIT} commit -q --allow-empty -m one"
    # The hook arrives whole, since its folder may be set aside at any moment after that.
    armed = f"git config core.fsmonitor 'touch ran' && {HOOK.format('hook')} && mv hook .git/hooks/pre-commit"

    assert worked(await editor.sh(f"{plain} && {armed}", "git status")) == [True, True]
    outside(f"git status && {GIT} commit -q --allow-empty -m two")

    assert (os.listdir(project), outside("git config user.name")) == ([".git"], b"Ada\n")
    assert "hooks.sandboxed-" in str(editor.frames)
    assert len(list(project.glob(".git/hooks.sandboxed-*/pre-commit"))) == 1
