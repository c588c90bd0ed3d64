"""Sign-in as an editor sees it."""

import os
import subprocess

import pytest
from acp import RequestError

from harness.editor import CODECOMPANION, ZED
from harness.model import Raw
from harness.processes import OCTOMIND

pytestmark = pytest.mark.bare_config

KEY = "sk-test-0123456789abcdef"
TERMINAL = {"clientCapabilities": {"auth": {"terminal": True}}}


@pytest.fixture
def env_file(data):
    """With no model configured."""
    (data / "config" / "config.toml").unlink()
    return data / "config" / ".env"


@pytest.mark.parametrize("hello", [CODECOMPANION, {"clientCapabilities": {"auth": {"terminal": "yes"}, "_meta": 1}}])
async def test_the_plain_method_succeeds_with_a_local_model(spawn, hello, model):
    editor = await spawn(hello=hello, session=False)
    [method] = editor.greeting["authMethods"]

    assert set(method) == {"id", "name", "description"}
    assert await editor.request("authenticate", methodId=method["id"]) == {}
    assert await editor.request("auth/status") == {"state": "not_required", "accounts": []}
    assert model.requests == []
    with pytest.raises(RequestError) as refusal:
        await editor.request("authenticate", methodId="other")
    assert refusal.value.code == -32602


async def test_without_a_key_it_says_what_to_do_and_reports_the_key_that_arrives(spawn, env_file):
    editor = await spawn(session=False)
    with pytest.raises(RequestError, match="octomind configure") as refusal:
        await editor.request("authenticate", methodId="configured-key")
    assert refusal.value.code == -32000
    assert (await editor.request("auth/status"))["state"] == "unauthenticated"

    env_file.write_text(f"XAI_API_KEY={KEY}\n")

    account = {"label": "xAI key", "description": "XAI_API_KEY in the config folder's .env", "active": True}
    heard = await editor.until(lambda: editor.heard("auth/status_update"))
    assert heard == [{"state": "authenticated", "accounts": [account]}]
    assert await editor.request("authenticate", methodId="configured-key") == {}
    assert len(editor.heard("auth/status_update")) == 1


async def test_a_refused_key_and_a_broken_config_show_in_the_status(spawn, model, data):
    editor = await spawn(env={"LOCAL_API_KEY": KEY})
    model.script(Raw({"error": "no"}, 401))

    await editor.failure("Hello")

    assert (await editor.request("auth/status"))["state"] == "unauthenticated"
    (data / "config" / "config.toml").write_text("[")
    assert (await editor.request("auth/status"))["state"] == "unknown"


async def test_logout_removes_only_the_keys(spawn, env_file):
    env_file.write_bytes(f"# mine\r\n\r\nexport XAI_API_KEY='{KEY}' # work\r\nGROQ_API_KEY=x\r\nGH_TOKEN=t".encode())
    editor = await spawn(session=False)

    assert await editor.request("logout") == {}

    assert env_file.read_bytes() == b"# mine\r\n\r\n# work\r\nGH_TOKEN=t"
    assert (await editor.request("auth/status"))["state"] == "unauthenticated"
    assert editor.heard("auth/status_update") == []


async def test_logout_admits_to_a_key_in_the_environment(spawn, env_file):
    editor = await spawn(env={"XAI_API_KEY": KEY}, session=False)

    with pytest.raises(RequestError, match="still signed in: XAI_API_KEY is in the environment"):
        await editor.request("logout")

    assert not env_file.exists()


@pytest.mark.parametrize("form", ["older", "appended", "replacing", "replacing the short command's"])
async def test_terminal_sign_in(spawn, env, env_file, model, form):
    editor = await spawn(hello=ZED if form == "older" else TERMINAL, session=False)
    [method] = editor.greeting["authMethods"]
    env, answers = env | {"XAI_API_URL": model.url}, f"xai\n{KEY}\n"
    if form == "older":
        launch = method["_meta"]["terminal-auth"]
        assert os.path.isabs(launch["command"]) and "type" not in method
        del env["OCTOMIND_DATA_DIR"]
        line, env = [launch["command"], *launch["args"]], env | launch["env"]
    elif form == "appended":
        line, answers = [OCTOMIND, "acp", "developer", "-m", "xai:grok", *method["args"]], f"{KEY}\n"
    else:
        line = [OCTOMIND if form == "replacing" else f"{OCTOMIND}-acp", *method["args"]]
    model.script(Raw({"data": []}), Raw({}, 401))

    subprocess.run(line, input=answers, text=True, env=env, check=True)

    assert (await editor.request("auth/status"))["state"] == "authenticated"
