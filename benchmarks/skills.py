"""What skills cost: their rules on each message, and their discovery at a cold start.

Give a tap's folder to measure its skills. Otherwise 100 are made up, with nine rules each.
"""

import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from client import Agent

ROUNDS, STARTS = 101, 9
MESSAGE = "The parser drops the last field when a line ends in a comma. Could you look at why, and mend it? " * 2
RULES = ["file(marker{n}.toml)", "content(topic{n})", "content(subject {n}) content(parser)", "session(role{n})"]
RULES += [r"match(\b(draft|write)\s+item{n}\b)", r"match((?i)\bthing{n}s?\b)", r"match(\bword{n}\s+.{{0,20}}end\b)"]
RULES += [r"match(\bname{n}\b)", "grep(needle{n}, *.json)"]


def make_tap(folder: Path, source: str | None) -> None:
    """Every skill serves every domain, so that all rules run. The model is off, so `semantic` costs no waiting."""
    if source:
        shutil.copytree(Path(source, "skills"), folder / "skills")
        for file in folder.glob("skills/*/SKILL.md"):
            file.write_text(re.sub(r"(?m)^domains:.*", "domains: *", file.read_text("utf-8"), count=1), "utf-8")
        return
    for number in range(100):
        (skill := folder / "skills" / f"s{number}").mkdir(parents=True)
        rules = "".join(f"  - {rule.format(n=number)}\n" for rule in RULES)
        (skill / "SKILL.md").write_text(f"---\nname: s{number}\ndescription: A\ndomains: *\nrules:\n{rules}---\nB\n")


def data_folder(folder: Path, activation: bool) -> Path:
    (folder / "config").mkdir(parents=True)
    (folder / "script.toml").write_text("version = 1\n" + "[[reply]]\ntext = 'Done.'\n" * 2)
    settings = f"[model]\nname = 'replay:{folder / 'script.toml'}'\n[matcher]\nmodel = 'none'\n"
    (folder / "config" / "config.toml").write_text(f"{settings}[skills]\nauto_activation = {str(activation).lower()}\n")
    return folder


def cold(data: Path, project: Path) -> tuple[float, float]:
    """Milliseconds from the spawn to an open session, and for its first turn."""
    began = time.perf_counter()
    with Agent(data) as agent:
        session = agent.new_session(project)
        return (time.perf_counter() - began) * 1000, agent.prompt(session, MESSAGE)


def second_turn(agent: Agent, project: Path) -> float:
    session = agent.new_session(project)
    agent.prompt(session, MESSAGE)
    took = agent.prompt(session, MESSAGE)
    agent.request("session/close", sessionId=session)
    return took


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (project := scratch / "project").mkdir()
        make_tap(tap := scratch / "tap", next(iter(sys.argv[1:]), None))
        cases = {"built-in, rules off": (0, 0), "built-in": (0, 1), "tap, rules off": (1, 0), "tap": (1, 1)}
        folders = [data_folder(scratch / str(n), bool(rules)) for n, (_, rules) in enumerate(cases.values())]
        for folder in folders[2:]:
            (folder / "taps.toml").write_text(f"[[taps]]\nname = 'bench/tap'\nlocal_path = '{tap}'\n")
        starts = [[cold(folder, project) for folder in folders] for _ in range(STARTS)]
        with Agent(folders[0]) as a, Agent(folders[1]) as b, Agent(folders[2]) as c, Agent(folders[3]) as d:
            turns = [[second_turn(agent, project) for agent in (a, b, c, d)] for _ in range(ROUNDS)]
    print(f"{'median ms':20} {'open':>8} {'first turn':>11} {'later turn':>11}")
    later = [statistics.median(column) for column in zip(*turns, strict=True)]
    for place, case in enumerate(cases):
        opened, first = (statistics.median(row[place][part] for row in starts) for part in (0, 1))
        print(f"{case:20} {opened:8.1f} {first:11.1f} {later[place]:11.2f}")
    print(f"The tap's rules add {later[3] - later[2]:.2f} ms a message (target: under 2).")


if __name__ == "__main__":
    main()
