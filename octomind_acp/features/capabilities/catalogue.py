"""The capabilities that a session can choose from. No tap can replace our on-demand ones."""

import os
from collections.abc import Iterable
from functools import cache, lru_cache

from octomind_acp.agents.capabilities import Capability, find_capability, list_capabilities, read_capability
from octomind_acp.agents.taps import BUILT_IN, Tap, find_taps
from octomind_acp.config.loading import Config
from octomind_acp.core.errors import ConfigError
from octomind_acp.host.signatures import UNSETTLED, FileSignature, settled, stamp


@cache
def ours() -> dict[str, Capability]:
    return list_capabilities([BUILT_IN], {})[0]


@cache
def on_demand() -> dict[str, Capability]:
    return {name: each for name, each in ours().items() if each.on_demand}


def catalogue(config: Config) -> tuple[dict[str, Capability], list[str]]:
    """With what is wrong with each that does not load. It may be called from a thread."""
    try:
        taps = find_taps(config.data_dir)
    except ConfigError as fault:
        return ours(), [str(fault)]
    if taps == [BUILT_IN]:
        return ours(), []
    found, faults = list_capabilities(taps, config.settings.capabilities, _read)
    return found | on_demand(), faults


def resolve(reference: str, config: Config) -> Capability:
    """Raises ConfigError."""
    if built_in := on_demand().get(name_in(reference)):  # which a broken taps.toml must not keep off
        return built_in
    return find_capability(reference, find_taps(config.data_dir), config.settings.capabilities, read=_read)


def _read(tap: Tap, name: str, provider: str) -> Capability:
    """Every message asks, so files are read again only when they may have changed."""
    folder = os.path.join(tap.folder, "capabilities", name)
    stamps = tuple(settled(stamp(f"{folder}{os.sep}{stem}.toml")) for stem in (provider, "config"))
    return read_capability(tap, name, provider) if UNSETTLED in stamps else _remembered(tap, name, provider, stamps)


@lru_cache(maxsize=1024)
def _remembered(tap: Tap, name: str, provider: str, _stamps: tuple[FileSignature, ...]) -> Capability:
    return read_capability(tap, name, provider)


def name_in(reference: str) -> str:
    return reference.rpartition("/")[2]


def owner(capabilities: Iterable[Capability], server: str, tool: str) -> str:
    """The first to list a server's tool exactly, else by `server:*`, else in any way. Empty when none does."""

    def closeness(each: Capability) -> tuple[bool, ...]:
        brings = any(entry.name == server for entry in each.servers) and each.grants(tool, (server,))
        return f"{server}:{tool}" in each.allowed_tools, f"{server}:*" in each.allowed_tools, brings

    best = max(capabilities, key=closeness, default=None)
    return best.name if best and any(closeness(best)) else ""
