"""A minimal ACP client for the benchmarks: one request at a time, and every call allowed once."""

import json
import os
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path

OCTOMIND = str(Path(sysconfig.get_path("scripts"), "octomind"))


class QuietHandler(BaseHTTPRequestHandler):
    """For a scripted model on loopback."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def stream(self, events: list[dict]) -> None:
        body = ("".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n").encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Agent:
    """`octomind acp ARGS` with its own data folder. `updates` holds those of the latest request."""

    answer = "allow_once"

    def __init__(self, data: Path, *args: str) -> None:
        env = os.environ | {"OCTOMIND_DATA_DIR": str(data)}
        self._process = subprocess.Popen(
            [OCTOMIND, "acp", *args], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )
        self.pid = self._process.pid
        self.updates: list[dict] = []
        self.request("initialize", protocolVersion=1)

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def request(self, method: str, **params: object) -> dict:
        self.updates = []
        self._send(id=0, method=method, params=params)
        for line in self._lines():
            frame = json.loads(line)
            if frame.get("method") == "session/update":
                self.updates.append(frame["params"]["update"])
            elif frame.get("method") == "session/request_permission":
                options = {option["kind"]: option for option in frame["params"]["options"]}
                allow = options.get(self.answer, options["allow_once"])
                self._send(id=frame["id"], result={"outcome": {"outcome": "selected", "optionId": allow["optionId"]}})
            elif "result" in frame:
                return frame["result"]
            elif "error" in frame:
                raise RuntimeError(frame["error"]["message"])
        raise RuntimeError("the agent exited")

    def timed(self, method: str, **params: object) -> tuple[float, dict]:
        """Milliseconds, and the result."""
        began = time.perf_counter()
        result = self.request(method, **params)
        return (time.perf_counter() - began) * 1000, result

    def new_session(self, cwd: Path) -> str:
        return self.request("session/new", cwd=str(cwd), mcpServers=[])["sessionId"]

    def prompt(self, session: str, text: str) -> float:
        """Milliseconds for the whole turn."""
        return self.timed("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])[0]

    def _lines(self) -> Iterator[bytes]:
        return self._process.stdout

    def _send(self, **frame: object) -> None:
        self._write(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")

    def _write(self, line: bytes) -> None:
        self._process.stdin.write(line)
        self._process.stdin.flush()
