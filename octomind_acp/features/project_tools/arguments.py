"""Parses, validates and formats a project tool's arguments, and puts them in the environment."""

import json
import os
import re
import sys
from collections.abc import Mapping

from octomind_acp.core.codec import Json, decode, encode
from octomind_acp.core.errors import ToolError
from octomind_acp.features.project_tools.header import Header

PREFIX = "OCTOMIND_PARAM_"

_LARGEST_VARIABLE = 32_767 if sys.platform == "win32" else 128 * 1024  # bytes, with its name
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_VALUE = r"""(?s)"((?:\\.|[^"\\])*)"|'([^']*)'|“([^”]*)”|(?!["'“])(\S*)"""


def usage(header: Header) -> str:
    """Return the parameters as a usage line, with the optional ones in brackets."""
    pairs = ((f"{each.name}=<{each.type}>", each.required) for each in header.parameters)
    return " ".join(pair if required else f"[{pair}]" for pair, required in pairs)


def format_call(name: str, arguments: Json) -> str:
    """Return the call on one line, with any value but a plain word as JSON."""
    words = (
        f"{key}={value if isinstance(value, str) and re.fullmatch(r'[-+:,./@A-Za-z0-9_]+', value) else _json(value)}"
        for key, value in arguments.items()
    )
    return " ".join([name, *words])


def validate_arguments(name: str, header: Header, arguments: Json) -> Json:
    """Validate the arguments, and return them as the script is to get them. An optional one may be null."""
    from jsonschema import Draft202012Validator  # 40 ms that only a call needs

    optional = {each.name for each in header.parameters if not each.required}
    given = {key: value for key, value in arguments.items() if value is not None or key not in optional}
    errors = Draft202012Validator(header.schema() | {"additionalProperties": False}).iter_errors(given)
    problems = [
        f"{error.path[0]} must be of type {error.validator_value}, not {_json(error.instance)[:60]}"
        if error.path
        else error.message[:200]
        for error in errors
    ]
    if problems:
        raise ToolError(f"Bad arguments for {name}: {'; '.join(problems)}. It takes: {usage(header) or 'nothing'}")
    # To JSON Schema 3.0 is an integer, but not to a shell.
    whole = {each.name for each in header.parameters if each.type == "integer"} & given.keys()
    return {key: int(value) if key in whole else value for key, value in arguments.items()}


def to_environment(arguments: Json) -> tuple[dict[str, str], list[str]]:
    """Return the arguments as environment variables, and a note on each that only stdin can carry."""
    room = sys.maxsize
    if sys.platform != "win32":
        room = os.sysconf("SC_ARG_MAX") // 2  # the rest is for the inherited environment
    texts = {PREFIX + key.upper(): _text(value) for key, value in arguments.items()}
    texts = {re.sub("[-.]", "_", name): text for name, text in texts.items()} | texts  # names that a shell can read
    fitting, notes = {}, []
    for name, text in sorted(texts.items(), key=lambda item: len(item[1])):
        size = len(f"{name}={text}\0".encode())
        if "\0" in text or size > min(room, _LARGEST_VARIABLE):
            cause = "holds a NUL" if "\0" in text else "is too large"
            notes.append(f"[{name} was left out of the environment: the value {cause}. It was on stdin.]")
        else:
            fitting[name], room = text, room - size
    return fitting, notes


def parse_line(header: Header, line: str) -> Json:
    """Parse `name=value` pairs by their declared types. What does not convert stays text, and fails validation."""
    types: Mapping[str, str] = {each.name: each.type for each in header.parameters}
    arguments: Json = {}
    while line := line.lstrip():
        name = re.split(r"[=\s]", line, maxsplit=1)[0]
        line, declared = line[len(name) :], types.get(name, "string")
        if name in arguments:
            raise ToolError(f"{name} is given twice.")
        if line.startswith("="):
            text, line = _take_value(name, line[1:], declared)
            arguments[name] = _convert(text, declared)
        elif declared == "boolean":
            arguments[name] = True
        else:
            raise ToolError(f"{name[:60]!r} is not name=value. Quote a value with spaces. It takes: {usage(header)}")
    return arguments


def _take_value(name: str, line: str, declared: str) -> tuple[str, str]:
    """Split a line into its first value and the rest. `shlex` would drop JSON's quotes and Windows' backslashes."""
    if declared in ("array", "object") and line.startswith(("[", "{")):
        try:
            end = json.JSONDecoder().raw_decode(line)[1]
        except (ValueError, RecursionError) as error:
            raise ToolError(f"The value of {name} is not valid JSON: {error}.") from None
        return line[:end], line[end:]
    if not (match := re.match(_VALUE, line)) or line[match.end() :][:1].strip():
        raise ToolError(f"The quote around the value of {name} must close at the value's end.")
    text = match[match.lastindex or 0]
    return re.sub(r'\\(["\\])', r"\1", text) if match.lastindex == 1 else text, line[match.end() :]


def _convert(text: str, declared: str) -> object:
    if declared == "boolean":
        return _BOOLEANS.get(text.lower(), text)
    try:
        return text if declared == "string" else decode(text)
    except ValueError:
        return text


def _text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else _json(value)


def _json(value: object) -> str:
    return encode(value).decode()
