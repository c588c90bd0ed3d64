"""Keeps keys out of the environment that child processes see."""

import os
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from octomind_acp.core.base_urls import BASE_URL_VARIABLES
from octomind_acp.core.redaction import SHORTEST_KEY, url_secrets
from octomind_acp.host.credentials import is_placeholder, judge

MARKER_PREFIX = "OCTOMIND_RUN_"  # variables by which a command's descendants are recognised

_URL_ENDS = ("_API_URL", *(name for names in BASE_URL_VARIABLES.values() for name in names))

# The variables that this process has set for itself, with the values that the user gave them, if any.
_overridden: dict[str, str | None] = {}


def disable_pydantic_plugins() -> None:
    """Keep an installed pydantic plugin, such as Logfire's, from being shown every prompt.

    pydantic reads the variable whenever it builds a validator, so it stays set. `child_environment` undoes it.
    """
    name = "PYDANTIC_DISABLE_PLUGINS"
    _overridden.setdefault(name, os.environ.get(name))
    os.environ[name] = "__all__"


def secret_values(env: Mapping[str, str], file_env: Mapping[str, str], key_names: Iterable[str]) -> set[str]:
    """List the provider keys, the credentials in endpoint URLs, and the values of `file_env` that are secrets."""
    values = {source.get(name, "").strip() for name in _secret_names(file_env, key_names) for source in (env, file_env)}
    values.update(*_in_urls(env).values(), *_in_urls(file_env).values())
    return {value for value in values if value and not is_placeholder(value)}


def child_environment(
    env: Mapping[str, str], file_env: Mapping[str, str], key_names: Collection[str], pass_env: Iterable[str]
) -> dict[str, str]:
    """Return `env` without the secrets or any variable that holds a copy of one, except those in `pass_env`."""
    names = _secret_names(file_env, key_names)
    # A weak secret may be a word, which other variables hold by chance.
    strong = {name: value for name, value in file_env.items() if judge(name, value.strip()) == "strong"}
    secrets = [value for value in secret_values(env, strong, key_names) if len(value) >= SHORTEST_KEY]
    names.update(_in_urls(env))
    passed = set(pass_env)
    given = {name: _overridden.get(name, value) for name, value in env.items()}
    return {
        name: value
        for name, value in given.items()
        if value is not None and (name in passed or not (name in names or any(secret in value for secret in secrets)))
    }


def hide_environment() -> None:
    """On Linux, blank the start-up environment that `/proc/PID/environ` and `ps e` show. `os.environ` stays whole.

    Call it before starting threads. Unlike PR_SET_DUMPABLE, it also holds when commands run as root.
    """
    if sys.platform != "linux":
        return
    with suppress(OSError, ValueError), open("/proc/self/stat", "rb") as stat, open("/proc/self/mem", "r+b", 0) as mem:
        start, end = map(int, stat.read().rpartition(b")")[2].split()[47:49])  # env_start and env_end in proc(5)
        for name, value in os.environb.items():
            os.putenv(name, value)  # libc now points at its own copy
        mem.seek(start)
        entries = mem.read(end - start).split(b"\0")
        # An agent that another agent's command started must stay recognisable to it.
        markers = b"\0".join(entry for entry in entries if entry.startswith(MARKER_PREFIX.encode()))
        mem.seek(start)
        mem.write(markers.ljust(end - start, b"\0"))


def _secret_names(file_env: Mapping[str, str], key_names: Iterable[str]) -> set[str]:
    return {*key_names, *(name for name, value in file_env.items() if judge(name, value.strip()) != "ordinary")}


def _in_urls(env: Mapping[str, str]) -> dict[str, set[str]]:
    return {name: found for name, url in env.items() if name.endswith(_URL_ENDS) and (found := url_secrets(url))}
