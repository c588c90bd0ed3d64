"""One session of 5,000 steps on the default settings: the time of a step and the agent's memory as it goes on.

A step is timed at the model server, from the end of one reply to the arrival of the whole of the next request.
"""

import json
import statistics
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from client import Agent

STEPS, PER_TURN, SAMPLE, FILES = 5000, 10, 20, 200
MARKS = (10, 100, 500, 1000, 2000, 3000, 4000, STEPS - SAMPLE)
ANSWER = {"content": "The parser reads a duration such as 1h30m, and gives it in seconds. " * 6}
steps: list[tuple[float, int]] = []  # milliseconds, and the bytes of the request


class Model(BaseHTTPRequestHandler):
    """Has the agent read nine files a turn. Any request without tools gets a paragraph."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    replied = 0.0

    def log_message(self, *_: object) -> None:
        pass

    def do_POST(self) -> None:
        asked = self.rfile.read(int(self.headers["Content-Length"]))
        if is_step := b'"tools":' in asked[:2000]:
            steps.append(((time.perf_counter() - Model.replied) * 1000, len(asked)))
        read = {"name": "view", "arguments": json.dumps({"path": f"part{len(steps) % FILES}.py"})}
        reads = is_step and len(steps) % PER_TURN
        delta = {"tool_calls": [{"index": 0, "id": "call", "function": read}]} if reads else ANSWER
        event = {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": {"prompt_tokens": len(asked) // 4}}
        body = f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if is_step:
            Model.replied = time.perf_counter()
        self.wfile.write(body)


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        data, project = Path(scratch, "data"), Path(scratch, "project")
        (data / "config").mkdir(parents=True)
        project.mkdir()
        (data / "config" / "config.toml").write_text('model = "local:bench"\n')
        (data / "config" / ".env").write_text(f"LOCAL_API_URL=http://127.0.0.1:{server.server_port}/chat/completions\n")
        for number in range(FILES):
            lines = (f"def step_{number}_{n}(text): return text.strip()\n" for n in range(30))
            (project / f"part{number}.py").write_text("".join(lines))
        memory = {}
        with Agent(data) as agent:
            session = agent.new_session(project)
            while len(steps) < STEPS:
                agent.prompt(session, f"Explain the next parts. Never rename step_{len(steps)}.")
                if len(steps) in MARKS:
                    memory[len(steps)] = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(agent.pid)])) / 1024
            agent.prompt(session, "/info")
            info = "".join(update.get("content", {}).get("text", "") for update in agent.updates)
    print("| From step | Median ms | Against step 10 | Request, KB | Memory, MiB |\n|--:|--:|--:|--:|--:|")
    times = {mark: statistics.median(took for took, _ in steps[mark : mark + SAMPLE]) for mark in MARKS}
    for mark, took in times.items():
        print(f"| {mark:,} | {took:.2f} | {took / times[10]:.2f} | {steps[mark][1] // 1000} | {memory[mark]:.1f} |")
    largest = sorted(steps, key=lambda step: step[1])[-5 * SAMPLE :]
    print(f"\nThe {len(largest)} largest requests: {statistics.median(took for took, _ in largest):.2f} ms")
    print(*(line for line in info.splitlines() if "Folds" in line))


if __name__ == "__main__":
    main()
