"""What a specialist costs from its start to its close, with a model that answers at once."""

import statistics
import tempfile
from pathlib import Path

from client import Agent

ROUNDS = 41
DONE = "[[reply]]\ntext = 'Done.'\n"
CALLS = {
    "list": "{action = 'list'}",
    "run": "{action = 'run', role = 'developer:review', prompt = 'Review the parser.'}",
}


def turn(scratch: Path, name: str) -> float:
    """Median milliseconds for a session's second turn, in which it makes one `tap` call."""
    (config := scratch / name / "config").mkdir(parents=True)
    lead, child = scratch / name / "lead.toml", scratch / name / "child.toml"
    lead.write_text(
        f"version = 1\n{DONE}[[reply]]\n[[reply.call]]\nname = 'tap'\narguments = {CALLS[name]}\n{DONE * 2}"
    )
    child.write_text(f"version = 1\n{DONE}")
    models = f"[model]\nname = 'replay:{lead}'\n[taps]\n'developer:review' = 'replay:{child}'\n"
    (config / "config.toml").write_text(f"{models}[matcher]\nmodel = 'none'\n")
    times = []
    with Agent(config.parent, "developer") as agent:
        for _ in range(ROUNDS):
            agent.prompt(session := agent.new_session(scratch / "project"), "Hello")
            times.append(agent.prompt(session, "Go"))
            statuses = [update["status"] for update in agent.updates if "status" in update]
            if statuses.count("completed") != (2 if name == "run" else 1):
                raise RuntimeError(f"a call did not complete: {agent.updates}")
            agent.request("session/close", sessionId=session)
    print(f"tap {name}: {statistics.median(times):.1f} ms a turn, {times[0]:.1f} ms for the process's first")
    return statistics.median(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        Path(name, "project").mkdir()
        without, whole = (turn(Path(name), each) for each in CALLS)
    print(f"A specialist's start, one request, report and close: {whole - without:.1f} ms")


if __name__ == "__main__":
    main()
