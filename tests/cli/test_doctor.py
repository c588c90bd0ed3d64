"""`octomind doctor`."""

import sys

import pytest

from harness.model import Raw
from harness.processes import run_octomind

KEY = "sk-test-0123456789abcdef"


def doctor(env, *args):
    done = run_octomind("doctor", *args, env=env, capture_output=True, text=True)
    assert KEY not in done.stdout and not done.stderr
    faults = [line for line in done.stdout.splitlines() if line.startswith("FAULT")]
    assert done.returncode == bool(faults)
    return "\n".join(faults)


def test_a_sound_set_up_has_no_fault_even_without_git(env, model):
    model.script(Raw({"data": [{"id": "test"}]}))

    assert doctor(env | ({} if sys.platform == "win32" else {"PATH": ""})) == ""
    assert [request.path for request in model.requests] == ["/v1/models"]


def test_a_refused_key(env, model):
    model.script(Raw({"error": f"Bad key {KEY}"}, 401))

    assert "octomind configure" in doctor(env | {"LOCAL_API_KEY": KEY})


def test_a_missing_key_a_short_url_and_a_server_that_is_down(env, model):
    assert "Set XAI_API_KEY" in doctor(env, "-m", "xai:grok")
    assert "full endpoint" in doctor(env | {"LOCAL_API_URL": model.base})
    model.script(Raw({}, 503))
    assert "answered 503" in doctor(env)


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes")
def test_every_fault_is_listed_though_the_config_is_broken(env, data):
    (data / "config" / "config.toml").write_text("log_level = 3")
    (data / "config" / ".env").write_text(f"XAI_API_KEY={KEY}")
    (data / "config" / ".env").chmod(0o644)
    (data / "sessions").touch()

    faults = doctor(env)

    assert all(words in faults for words in ("log_level", "chmod 600", "Sessions cannot be saved"))
