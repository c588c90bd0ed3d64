"""`octomind demo`: has the real agent fix a sample project, with this process as the editor."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import NoReturn, cast

import acp
from acp.schema import TextContentBlock

from octomind_acp.cli.demo_client import TerminalClient
from octomind_acp.cli.screen import Screen
from octomind_acp.core.errors import UserError
from octomind_acp.host import process
from octomind_acp.host.environment import child_environment

_DATA = Path(__file__).parent.parent / "demo_project"
# Without -B, bytecode cached in the same second as an edit could hide that edit.
_TEST_ARGUMENTS = ("-B", "-m", "unittest", "tests")
_TEST_COMMAND = shlex.join([Path(sys.executable).name, *_TEST_ARGUMENTS])
_TEST_TIMEOUT = 60
_TASK = f"A test fails. Fix the code, not the test. Run the tests with: {_TEST_COMMAND}"


def run(options: Namespace) -> int:
    """Play the script, or let the given model do the work. Returns 0 when the sample's tests pass at the end."""
    screen = Screen(sys.stdout)
    # asyncio's own handler only cancels a task, which would not interrupt a question on the terminal.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        with tempfile.TemporaryDirectory(prefix="octomind-demo-", ignore_cleanup_errors=True) as scratch:
            return asyncio.run(_demo(options.model, Path(scratch).resolve(), screen))
    except UserError as error:
        screen.line(f"\n{error}", "red")
        return 1
    except KeyboardInterrupt:
        screen.line("\nInterrupted.")
        return 130


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


async def _demo(model: str | None, scratch: Path, screen: Screen) -> int:
    project = scratch / "durations"
    shutil.copytree(
        _DATA / "sample", project, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile
    )
    # The test command names this Python without its folder, which need not be on the user's PATH.
    env = {**os.environ, "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])}
    client = TerminalClient(screen, project, approve_all=model is None)
    screen.line("Octomind demo", "bold")
    if model is None:
        screen.line("No AI model is called: a replay: model plays a fixed script, and the demo approves its steps.")
        screen.line("The agent, its tools and the tests are real. For a real model, add -m PROVIDER:MODEL.")
        model = f"replay:{_write_script(scratch)}"
        env["OCTOMIND_DATA_DIR"] = str(scratch / "data")
    else:
        screen.line(f"Using {model} with your config and keys. Edits and commands need your yes on a terminal.")
    screen.line(f"Sample project: {project} (removed afterwards)\n")
    await _test(project, "Before", screen)
    screen.line(f"\n> {_TASK}", "bold")
    await _converse(client, model, project, env)
    screen.line("")
    return 0 if await _test(project, "After", screen) else 1


def _write_script(folder: Path) -> Path:
    script = (_DATA / "script.toml").read_text(encoding="utf-8")
    path = folder / "script.toml"
    path.write_text(script.replace('"{test_command}"', json.dumps(_TEST_COMMAND, ensure_ascii=False)), encoding="utf-8")
    return path


async def _converse(client: TerminalClient, model: str, project: Path, env: dict[str, str]) -> None:
    argv = [sys.executable, "-m", "octomind_acp", "acp", "developer", "-m", model]
    # The SDK's Client type lists every optional method, and ours has the two that a plain editor needs.
    async with acp.spawn_agent_process(cast(acp.Client, client), *argv, env=env) as (agent, _):
        try:
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            session = await agent.new_session(cwd=str(project))
            await agent.prompt(session_id=session.session_id, prompt=[TextContentBlock(type="text", text=_TASK)])
        except (acp.RequestError, ConnectionError) as error:
            raise UserError(f"The agent stopped: {error}") from error


async def _test(project: Path, when: str, screen: Screen) -> bool:
    """Run the original tests ourselves, whatever the model said or did to them, and show the verdict."""
    tests = project / "tests.py"
    tests.unlink(missing_ok=True)
    shutil.copyfile(_DATA / "sample" / "tests.py", tests)
    output = bytearray()

    async def keep_end(data: bytes) -> None:
        output[:] = (output + data)[-1000:]

    env = child_environment(os.environ, os.environ, key_names=(), pass_env=())  # a model wrote this code: no secrets
    argv = [sys.executable, "-E", *_TEST_ARGUMENTS]
    outcome = await process.run(argv, project, env | {"NO_COLOR": "1"}, keep_end, _TEST_TIMEOUT, merge_stderr=True)
    passed = outcome.exit_code == 0
    summary = "timed out" if outcome.timed_out else output.decode(errors="replace").strip().rpartition("\n")[2]
    screen.line(f"{when}: the tests {'pass' if passed else 'fail'}. {summary}", "green" if passed else "red")
    return passed
