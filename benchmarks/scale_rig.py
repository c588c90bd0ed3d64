"""What scale.py measures with: a model that does as the prompt says, and the three front ends."""

import json
import multiprocessing
import os
import pty
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from client import OCTOMIND, Agent, QuietHandler

PING_EVERY = 0.003  # seconds
ANSWER = "The parser reads a duration such as 1h30m, and gives it in seconds. " * 6 + "Finished."
_CALLS = "CALLS "


class Timing(NamedTuple):
    """Milliseconds. Only ACP has a second session that could be stalled."""

    step: str
    took: float
    stall: float | None = None


def calling(tool: str, times: int = 1, **arguments: object) -> str:
    """A prompt that makes the model call a tool."""
    return _CALLS + json.dumps([{"name": tool, "arguments": json.dumps(arguments)}] * times)


class _Model(QuietHandler):
    def do_POST(self) -> None:
        asked = self.rfile.read(int(self.headers["Content-Length"]))
        delta: dict = {"content": ANSWER}
        for message in reversed(json.loads(asked)["messages"]):
            if message["role"] != "user":
                break
            if isinstance(text := message["content"], str) and text.startswith(_CALLS):
                calls = json.JSONDecoder().raw_decode(text, len(_CALLS))[0]
                delta = {"tool_calls": [{"index": n, "id": f"c{n}", "function": call} for n, call in enumerate(calls)]}
        event = {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": {"prompt_tokens": len(asked) // 4}}
        self.stream([event])


def start_model() -> str:
    """Its address. It has a process of its own, so that its work does not delay the pings."""
    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Model)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/chat/completions"


class Watched(Agent):
    """An agent with a second session, which is asked for `/status` all through each step."""

    def __init__(self, data: Path, *args: str) -> None:
        self._writing, self._answered, self._begun = threading.Lock(), threading.Event(), threading.Event()
        self._asked = self._worst = 0.0
        super().__init__(data, *args)
        (idle := data / "idle").mkdir(exist_ok=True)
        self._status = {"sessionId": self.new_session(idle), "command": "/status"}
        self.prompt(self._status["sessionId"], "Say something, so that the start is not counted.")
        self.request("_octomind/command", **self._status)

    def step(self, name: str, work: Callable[..., object], *arguments: object) -> Timing:
        self._worst, over = 0.0, threading.Event()
        self._begun.clear()
        (pinger := threading.Thread(target=self._ping, args=(over,), daemon=True)).start()
        began = time.perf_counter()
        work(*arguments)
        took, failed = time.perf_counter() - began, [each for each in self.updates if each.get("status") == "failed"]
        over.set()
        while pinger.is_alive():  # a request's loop reads the last ping's answer
            self.request("_octomind/command", **self._status)
        if failed:
            raise RuntimeError(f"{name}: {str(failed)[:500]}")
        return Timing(name, took * 1000, self._worst * 1000)

    def _ping(self, over: threading.Event) -> None:
        self._begun.wait()  # while we encode and write a large prompt, we could read no answer
        while not over.is_set():
            self._answered.clear()
            ping = {"jsonrpc": "2.0", "id": "ping", "method": "_octomind/command", "params": self._status}
            with self._writing:
                self._asked = time.perf_counter()
                super()._write(json.dumps(ping).encode() + b"\n")
            self._answered.wait()
            over.wait(PING_EVERY)

    def _lines(self) -> Iterator[bytes]:
        for line in super()._lines():
            if b'"id":"ping"' in line[:40]:
                self._worst = max(self._worst, time.perf_counter() - self._asked)
                self._answered.set()
            else:
                yield line

    def _write(self, line: bytes) -> None:
        with self._writing:
            super()._write(line)
        self._begun.set()


def piped(name: str, data: Path, cwd: Path, prompt: str, *args: str) -> Timing:
    """From the start of the process to its exit."""
    env, began = os.environ | {"OCTOMIND_DATA_DIR": str(data)}, time.perf_counter()
    done = subprocess.run([OCTOMIND, "run", *args], input=prompt.encode(), cwd=cwd, env=env, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return Timing(f"pipe: {name}", (time.perf_counter() - began) * 1000)


def in_terminal(name: str, data: Path, cwd: Path, prompt: str, *args: str) -> Timing:
    """From the start of the process until the answer to a typed prompt is shown."""
    ours, theirs = pty.openpty()
    env, began = os.environ | {"OCTOMIND_DATA_DIR": str(data), "TERM": "xterm-256color"}, time.perf_counter()
    with subprocess.Popen(
        [OCTOMIND, "run", *args], stdin=theirs, stdout=theirs, stderr=theirs, env=env, cwd=cwd
    ) as tui:
        os.close(theirs)
        _read_until(ours, "Tip:")
        os.write(ours, f"{prompt}\r".encode())
        _read_until(ours, prompt.split()[-1], "Finished.")
        took = time.perf_counter() - began
        tui.terminate()
        os.close(ours)
    return Timing(f"terminal: {name}", took * 1000)


def _read_until(terminal: int, *marks: str) -> None:
    shown = b""
    for mark in map(str.encode, marks):
        while mark not in shown:
            shown = shown[-len(mark) :] + os.read(terminal, 65536)
        shown = shown.partition(mark)[2]
