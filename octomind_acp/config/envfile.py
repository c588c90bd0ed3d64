"""Parses the `.env` file, with errors that never quote it."""

import io
import re
import sys
from pathlib import Path

from dotenv.parser import parse_stream

from octomind_acp.core.errors import ConfigError

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")


def parse_env(path: Path, text: str) -> dict[str, str]:
    """The variables as written: `${NAME}` is not expanded."""
    variables = {}
    # `dotenv_values` would skip a bad line with a log message, and the user would hear only of a missing key.
    for key, value, original, failed in parse_stream(io.StringIO(text)):
        if key is None and not failed:
            continue
        if key is None or value is None or not _NAME.fullmatch(key):
            # The parser counts an entry from the blank lines before it.
            line = original.line + original.string.removesuffix(original.string.lstrip()).count("\n")
            raise ConfigError(f"{path}: line {line}: expected NAME=value, with any quotes closed")
        variables[key.upper() if sys.platform == "win32" else key] = value
    return variables
