"""Keeps keys out of the environment that child processes see."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress

from octomind_acp.core.redaction import SHORTEST_KEY

MARKER_PREFIX = "OCTOMIND_RUN_"  # variables by which a command's descendants are recognised

_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSWORD")


def secret_values(env: Mapping[str, str], file_env: Mapping[str, str], key_names: Iterable[str]) -> set[str]:
    """The provider keys, and whatever the config's `.env` defines under a name that suggests a secret."""
    values = {source.get(name, "").strip() for name in _secret_names(file_env, key_names) for source in (env, file_env)}
    return values - {""}


def child_environment(
    env: Mapping[str, str], file_env: Mapping[str, str], key_names: Iterable[str], pass_env: Iterable[str]
) -> dict[str, str]:
    """`env` without the secrets or any variable that holds a copy of one, except those named in `pass_env`."""
    names = _secret_names(file_env, key_names)
    secrets = [value for value in secret_values(env, file_env, names) if len(value) >= SHORTEST_KEY]
    passed = set(pass_env)
    return {
        name: value
        for name, value in env.items()
        if name in passed or not (name in names or any(secret in value for secret in secrets))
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
    return {*key_names, *(name for name in file_env if any(word in name.upper() for word in _SECRET_WORDS))}
