"""What project tools cost: at a session's start, at each step, in a call, on a save, and while idle."""

import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from client import OCTOMIND, Agent

TOOLS, STEPS, ROUNDS = 200, 20, 31
SCRIPT = "#!/bin/sh\n# @description {}\n# @param *target string What to build\n# @param release boolean\necho built\n"
PLAN = "[[reply]]\n[[reply.call]]\nname = 'plan'\narguments.entries = []\n"
DONE = "[[reply]]\ntext = 'Done.'\n"


def data_folder(scratch: Path) -> Path:
    """With a model that plays two turns of STEPS steps. It reads its script at each step, so that stays short."""
    (data := scratch / "data").joinpath("config").mkdir(parents=True)
    (data / "script.toml").write_text("version = 1\n" + (PLAN * (STEPS - 1) + DONE) * 2)
    (data / "config" / "config.toml").write_text(f"[model]\nname = 'replay:{data / 'script.toml'}'\n")
    return data


def project(folder: Path, count: int, data: Path) -> Path:
    folder.mkdir()
    for number in range(count):
        (path := folder / ".agents" / "tools" / f"tool{number}").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(SCRIPT.format("Build."))
        path.chmod(0o755)
    env = os.environ | {"OCTOMIND_DATA_DIR": str(data)}
    subprocess.run([OCTOMIND, "trust"], cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
    return folder


def opening(agent: Agent, cwd: Path) -> float:
    """Until the agent answers again, since it reads the folder just after its reply."""
    began = time.perf_counter()
    session = agent.new_session(cwd)
    agent.prompt(session, "/plan")
    elapsed = (time.perf_counter() - began) * 1000
    agent.request("session/close", sessionId=session)
    return elapsed


def second_turn(agent: Agent, cwd: Path) -> float:
    agent.prompt(session := agent.new_session(cwd), "Go")
    elapsed = agent.prompt(session, "Go")
    agent.request("session/close", sessionId=session)
    return elapsed


def directly(script: Path) -> float:
    began = time.perf_counter()
    subprocess.run([script], input=b'{"target":"api"}', capture_output=True, check=True)
    return (time.perf_counter() - began) * 1000


def reloading(agent: Agent, script: Path) -> float:
    time.sleep(random.uniform(0.05, 0.25))
    description, began = f"Saved at {time.time()}.", time.perf_counter()
    script.write_text(SCRIPT.format(description))
    for line in agent._process.stdout:
        if description.encode() in line:
            break
    return (time.perf_counter() - began) * 1000


def extra(pairs: list[tuple[float, float]]) -> float:
    return statistics.median(first - second for first, second in pairs[1:])


def idle(data: Path, folders: list[Path]) -> str:
    with Agent(data) as agent:
        for folder in folders:
            agent.new_session(folder)
        time.sleep(4)
        process = psutil.Process(agent._process.pid)
        before = sum(process.cpu_times()[:2])
        time.sleep(20)
        share = (sum(process.cpu_times()[:2]) - before) / 20
        return f"{share:.2%} of a core, {process.num_threads()} threads, {process.memory_info().rss / 1e6:.0f} MB"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        data = data_folder(scratch)
        none, one, many = (project(scratch / f"with{count}", count, data) for count in (0, 1, TOOLS))
        with Agent(data) as agent:
            pairs = [(opening(agent, many), opening(agent, none)) for _ in range(ROUNDS)]
            print(f"{TOOLS} tools add {extra(pairs):.1f} ms to opening a session")
            pairs = [(second_turn(agent, many), second_turn(agent, none)) for _ in range(ROUNDS)]
            print(f"{TOOLS} tools add {extra(pairs) / STEPS:.2f} ms to a step")
            agent.prompt(single := agent.new_session(one), "/mode auto")
            script = one / ".agents" / "tools" / "tool0"
            pairs = [(agent.prompt(single, "/tool0 target=api"), directly(script)) for _ in range(ROUNDS * 3)]
            print(f"a call, from prompt to reply, takes {extra(pairs):.1f} ms more than the script alone")
            bare = statistics.median(agent.prompt(single, "/plan") for _ in range(ROUNDS))
            print(f"of that, any slash command takes {bare:.1f} ms")
            agent.new_session(many)
            time.sleep(1)
            delays = [reloading(agent, many / ".agents" / "tools" / "tool0") for _ in range(ROUNDS)]
            print(f"the editor hears of a save in {statistics.median(delays):.0f} ms, at most {max(delays):.0f} ms")
        print(f"idle with 20 sessions: {idle(data, [project(scratch / f'idle{n}', 3, data) for n in range(20)])}")


if __name__ == "__main__":
    main()
