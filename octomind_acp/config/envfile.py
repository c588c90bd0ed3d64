"""Parses and edits the text of the `.env` file, with errors that never quote it."""

import io
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from octomind_acp.core.errors import ConfigError
from octomind_acp.core.text import BOM, plain

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")


def parse_env(path: Path, text: str) -> dict[str, str]:
    """Return the variables as written: `${NAME}` is not expanded."""
    variables = {}
    # `dotenv_values` would skip a bad line with a log message, and the user would hear only of a missing key.
    for key, value, original, failed in parse_stream(io.StringIO(text)):
        if key is None and not failed:
            continue
        if key is None or value is None or not _NAME.fullmatch(key):
            # The parser counts an entry from the blank lines before it.
            line = original.line + original.string.removesuffix(original.string.lstrip()).count("\n")
            raise ConfigError(f"{path}: line {line}: expected NAME=value, with any quotes closed")
        variables[_normal_name(key)] = value
    return variables


def edit_env(path: Path, text: str, changes: Mapping[str, str | None]) -> str:
    """Return `text` with these variables set, or removed where None. All other lines and comments stay."""
    before = parse_env(path, plain(text))
    newline = "\r\n" if "\r\n" in text else "\n"
    edited = BOM if text.startswith(BOM) else ""
    for key, value, original, _ in parse_stream(io.StringIO(text.removeprefix(BOM), newline="")):
        if key is None or (name := _normal_name(key)) not in changes:
            edited += original.string
        else:
            edited += _changed_entry(original.string, name, value, changes[name])
    for name, value in changes.items():
        if value is not None and name not in before:
            edited += newline * (plain(edited)[-1:] not in ("", "\n")) + f"{name}={_quoted(value)}{newline}"
    if parse_env(path, plain(edited)) != {name: v for name, v in {**before, **changes}.items() if v is not None}:
        raise ConfigError(f"{path}: the change would not read back as it was meant. Edit the file by hand.")
    return edited


def _changed_entry(entry: str, name: str, old: str | None, new: str | None) -> str:
    line = entry.strip()
    lead, ending = entry.removesuffix(entry.lstrip()), entry.removeprefix(entry.rstrip())
    # A # starts the comment only if the value is whole without it.
    marks = (mark.start() for mark in re.finditer(r"\s*#", line))
    comment = next((line[at:] for at in marks if next(parse_stream(io.StringIO(line[:at]))).value == old), "").strip()
    if new is None:
        return lead + comment + ending if comment else lead.rstrip(" \t")
    export = "export " if re.match(r"export\s", line) else ""
    return f"{lead}{export}{name}={_quoted(new)}{'  ' if comment else ''}{comment}{ending}"


def _quoted(value: str) -> str:
    return value if re.fullmatch(r"[\w@%+=:,./-]+", value) else "'" + re.sub(r"([\\'])", r"\\\1", value) + "'"


def _normal_name(name: str) -> str:
    return name.upper() if sys.platform == "win32" else name
