"""Times each feature at a usual size and at ten times that, and the longest that it stalls another session.

Ordinary work should cause no stall that a user would notice; a 20 MB input may cause one of a second.
The embedding model is off. Needs POSIX.
"""

import argparse
import random
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from command_overhead import git
from scale_rig import Timing, Watched, calling, in_terminal, piped, start_model

from octomind_acp.features.memory.record import Memory
from octomind_acp.features.memory.store.format import render
from octomind_acp.features.memory.store.places import locate

SYLLABLES = [first + second for first in "bdfgklmnprstv" for second in "aeiou"]
WORDS = ["".join(random.Random(number).choices(SYLLABLES, k=3)) for number in range(5000)]
MESSAGE = f"The {WORDS[1]} parser drops the last {WORDS[2]} when a line ends in a comma. Please mend it"
CONFIG = 'model = "local:bench"\n[matcher]\nmodel = "none"\n'


def words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(WORDS, k=count))


def code(rng: random.Random, size: int) -> str:
    """About `size` characters."""
    shape = "def {}_{}({}):\n    return {}.{}({})\n\n"
    return "".join(shape.format(*rng.choices(WORDS, k=6)) for _ in range(size // 58))


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def repository(data: Path, project: Path, size: int) -> Iterator[Timing]:
    rng = random.Random(1)
    for number in range(size):
        write(project / f"part{number // 1000}" / f"unit{number // 50}" / f"m{number}.py", code(rng, 240))
    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Start"]):
        git(project, *command)
    for number in range(size // 20):
        write(project / f"new{number // 50}" / f"m{number}.py", code(rng, 240))
    steps = {
        "listing": calling("view", path="."),
        "find by name": calling("view", path=".", pattern="m1*.py"),
        "search": calling("view", path=".", content=WORDS[7]),
        "first command": calling("shell", command="echo one >> part0/unit0/m0.py"),
        "next command": calling("shell", command="echo two >> part0/unit0/m1.py"),
        "first semantic_search": calling("semantic_search", query=words(rng, 4)),
    }
    with Watched(data) as agent:
        session = agent.new_session(project)
        for name, prompt in steps.items():
            yield agent.step(name, agent.prompt, session, prompt)


def large_file(data: Path, project: Path, size: int) -> Iterator[Timing]:
    return file_steps(data, project, code(random.Random(2), size))


def large_crlf_file(data: Path, project: Path, size: int) -> Iterator[Timing]:
    """With a character that doubles the size of the text in memory."""
    return file_steps(data, project, "# →\r\n" + code(random.Random(2), size).replace("\n", "\r\n"))


def minified_file(data: Path, project: Path, size: int) -> Iterator[Timing]:
    """All on one line."""
    return file_steps(data, project, code(random.Random(2), size).replace("\n", ";"))


def file_steps(data: Path, project: Path, text: str) -> Iterator[Timing]:
    write(project / "large.py", text + "LAST = 1\n")
    edit = partial(calling, "text_editor", path="large.py", command="str_replace")
    steps = {
        "view": calling("view", path="large.py"),
        "view the end": calling("view", path="large.py", start=-20),
        "search": calling("view", path="large.py", content=WORDS[7]),
        "edit": edit(old_text="LAST = 1", new_text="LAST = 2"),
        "/undo": "/undo",
        "replace all": edit(old_text=WORDS[9], new_text="renamed", replace_all=True),
        "replace all over": edit(old_text="return", new_text="yield", replace_all=True),
        "delete": calling("text_editor", path="large.py", command="delete"),
    }
    with Watched(data) as agent:
        session = agent.new_session(project)
        for name, prompt in steps.items():
            yield agent.step(name, agent.prompt, session, prompt)


def large_prompt(data: Path, project: Path, size: int) -> Iterator[Timing]:
    prompt = f"{MESSAGE}\n{code(random.Random(3), size)}"
    with Watched(data) as agent:
        session = agent.new_session(project)
        yield agent.step("turn", agent.prompt, session, prompt)
        yield agent.step("next, with a fold", agent.prompt, session, MESSAGE)
    with Watched(data) as agent:
        yield agent.step("load", partial(agent.request, "session/load", sessionId=session, cwd=str(project)))
    yield piped("turn, with a third of it", data, project, prompt[: size // 3])  # stdin is limited to 8 MiB


def long_session(data: Path, project: Path, size: int) -> Iterator[Timing]:
    rng = random.Random(4)
    with Watched(data) as agent:
        session = agent.new_session(project)
        for number in range(size // 4):  # a prompt, a call, its result and an answer
            write(project / f"m{number}.py", code(rng, 600))
            agent.prompt(session, calling("view", path=f"m{number}.py"))
    with Watched(data) as agent:
        yield agent.step("load", partial(agent.request, "session/load", sessionId=session, cwd=str(project)))
        yield agent.step("next prompt", agent.prompt, session, MESSAGE)
        yield agent.step("/share", agent.prompt, session, "/share")
    yield piped("resume and a turn", data, project, MESSAGE, "--resume", session)
    yield in_terminal("resume and a turn", data, project, "Now go onward", "--resume", session)


def skills(data: Path, project: Path, size: int) -> Iterator[Timing]:
    rng = random.Random(5)
    for number in range(size):
        rules = "  - file({}.toml)\n  - content({}) content({})\n  - match(\\b{}\\s+{}s?\\b)\n"
        head = (
            f"name: s{number}\ndescription: {words(rng, 20)}\ndomains: *\nrules:\n{rules.format(*rng.sample(WORDS, 5))}"
        )
        write(project / ".agents" / "skills" / f"s{number}" / "SKILL.md", f"---\n{head}---\n{words(rng, 300)}\n")
    yield from opening_and_messages(data, project)


def memories(data: Path, project: Path, size: int) -> Iterator[Timing]:
    rng, place = random.Random(6), locate(data / "learning", project, "developer")
    for number in range(size):
        memory = Memory(words(rng, 25), created="2026-06-01T00:00:00Z", id=f"m{number}", key=f"m{number}")
        write(place.root / place.homes[0] / f"m{number}.md", render(memory))
    yield from opening_and_messages(data, project, "developer")


def opening_and_messages(data: Path, project: Path, *args: str) -> Iterator[Timing]:
    with Watched(data, *args) as agent:
        opened = []

        def open_and_wait() -> None:
            """Most of the work of opening comes after the reply."""
            opened.append(agent.new_session(project))
            agent.request("_octomind/command", sessionId=opened[0], command="/status")

        yield agent.step("open", open_and_wait)
        for name in ("first message", "next message"):
            yield agent.step(name, agent.prompt, opened[0], MESSAGE)
    yield piped("start and a turn", data, project, MESSAGE, *args)
    yield in_terminal("start and a turn", data, project, MESSAGE, *args)


def specialists(data: Path, project: Path, size: int) -> Iterator[Timing]:
    prompt = calling("tap", size, action="run", role="developer:review", prompt=MESSAGE)
    with Watched(data, "developer") as agent:
        for name in ("first time", "again"):
            yield agent.step(name, agent.prompt, agent.new_session(project), prompt)


def sessions(data: Path, project: Path, size: int) -> Iterator[Timing]:
    opened = []

    def open_all() -> None:
        for _ in range(size):
            opened.append(agent.new_session(project))
            agent.prompt(opened[-1], MESSAGE)

    def close_all() -> None:
        while opened:
            agent.request("session/close", sessionId=opened.pop())

    with Watched(data) as agent:
        yield agent.step("open, with a turn each", open_all)
        yield agent.step("close", close_all)
        yield agent.step("open as many again", open_all)


Case = Callable[[Path, Path, int], Iterator[Timing]]
FULL_SIZES: dict[Case, int] = {
    repository: 50_000,
    large_file: 20_000_000,
    large_crlf_file: 20_000_000,
    minified_file: 20_000_000,
    large_prompt: 20_000_000,
    long_session: 5000,
    skills: 500,
    memories: 10_000,
    specialists: 10,
    sessions: 200,
}


def run(case: Case, size: int, model: str) -> list[Timing]:
    with tempfile.TemporaryDirectory() as scratch:
        data, project = Path(scratch, "data"), Path(scratch, "project")
        project.mkdir()
        write(data / "config" / "config.toml", CONFIG)
        write(data / "config" / ".env", f"LOCAL_API_URL={model}\nLOCAL_API_KEY=a-key-for-the-redactor-to-seek\n")
        return list(case(data, project, size))


def main() -> None:
    cases = {case.__name__: case for case in FULL_SIZES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)}; all, if none is given")
    chosen = parser.parse_args().cases or cases
    if unknown := set(chosen) - set(cases):
        parser.error(f"there is no case {min(unknown)}")
    model = start_model()
    print("| Case, at full size | Step | A tenth, ms | Full, ms | Worst stall, ms |\n|---|---|--:|--:|--:|")
    for name in chosen:
        size = FULL_SIZES[cases[name]]
        for usual, full in zip(run(cases[name], size // 10, model), run(cases[name], size, model), strict=True):
            stall = "" if full.stall is None else f"{max(usual.stall, full.stall):.0f}"
            print(f"| {name}, {size:,} | {full.step} | {usual.took:.0f} | {full.took:.0f} | {stall} |", flush=True)


if __name__ == "__main__":
    main()
