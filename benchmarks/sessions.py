"""Times `session/list` over 2,000 sessions, `session/load` of 5,000 messages, and early against late steps."""

import statistics
import tempfile
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

from client import Agent, QuietHandler

SESSIONS, FOLDERS, TURNS, RUNS = 2000, 20, 1250, 7  # a turn is four messages: prompt, call, result, answer
ANSWER = "The parser reads a duration such as 1h30m, and gives it in seconds. " * 6


class Model(QuietHandler):
    """Answers a prompt with a read, and a result with a paragraph."""

    def do_POST(self) -> None:
        asked = self.rfile.read(int(self.headers["Content-Length"]))
        read = {"index": 0, "id": "call", "function": {"name": "view", "arguments": '{"path": "parser.py"}'}}
        delta = {"tool_calls": [read]} if b"QUESTION" in asked[-60:] else {"content": ANSWER}
        event = {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": {"prompt_tokens": len(asked) // 4}}
        self.stream([event])


def report(what: str, samples: list[float]) -> None:
    print(f"| {what} | {statistics.median(samples):.1f} | {max(samples):.1f} |")


def time_lists(data: Path, folders: list[Path]) -> None:
    with Agent(data) as agent:
        for number in range(SESSIONS):
            session = agent.new_session(folders[number % FOLDERS])
            agent.prompt(session, f"Task {number}")
            agent.request("session/close", sessionId=session)
    first, one_folder, every_page = [], [], []
    for _ in range(RUNS):
        with Agent(data) as agent:
            agent.new_session(data)  # so that the start is not counted
            agent.request("session/list", cwd=str(data))
            took, page = agent.timed("session/list")
            first.append(took)
            listed = len(page["sessions"])
            while "nextCursor" in page:
                more, page = agent.timed("session/list", cursor=page["nextCursor"])
                took, listed = took + more, listed + len(page["sessions"])
            assert listed == SESSIONS + 1, listed
            every_page.append(took)
            one_folder.append(agent.timed("session/list", cwd=str(folders[0]))[0])
    report(f"List of {SESSIONS:,} sessions, first page", first)
    report("The same, one folder's", one_folder)
    report("The same, every page", every_page)


def time_long_session(data: Path, folder: Path) -> None:
    (folder / "parser.py").write_text("".join(f"def step_{n}(text): return text.strip()\n" for n in range(20)))
    with Agent(data) as agent:
        session = agent.new_session(folder)
        turns = [agent.prompt(session, f"QUESTION {number}") for number in range(TURNS)]
    report("A turn with one read, turns 11 to 60", turns[10:60])
    report("The same, turns 451 to 500 (the 1,000th step)", turns[450:500])
    loads = []
    for _ in range(RUNS):
        with Agent(data) as agent:
            agent.new_session(folder)
            loads.append(agent.timed("session/load", sessionId=session, cwd=str(folder), mcpServers=[])[0])
            assert sum(update["sessionUpdate"] == "tool_call" for update in agent.updates) == TURNS
    report(f"Load of {4 * TURNS:,} messages", loads)


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        data, folders = Path(scratch, "data"), [Path(scratch, f"project{number}") for number in range(FOLDERS)]
        for folder in (data / "config", *folders):
            folder.mkdir(parents=True)
        (data / "config" / "config.toml").write_text('model = "local:bench"\n')
        (data / "config" / ".env").write_text(f"LOCAL_API_URL=http://127.0.0.1:{server.server_port}/chat/completions\n")
        print("| What | Median ms | Worst ms |\n|---|--:|--:|")
        time_lists(data, folders)
        time_long_session(data, folders[0])


if __name__ == "__main__":
    main()
