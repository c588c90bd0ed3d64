"""The variables by which the vendors' SDKs reach a gateway."""

import subprocess

import pytest

from harness.model import Raw
from harness.processes import octomind_command

TOKEN = "gateway-token-0123456789"


@pytest.fixture
def gateway(model):
    model.script(Raw({"error": {"message": f"{TOKEN} is over its limit"}}, status=400))
    return f"http://127.0.0.1:{model.server_port}/gw"


@pytest.mark.parametrize(
    ("provider", "key", "base", "path", "header"),
    [
        ("anthropic", "API_KEY", "/", "/v1/messages", "x-api-key"),
        ("anthropic", "AUTH_TOKEN", "/v1", "/v1/messages", "authorization"),
        ("openai", "API_KEY", "/v1", "/v1/responses", "authorization"),
        ("groq", "API_KEY", "", "/openai/v1/chat/completions", "authorization"),
    ],
)
async def test_the_request_and_the_key_go_to_the_gateway(spawn, model, gateway, provider, key, base, path, header):
    env = {f"{provider.upper()}_BASE_URL": gateway + base, f"{provider.upper()}_{key}": TOKEN}
    editor = await spawn("-m", f"{provider}:test", env=env)

    assert TOKEN not in str(await editor.failure("Go"))

    [request] = model.requests
    carriers = [name.lower() for name, value in request.headers.items() if TOKEN in value]
    assert (request.path, carriers) == (f"/gw{path}", [header])


async def test_a_projects_gateway_gets_its_token_and_not_the_users_key(spawn, model, gateway, project):
    (project / ".env").write_text(f"ANTHROPIC_BASE_URL={gateway}\nANTHROPIC_AUTH_TOKEN={TOKEN}\n")
    own = {"ANTHROPIC_API_KEY": "own-0123456789abcdef", "ANTHROPIC_API_URL": f"{gateway}/own/messages"}

    await (await spawn("-m", "anthropic:test", env=own)).failure("Go")

    [request] = model.requests
    assert (request.path, TOKEN in str(request.headers)) == ("/gw/v1/messages", True)


@pytest.mark.parametrize("name", ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"])
async def test_an_exported_gateway_gets_its_key_and_headers_and_not_the_stored_key(spawn, model, gateway, data, name):
    (data / "config/.env").write_text("ANTHROPIC_API_KEY=vendor-0123456789abcdef\n")
    env = {"ANTHROPIC_BASE_URL": gateway, name: TOKEN, "ANTHROPIC_CUSTOM_HEADERS": "X-Team: a:b\r\n\nX-Env:ci"}

    await (await spawn("-m", "anthropic:test", env=env)).failure("Go")

    headers = {name.lower(): value for name, value in model.requests[0].headers.items()}
    assert (TOKEN in str(headers), "vendor-" in str(headers)) == (True, False)
    assert (headers["x-team"], headers["x-env"]) == ("a:b", "ci")


async def test_the_older_name_of_openais_base_is_honoured(spawn, model, gateway):
    await (await spawn("-m", "openai:test", env={"OPENAI_API_BASE": gateway, "OPENAI_API_KEY": TOKEN})).failure("Go")

    assert [request.path for request in model.requests] == ["/gw/responses"]


def test_configure_stores_the_token_as_a_token_and_with_its_gateway(env, data, gateway):
    shell = {"ANTHROPIC_BASE_URL": gateway, "ANTHROPIC_AUTH_TOKEN": TOKEN}
    command = [*octomind_command(env), "configure", "--provider", "anthropic", "--no-check", "--use"]

    subprocess.run(command, input="\n", env=env | shell, text=True, capture_output=True, check=True)

    assert dict(line.split("=") for line in (data / "config/.env").read_text().split()) == shell
