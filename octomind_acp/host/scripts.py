"""Says how to run a script file, or exactly why it cannot run."""

import os
import re
import shlex
import sys
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Mapping
from pathlib import Path

from octomind_acp.core.errors import ToolError
from octomind_acp.host.files import is_binary, regular_status
from octomind_acp.host.process import find_bash, find_program

_INSPECTED = 64 * 1024
# Their languages define a BOM and CRLF to mean nothing. To a shell, a CR is part of the last word on its line.
_TOLERANT = r"(python|pypy|node|nodejs|deno|bun|tsx|uv|ruby|lua|pwsh)[\d.]*"
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish")


def script_argv(path: Path, env: Mapping[str, str]) -> list[str]:
    """Return the argv that runs the file with `env` as its environment. Raises ToolError, which names the cause."""
    start = _runnable_start(path)
    if start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise ToolError(f"{path.name} is saved as UTF-16. Save it as UTF-8 without a BOM.")
    line = start.removeprefix(BOM_UTF8).partition(b"\n")[0]
    if not line.startswith(b"#!") and is_binary(start):
        return [str(path)]  # a compiled program
    if not line.startswith(b"#!") or not line[2:].strip():
        raise ToolError(f"{path.name} has no shebang. Make its first line one such as #!/usr/bin/env bash.")
    if b"\r" in line.rstrip(b"\r"):
        raise ToolError(f"{path.name} has CR line endings. Save it with LF line endings.")
    launcher = os.fsdecode(line[2:].strip()).split(None, 1)
    command = _interpreter_command(launcher)
    program, name = _locate(command[0], path, env), os.path.basename(command[0])
    has_bom, crlf = start.startswith(BOM_UTF8), line.endswith(b"\r")
    if not re.fullmatch(_TOLERANT, name):
        if has_bom:
            raise ToolError(f"{path.name} starts with a BOM, which {name} misreads. Save it as UTF-8 without a BOM.")
        if crlf or (name in _SHELLS and b"\r\n" in start and not is_binary(start)):
            raise ToolError(f"{path.name} has CRLF line endings, which {name} misreads. Save it with LF line endings.")
    if sys.platform == "win32":
        return [program, *command[1:], path.as_posix()]
    return [*launcher, str(path)] if has_bom or crlf else [str(path)]  # the kernel accepts neither in a shebang


def read_start(path: Path | str, size: int) -> bytes:
    """Read up to `size` bytes, without blocking if the file has been swapped for a pipe."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def has_run_bit(path: Path | str) -> bool:
    """Say whether a file is executable, which on Windows every file is."""
    return os.access(path, os.X_OK)


def _runnable_start(path: Path) -> bytes:
    try:
        if regular_status(path) is None:
            raise ToolError(f"{path} does not exist.")
        if not has_run_bit(path):
            raise ToolError(f"{path.name} has no run bit. Give it one with chmod +x.")
        return read_start(path, _INSPECTED)
    except OSError as error:
        raise ToolError(f"{path} cannot be read: {error.strerror}.") from error


def _interpreter_command(launcher: list[str]) -> list[str]:
    """Return the interpreter and its arguments, seen through `env` with its options and assignments."""
    try:
        words = [launcher[0], *shlex.split("".join(launcher[1:]))]
    except ValueError:
        return launcher
    if os.path.basename(words[0]) == "env":
        for index, word in enumerate(words[1:], 1):
            word = word.removeprefix("-S")
            if word and not word.startswith("-") and "=" not in word and words[index - 1] not in ("-u", "-C", "-P"):
                return [word, *words[index + 1 :]]
    return words


def _locate(interpreter: str, script: Path, env: Mapping[str, str]) -> str:
    name = os.path.basename(interpreter)
    if os.path.isabs(interpreter) and os.path.isfile(interpreter):
        found: str | None = interpreter
    elif sys.platform == "win32":
        # There, python3.exe is usually only a link to the store.
        found = find_bash(env) if name in ("bash", "sh") else find_program(re.sub(r"^python3$", "python", name), env)
    elif name == interpreter:
        relative = not all(map(os.path.isabs, os.get_exec_path(env)))  # which only the run itself can resolve
        found = find_program(name, env) or (name if relative else None)
    else:
        found = None if os.path.isabs(interpreter) else interpreter
    if not found:
        raise ToolError(f"{script.name} needs the interpreter {interpreter}, which was not found.")
    return found
