"""SIGKILLs at seeded random points of a busy session, and what each leaves behind. Linux only.

The session edits, runs commands and jobs, delegates, compacts and memorizes, beside an MCP server and the embedder.
"""

import argparse
import ctypes
import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
from client import Agent

KILLS_A_SESSION, LINES = 10, 500
MOST_UPDATES = 50  # before a kill; counting these, not seconds, reaches as far on a busy machine
JITTER, PATIENCE = 0.03, 10  # seconds
PR_SET_CHILD_SUBREAPER = 36
UNRULY = Path(__file__).parent.parent / "fixtures" / "mcp" / "unruly.py"  # it outlives its stdin
SERVERS = [{"name": "unruly", "command": sys.executable, "args": [str(UNRULY)], "env": []}]
CONFIG = 'model = "local:bench"\ncompression.threshold = 12000\n'
PROMPT = "Remember this: invoices of batch {} go through the queue. Then update the files."
numbers = itertools.count(1)


def write(path: str, number: int) -> tuple[str, dict]:
    return "text_editor", {"command": "create", "path": path, "content": f"{number}\n" * LINES}


def work(number: int) -> list[tuple[str, dict]]:
    return [
        ("tap", {"action": "run", "role": "developer", "prompt": f"Write part {number}."}),
        ("view", {"path": "kept.txt"}),
        write("kept.txt", number),
        ("shell", {"command": f"sleep 0.0{number % 5}; echo {number}"}),
        ("shell", {"command": f"sleep 0.2; echo job {number}", "background": True}),
        write(f"new/{number}.txt", number),
        ("memorize", {"content": f"Invoices of batch {number} go through queue {os.urandom(8).hex()}."}),
        ("shell", {"command": "setsid sleep 600 & sleep 600 &"}),
    ]


class Model(BaseHTTPRequestHandler):
    """Answers a prompt with a batch of calls, and anything else with words."""

    def log_message(self, *_: object) -> None:
        pass

    def do_POST(self) -> None:
        with suppress(ConnectionError, ValueError):  # the agent was killed as it asked
            asked = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            event = {"choices": [{"delta": self._delta(asked, next(numbers)), "finish_reason": "stop"}]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n".encode())

    def _delta(self, asked: dict, number: int) -> dict:
        news = str(list(itertools.takewhile(lambda each: each["role"] == "user", reversed(asked["messages"]))))
        calls = []
        if "tools" in asked and "Write part" in news and len(asked["messages"]) <= 3:  # a specialist's first request
            calls = [write(f"new/{number}.txt", number)]
        elif "tools" in asked and "Then update the files" in news:
            calls = work(number)
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
        made = [{"index": n, "id": f"call_{number}_{n}", "function": each} for n, each in enumerate(functions)]
        return {"tool_calls": made} if made else {"content": f"Answer {number} is complete."}


class Trusting(Agent):
    """Has grants saved."""

    answer = "allow_always"


def finished(updates: list[dict]) -> dict[str, dict]:
    """The input of each call that the editor saw complete, and each answer that it saw, by a name that lasts."""
    calls: dict[str, dict] = {}
    for update in updates:
        calls.setdefault(update.get("toolCallId", ""), {}).update(update)
    said = "".join(each["content"]["text"] for each in updates if each["sessionUpdate"] == "agent_message_chunk")
    done = {name: call.get("rawInput", {}) for name, call in calls.items() if name and call["status"] == "completed"}
    return done | {answer: {} for answer in re.findall(r"Answer \d+ is complete", said)}


def work_until_killed(agent: Agent, session: str, chance: random.Random, tally: Counter) -> list[dict]:
    due, jitter, failed = chance.randrange(MOST_UPDATES), chance.uniform(0, JITTER), threading.Event()
    updates, agent.updates = [], []

    def kill() -> None:
        while len(updates) + len(agent.updates) < due and not failed.wait(0.005):
            pass
        time.sleep(jitter)
        commands = []
        for child in psutil.Process(agent.pid).children():
            with suppress(psutil.Error):
                commands += child.cmdline()
        os.kill(agent.pid, signal.SIGKILL)
        tally["kills with the embedder running"] += any("semantic" in word for word in commands)
        tally["kills with the MCP server running"] += str(UNRULY) in commands

    (killer := threading.Thread(target=kill)).start()
    try:
        while True:
            try:
                agent.prompt(session, PROMPT.format(next(numbers)))
            finally:
                updates += agent.updates
    except (BrokenPipeError, ValueError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and str(error) != "the agent exited":
            tally[f"FAULT: a prompt failed: {error}"] += 1
    failed.set()
    killer.join()
    tally["folds"] += sum("summarised" in str(update.get("content")) for update in updates)
    return updates


def survivors() -> list[str]:
    """What is still there after a while, which is then ended. Orphans become our children."""
    deadline = time.monotonic() + PATIENCE
    while (left := psutil.Process().children()) and time.monotonic() < deadline:
        psutil.wait_procs(left, 0.02)
    faults = [f"outlived the agent: {process.cmdline()}" for process in left]
    for process in left:
        process.kill()
    return faults


def damage(data: Path, project: Path, done: dict[str, dict]) -> list[str]:
    faults = []
    for path in [*project.glob("*.txt"), *project.glob("new/*.txt")]:
        if len(lines := path.read_text().splitlines()) != LINES or len(set(lines)) != 1:
            faults.append("a project file is half written")
    for path in project.rglob(".octomind-*"):
        faults.append("a draft is left in the project")
        path.unlink()
    memories = [path.read_text() for path in data.glob("learning/*/*/*.md")]
    faults += ["a memory is half written" for text in memories if text.count("---\n") < 2 or text[-1] != "\n"]
    faults += ["a grant is half written" for path in grants(data) if not path.read_text().endswith("}\n")]
    for given in done.values():
        if given.get("command") == "create":
            path = project / given["path"]
            if not path.exists() or int(path.read_text().split()[0]) < int(given["content"].split()[0]):
                faults.append("a finished edit is lost")
        elif "content" in given and not any(given["content"] in text for text in memories):
            faults.append("a finished memory is lost")
    return faults


def grants(data: Path) -> list[Path]:
    return list(data.glob("permissions/*/*.json"))


def kill_one_session(data: Path, project: Path, chance: random.Random, tally: Counter) -> None:
    done: dict[str, dict] = {}
    agent = Trusting(data)
    session = agent.request("session/new", cwd=str(project), mcpServers=SERVERS)["sessionId"]
    for _ in range(KILLS_A_SESSION):
        with suppress(BrokenPipeError), agent:
            done |= finished(work_until_killed(agent, session, chance, tally))
        faults = survivors() + damage(data, project, done)
        agent = Trusting(data)
        agent.request("session/load", sessionId=session, cwd=str(project), mcpServers=SERVERS)
        faults += ["something finished is not replayed" for _ in done.keys() - finished(agent.updates).keys()]
        tally.update(["kills", "loads", *(f"FAULT: {fault}" for fault in faults)])
    with agent:
        agent.request("session/close", sessionId=session)
    tally.update(f"FAULT: {fault}" for fault in survivors())
    tally["finished calls and answers"] += len(done)
    tally["finished delegations"] += sum("role" in given for given in done.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help=f"a multiple of {KILLS_A_SESSION}")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    chance, tally = random.Random(given.seed), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        (data / "config").mkdir(parents=True)
        (data / "config" / "config.toml").write_text(CONFIG)
        (data / "config" / ".env").write_text(f"LOCAL_API_URL=http://127.0.0.1:{server.server_port}/chat/completions\n")
        for number in range(given.kills // KILLS_A_SESSION):
            subprocess.run(["git", "init", "-q", project := Path(scratch, f"project{number}")], check=True)
            kill_one_session(data, project, chance, tally)
        tally.update(memories=len(list(data.glob("learning/*/*/*.md"))), grants=len(grants(data)))
    print(*(f"{count:6,} {what}" for what, count in sorted(tally.items())), sep="\n")
    return any(what.startswith("FAULT") for what in tally)


if __name__ == "__main__":
    sys.exit(main())
