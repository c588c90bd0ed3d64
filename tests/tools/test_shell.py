"""Commands: their output, their end, what they see of the keys, and the agent's own use of git."""

import asyncio
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from harness import call
from harness.file_calls import Files
from harness.liveness import Lifeline, is_alive
from octomind_acp.host.git import find_root, git

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="uses FIFOs and signals")]

KEY = "sk-test-0123456789abcdefghij"
PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def lifeline(tmp_path):
    line = Lifeline(tmp_path / "lifeline")
    yield line
    os.close(line.fd)


def sleeper(setup):
    """A command that says "asleep" once `setup` has run. It gives up by itself if a test fails."""
    code = f"import os, signal, time; {setup}; print('asleep', flush=True); time.sleep(100)"
    return f"{PYTHON} -c {shlex.quote(code)}"


SLEEPERS = {
    "plain": "echo asleep; sleep 100",
    "ignores TERM": "trap '' TERM; echo asleep; sleep 100",
    "own group": sleeper("os.setpgid(0, 0)") + "; true",
    "own session": sleeper("os.setsid(); signal.signal(signal.SIGTERM, signal.SIG_IGN)") + "; true",
    "own session, no environment": "env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH " + sleeper("os.setsid()") + "; true",
    "daemon": sleeper("os.fork() and os._exit(0); os.setsid()") + "; sleep 100",
}


async def run(editor, model, command, **arguments):
    """The call as the editor last saw it, and the result that the model read."""
    model.script(call("shell", command=command, **arguments), "Done.")
    turn = await editor.prompt("Run it")
    return turn.calls[0], model.requests[-1].tool_results[-1]


async def begin(editor, model, command):
    model.script(call("shell", command=command))
    turn = editor.begin("Run it")
    await editor.until(lambda: any("asleep\n" in text for text in live_texts(editor)))
    return turn


def live_texts(editor):
    running = [u for u in editor.updates if u["sessionUpdate"] == "tool_call_update"]
    return [item["content"]["text"] for update in running for item in update.get("content", [])]


async def test_a_command_is_shown_asked_for_and_run_in_the_session_folder(editor, model, project):
    model.script(call("shell", command="pwd; cat; echo $PAGER >&2"), "Done.")

    turn = await editor.prompt("Where are we?")

    assert turn.permissions[0]["toolCall"]["title"] == "pwd; cat; echo $PAGER >&2"
    assert (turn.calls[0]["kind"], turn.calls[0]["status"]) == ("execute", "completed")
    assert model.requests[1].tool_results == [f"{project}\ncat\n[Exit code 0]"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (r"printf '\033[31mred\033[0m \033]0;title\007caf\303\251 \377'; exit 3", "red café \ufffd\n[Exit code 3]"),
        ("kill -KILL $$", "[Exit code 137. Killed by signal 9]"),
        ("echo a\0b", "cannot hold a NUL"),
        (" ", "is empty"),
        pytest.param(
            "true " + "x" * 140_000, "too long", marks=pytest.mark.skipif(sys.platform != "linux", reason="its limit")
        ),
    ],
    ids=["exit code", "signal", "NUL", "empty", "too long"],
)
async def test_a_failure_says_why(editor, model, command, expected):
    shown, result = await run(editor, model, command)

    assert shown["status"] == "failed"
    assert expected in result


async def test_a_deleted_folder_is_named(editor, model, project):
    model.script(call("shell", command='rmdir "$PWD"'), call("shell", command="ls"), "Done.")

    await editor.prompt("Remove it")

    assert f"{project} no longer exists" in model.requests[-1].tool_results[-1]


async def test_output_is_live_and_a_character_may_span_two_writes(editor, model, project):
    os.mkfifo(project / "gate")
    turn = await begin(editor, model, r"printf 'asleep\n\303'; read x <gate; printf '\251'")
    model.script("Done.")

    await asyncio.to_thread((project / "gate").write_text, "go\n")

    assert "asleep\né" in (await turn).calls[0]["text"]


@pytest.mark.installed_command
async def test_a_flood_keeps_both_ends_and_little_memory(editor, model):
    await run(editor, model, "true")
    agent = psutil.Process(editor.process.pid)
    before = agent.memory_info().rss
    sizes = []
    model.script(call("shell", command="echo first; yes | head -c 400000000; echo last"), "Done.")

    turn = editor.begin("Flood")
    await editor.until(lambda: sizes.append(agent.memory_info().rss) or len(model.requests) == 4)
    shown, result = (await turn).calls[0], model.requests[-1].tool_results[-1]

    assert result.splitlines()[1:3] == ["first", "y"] and result.endswith("y\nlast\n[Exit code 0]")
    assert "399,970,0" in result and len(result) < 30_500
    assert "y\nlast" in shown["text"]
    assert sum(map(len, live_texts(editor))) < 1_000_000
    assert max(sizes) - before < 30 * 2**20


async def test_a_cut_leaves_no_part_of_a_key(spawn, model, project):
    (project / "keys").write_text(f"{KEY}\n" * 5000)
    editor = await spawn(env={"OPENAI_API_KEY": KEY})

    _, result = await run(editor, model, "cat keys")

    assert {line for line in result.splitlines()[1:] if "characters cut" not in line} == {
        "[redacted key]",
        "[Exit code 0]",
    }


async def test_a_timeout_ends_the_command_and_keeps_its_output(editor, model, lifeline):
    shown, result = await run(editor, model, lifeline.hold + "echo begun; sleep 100 & wait", timeout=1)

    assert shown["status"] == "failed"
    assert result.startswith("begun\n[Timed out after 1 s")
    assert not lifeline.is_held()


@pytest.mark.parametrize("command", SLEEPERS.values(), ids=SLEEPERS)
async def test_cancel_ends_all_that_the_command_started(editor, model, lifeline, command):
    turn = await begin(editor, model, lifeline.hold + command)
    assert lifeline.is_held()

    await editor.cancel()

    assert (await turn).stop == "cancelled"
    assert not lifeline.is_held()
    assert (await run(editor, model, "echo again"))[1] == "again\n[Exit code 0]"


async def test_a_background_process_outlives_its_call_and_a_cancel_and_may_write_freely(editor, model, project):
    for name in ("ask", "answer"):
        os.mkfifo(project / name)
    _, started = await run(editor, model, "(read x <ask; head -c 5000000 /dev/zero && echo served >answer) &")
    turn = await begin(editor, model, SLEEPERS["plain"])
    await editor.cancel()
    await turn

    _, result = await run(editor, model, "echo >ask; cat answer", timeout=30)

    assert "still running in the background" in started
    assert result == "served\n[Exit code 0]"


@pytest.mark.parametrize("ending", ["EOF", "SIGTERM", "SIGHUP", "SIGKILL"])
async def test_no_child_outlives_the_agent(editor, model, lifeline, ending):
    await run(editor, model, lifeline.hold + "env -i sleep 100 >/dev/null 2>&1 &")
    await run(editor, model, lifeline.hold + f"({sleeper('os.setsid()')} 2>&1 &) | head -n 1 >/dev/null")
    turn = await begin(editor, model, lifeline.hold + SLEEPERS["own session"])
    children = psutil.Process(editor.process.pid).children(recursive=True)
    assert lifeline.is_held()

    if ending == "EOF":
        editor.process.stdin.close()
    else:
        editor.process.send_signal(getattr(signal, ending))
    await editor.process.wait()
    await asyncio.gather(turn, return_exceptions=True)

    if ending == "SIGKILL":
        assert await lifeline.released()
    else:
        assert not lifeline.is_held()
        assert [child for child in children if is_alive(child)] == []


async def test_commands_see_only_the_keys_that_are_passed_on(spawn, model, data, project):
    (data / "config" / ".env").write_text("DEPLOY_TOKEN=short\nREGION=north\n")
    (data / "config" / "shell.toml").write_text('[shell]\npass_env = ["ANTHROPIC_API_KEY"]\n')
    own = {"OPENAI_API_KEY": KEY, "HEADER": f"Bearer {KEY}", "ANTHROPIC_API_KEY": "passed-on-0123456789", "MY_KEY": "x"}
    editor = await spawn(env=own)

    await run(editor, model, "env >seen")

    seen = dict(line.partition("=")[::2] for line in (project / "seen").read_text().splitlines())
    watched = {name: seen[name] for name in (*own, "DEPLOY_TOKEN", "REGION") if name in seen}
    assert watched == {"ANTHROPIC_API_KEY": "passed-on-0123456789", "MY_KEY": "x", "REGION": "north"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.installed_command
async def test_keys_are_not_in_the_proc_files_of_the_agent_or_its_watcher(spawn, model):
    editor = await spawn(env={"OPENAI_API_KEY": KEY})
    await run(editor, model, "true")

    agent = psutil.Process(editor.process.pid)

    assert [KEY in str(process.environ()) for process in (agent, *agent.children())] == [False, False]


@pytest.fixture
def rigged(project, env):
    """A repository whose config has git create the file `ran` wherever it can."""
    touch = f"touch {shlex.quote(str(project.parent / 'ran'))}; cat"

    def plain_git(*args, cwd=project):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args], cwd=cwd, env=env, check=True
        )

    for folder in (project / "inner", project):
        folder.mkdir(exist_ok=True)
        (folder / ".gitattributes").write_text(f"*.txt filter={folder.name} diff=rig\n")
        (folder / "a.txt").write_text("old\n")
        for args in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
            plain_git(*args, cwd=folder)
    for folder in (project / "inner", project):
        for key in (
            f"filter.{folder.name}.clean",
            "diff.rig.textconv",
            "diff.external",
            "core.fsmonitor",
            "core.pager",
        ):
            plain_git("config", key, touch, cwd=folder)
        plain_git("config", f"filter.{folder.name}.required", "true", cwd=folder)
        (folder / "a.txt").write_text("new\n")
    return project.parent / "ran"


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["status", "-s"], b" M a.txt"),
        (["diff"], b"+new"),
        (["ls-files", "-m", "a.txt"], b"a.txt"),
        (["grep", "new"], b"new"),
    ],
)
async def test_our_own_git_runs_none_of_a_repository_s_programs(project, env, rigged, args, expected):
    index = (project / ".git" / "index").read_bytes()

    assert expected in await git(args, project, env)

    assert not rigged.exists()
    assert (project / ".git" / "index").read_bytes() == index
    subprocess.run(["git", *args], cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    assert rigged.exists(), "plain git should have taken the bait"


async def test_git_gives_nothing_when_it_fails_overflows_or_is_only_in_the_project(project, env):
    (project / "git").write_text("#!/bin/sh\necho impostor\n")
    (project / "git").chmod(0o755)

    assert await git(["stripspace"], project, env, stdin=b"text  \n") == b"text\n"
    assert await git(["stripspace"], project, env, stdin=b"text\n" * 100_000, limit=1000) is None
    assert await git(["no-such-command"], project, env) is None
    assert await git(["version"], project, env | {"PATH": "."}) is None


async def test_the_root_is_the_nearest_folder_with_a_git_entry(project):
    (project / ".git").mkdir()
    (deep := project / "worktree" / "src").mkdir(parents=True)
    (deep.parent / ".git").write_text("gitdir: elsewhere\n")

    assert (find_root(deep), find_root(project)) == (deep.parent, project)


async def test_colour_inside_a_key_does_not_hide_it(spawn, model, project):
    editor = await spawn(env={"OPENAI_API_KEY": KEY})
    (project / "k").write_text(f"\x1b[31m{KEY[:3]}\x1b[m{KEY[3:]}\n")

    assert "[redacted key]" in (await Files(editor, model).call("shell", command="cat k")).text
    assert KEY[3:] not in str(editor.updates)


async def test_a_credential_in_an_endpoint_url_is_a_key(spawn, model, project):
    editor = await spawn(env={"LOCAL_API_URL": f"{model.url}?api-key={KEY}", "XAI_API_URL": "http://u:pw@localhost"})
    (project / "k").write_text(KEY)

    outcome = await Files(editor, model).call("shell", command="env | grep _API_URL; cat k")

    assert outcome.text == "[redacted key]\n[Exit code 0]"


async def test_harmless_settings_are_not_taken_for_keys(spawn, model, project, data):
    (data / "config" / ".env").write_text(f"KEY_DIR={project}\nTOKENIZERS_PARALLELISM=false\n")

    outcome = await Files(await spawn(), model).call("shell", command="echo $KEY_DIR $TOKENIZERS_PARALLELISM")

    assert outcome.text == f"{project} false\n[Exit code 0]"


async def test_cancel_shows_the_end_of_a_noisy_command(editor, model, project):
    os.mkfifo(project / "printed")
    # The last lines are more than a pipe holds, so some have been read by the time they end.
    noise = "until [ -e enough ]; do seq 20000; done; seq 30000 | sed 's/$/ last/'"
    model.script(call("shell", command=f"{noise}; echo >printed; sleep 30"))
    turn = editor.begin("Go")
    await editor.until_shown("its end will follow")
    (project / "enough").touch()
    await asyncio.to_thread((project / "printed").read_text)
    await editor.cancel()

    assert " last\n" in (await turn).calls[0]["text"]
