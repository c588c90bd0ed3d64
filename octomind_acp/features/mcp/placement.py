"""Decides where a server may start while its project is not trusted, so that none of the project's code runs."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from octomind_acp.features.mcp.launch import Launch
from octomind_acp.host.process import program_of
from octomind_acp.host.scripts import read_start

_INTERPRETER = re.compile(r"(python[\d.]*|node|nodejs)(\.exe)?", re.IGNORECASE)
# Python and node programs whose very job is to find other code from the working folder.
_RUNNER = re.compile(
    r"(npx|npm|pnpm|pnpx|yarn|yarnpkg|corepack|bun|bunx|deno|tsx|ts-node|vite-node|nodemon|nx|turbo|dotenv|cross-env"
    r"|uv|uvx|pipx|pipenv|poetry|pdm|hatch|tox|nox|conda|mamba|uvicorn|gunicorn|flask|django-admin|fastmcp|mcp"
    r"|mcp-proxy|supergateway)(-cli|-bin)?(\.\w+)?",
    re.IGNORECASE,
)
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH")
_PRELOADS = re.compile(r"(^|\s)(-r|--require|--import|--(experimental-)?loader)\b")


def without_trust(launch: Launch, named_cwd: str, project: Path) -> Launch | None:
    """The launch as it may be made, or None when it has to wait. `named_cwd` is the `cwd` of its settings."""
    env, args = dict(launch.env), launch.argv[1:]
    try:
        program = launch.cwd / program_of(launch.argv[0], env)
    except FileNotFoundError:
        return launch  # its start will say so
    runs_in_project = _inside(launch.cwd, project)
    script = _script(program, args)
    if _inside(program, project) or (script and _inside(script, project)):
        return None
    if runs_in_project and named_cwd and not os.path.isabs(os.path.expanduser(named_cwd)):
        return None
    files = [
        word for arg in args for word in (arg, arg.partition("=")[2]) if is_project_file(launch.cwd / word, project)
    ]
    if script and not is_runner(script) and not _searches_cwd(env) and all(map(os.path.isabs, files)):
        return launch
    if any(map(os.path.isabs, files)) or (runs_in_project and named_cwd):
        return None
    if not runs_in_project:
        return launch
    return replace(launch, argv=(str(program), *args), displaced=True)


def _script(program: Path, args: Sequence[str]) -> Path | None:
    """The file that python or node would run, when they are given nothing before it. Its imports start from there."""
    if _INTERPRETER.fullmatch(program.name):
        return Path(args[0]) if args and os.path.isabs(args[0]) else None
    with suppress(OSError, ValueError):
        line = os.fsdecode(read_start(program, 512).partition(b"\n")[0])
        if (found := re.fullmatch(r"#!\s*(?:/\S*/env\s+|/\S*/)(\S+)\s*", line)) and _INTERPRETER.fullmatch(found[1]):
            return program
    return None


def is_runner(script: Path) -> bool:
    return any(_RUNNER.fullmatch(os.path.basename(path)) for path in (script, os.path.realpath(script)))


def _searches_cwd(env: Mapping[str, str]) -> bool:
    folders = [folder for name in _SEARCH_PATHS if env.get(name) for folder in env[name].split(os.pathsep)]
    # Windows ignores the empty entry that its PATH often ends with.
    relative = any(not os.path.isabs(folder) for folder in folders if folder or os.name != "nt")
    return relative or bool(_PRELOADS.search(env.get("NODE_OPTIONS", "")))


def is_project_file(path: Path, project: Path) -> bool:
    return os.path.isfile(path) and _inside(path, project)


def _inside(path: Path, project: Path) -> bool:
    """By its name or by where it leads, since the project chooses where its own links go."""
    with suppress(ValueError):  # a NUL, with which nothing can start
        forms = (os.path.abspath, os.path.realpath)
        return any(Path(form(path)).is_relative_to(other(project)) for form in forms for other in forms)
    return False
