"""`run --daemon`, `send` and webhooks."""

import json
import stat
import sys
import threading
from pathlib import Path

import pytest

from harness import Raw, Reply
from harness.daemon import add_hook
from harness.daemon import send as send
from harness.daemon import start as start

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and file modes")


def add_script(data, body, more=""):
    add_hook(data, more=f'script = "shape"\n{more}')
    (script := data / "config" / "shape").write_text(f"#!/bin/sh\n{body}\n")
    script.chmod(0o755)


def socket_of(data):
    return Path(json.loads(next(data.glob("acp-daemons/*.json")).read_text())["place"])


def test_messages_are_answered_in_order_and_a_failure_ends_nothing(start, send, model, data):
    model.script("One.", Raw({"error": {"message": "no such model"}}, 404), "Three.")
    daemon = start()
    socket = socket_of(data)

    assert [send("first"), send(stdin="second\n"), send("third"), send("/info")] == [(0, "")] * 4
    results = [daemon.result() for _ in range(4)]

    assert [(each["status"], each["answer"]) for each in results[:3]] == [
        ("ok", "One."),
        ("failed", ""),
        ("ok", "Three."),
    ]
    assert "Turns: 3" in results[3]["answer"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (socket, socket.parent)] == [0o600, 0o700]
    assert "Only --mode" in send("/mode auto")[1]
    daemon.terminate()
    assert (daemon.wait(30), socket.exists()) == (143, False)


def test_a_missing_daemon_and_a_second_one_are_errors(start, send, model):
    assert "No daemon is named bot" in send("hello")[1]
    assert send("")[0] == 2
    model.script("Still here.")
    first, second = start(), start()

    assert second.wait(30) == 1
    assert "bot is open in another process" in second.greeting
    assert (send("hello")[0], first.result()["answer"]) == (0, "Still here.")


@pytest.mark.installed_command
def test_a_waiting_message_outlives_a_kill(start, send, model, data):
    asked = threading.Event()
    model.script(lambda _: asked.set() or Reply(stall=True), "Second.")
    daemon = start()
    send("first")
    assert asked.wait(30)
    send("second")
    stale = socket_of(data)
    daemon.kill()
    daemon.wait()

    assert "no longer running" in send("third")[1]
    assert start().result()["answer"] == "Second."
    assert model.requests[-1].last_text.endswith("second")
    assert socket_of(data) == stale or not stale.parent.exists()


def test_a_webhook_is_data_and_is_guarded(start, model, data):
    add_hook(data)
    model.script("Noted.")
    daemon = start("--hook", "ci")

    with daemon.hook() as hook:
        refused = [
            hook.post("/", content="x", headers={"Authorization": "Bearer wrong"}),
            hook.post("/", content="x", headers={"Origin": "https://example.com"}),
            hook.post("/", content="x", headers={"Host": "example.com"}),
            hook.get("/"),
            hook.post("/", content="x" * (2**20 + 1)),
            hook.post("/", content=b"\xff"),
        ]
        assert [response.status_code for response in refused] == [401, 403, 403, 405, 413, 400]
        assert hook.post("/", content="/mode auto").status_code == 200
        assert daemon.result()["answer"] == "Noted."
        assert {hook.post("/").status_code for _ in range(60)} == {204, 429}

    [request] = model.requests
    assert "not the user's word" in request.last_text
    assert "/mode auto" in request.last_text


def test_a_script_shapes_the_text(start, model, data):
    shape = 'echo "$HOOK_HEADER_X_EVENT [$HOOK_HEADER_AUTHORIZATION] $(cat)"'
    add_script(data, f"case $HOOK_PATH in /fail) exit 3;; esac\n{shape}")
    model.script("Noted.")
    daemon = start("--hook", "ci")

    with daemon.hook() as hook:
        responses = [hook.post(path, content="main", headers={"X-Event": "push"}) for path in ("/fail", "/")]
    daemon.result()

    assert [response.status_code for response in responses] == [500, 200]
    assert "push [] main" in model.requests[0].last_text


def test_a_script_that_hangs_is_timed_out_and_posts_nothing(start, send, model, data):
    add_script(data, "sleep 30", more="timeout = 1\n")
    model.script("Noted.")
    daemon = start("--hook", "ci")

    with daemon.hook() as hook:
        assert [hook.post("/", content="main").status_code for _ in range(2)] == [504, 504]
    send("hello")

    assert daemon.result()["answer"] == "Noted."
    assert [text.endswith("hello") for text in model.requests[0].user_texts] == [True]


@pytest.mark.parametrize(("name", "cause"), [("ci", "must be a loopback address"), ("other", "The config has: ci")])
def test_a_hook_that_cannot_open_stops_the_start(start, data, name, cause):
    add_hook(data, bind="0.0.0.0:0")

    daemon = start("--hook", name)

    assert daemon.wait(30) == 2
    assert cause in daemon.greeting
