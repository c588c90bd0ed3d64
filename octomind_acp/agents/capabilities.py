"""Reads the capabilities of taps: what each brings, and which messages call for it."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from octomind_acp.agents.taps import BUILT_IN, PUBLIC, Tap
from octomind_acp.config.loading import parse_toml
from octomind_acp.config.reading import read_text
from octomind_acp.config.settings import McpServer, server_label
from octomind_acp.core.codec import Json, explain
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.record import record

MAX_BYTES = 64 * 1024
MAX_ENTRIES = 200  # of any one list
_REPLACED_SERVERS = ("octofs", "octocode", "octobrain")  # our own tools answer to these names
_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


@record
class Capability:
    """A capability as one provider defines it. `deps` and `servers` leave out what our own tools replace."""

    name: str
    title: str = ""
    description: str = ""
    triggers: tuple[str, ...] = ()  # with none, no message switches it on
    domains: tuple[str, ...] = ()  # empty is all
    on_demand: bool = False  # the built-in tools that it grants are hidden while it is off
    deps: tuple[str, ...] = ()  # each is the script `deps/<entry>.sh` of its tap
    servers: tuple[McpServer, ...] = field(default=(), hash=False)
    server_refs: tuple[str, ...] = ()
    allowed_tools: tuple[str, ...] = ()  # empty allows all of its own servers' tools
    tap: Tap = BUILT_IN

    def serves(self, tag: str) -> bool:
        """Return whether it is meant for the domain of this agent."""
        return not self.domains or tag.partition(":")[0].lower() in self.domains

    def grants(self, tool_name: str, servers: Sequence[str]) -> bool:
        """Return whether it lists a tool, whose server goes by these names."""
        return any(entry_grants(entry, tool_name, servers) for entry in self.tool_patterns)

    @property
    def server_names(self) -> Sequence[str]:
        return self.server_refs or [server.name for server in self.servers]

    @property
    def tool_patterns(self) -> Sequence[str]:
        return self.allowed_tools or [f"{name}:*" for name in self.server_names]


Reader = Callable[[Tap, str, str], Capability]  # `read_capability`, or something that remembers its answers


def entry_grants(entry: str, tool_name: str, servers: Sequence[str]) -> bool:
    """Return whether an entry of `allowed_tools` covers a tool. It is `server:name` or `name`, and may end in `*`."""
    server, colon, name = entry.strip().rpartition(":")
    if colon and server not in servers:
        return False
    return tool_name.startswith(name[:-1]) if name.endswith("*") else tool_name == name


def list_capabilities(
    taps: Sequence[Tap], providers: Mapping[str, str], read: Reader | None = None
) -> tuple[dict[str, Capability], list[str]]:
    """Return the capabilities that load, each from the first tap with its name, and the others' errors."""
    homes: dict[str, Tap] = {}
    faults = []
    for tap in taps:
        try:
            with os.scandir(tap.folder / "capabilities") as entries:
                homes = {each.name: tap for each in entries if _NAME.fullmatch(each.name) and each.is_dir()} | homes
        except FileNotFoundError:
            pass
        except OSError as error:
            faults.append(f"{error.filename}: cannot be read: {error.strerror}")
    found = {}
    for name, tap in sorted(homes.items()):
        try:
            found[name] = _load(tap, name, providers, read)
        except ConfigError as fault:
            faults.append(str(fault))
    return found, faults


def find_capability(
    reference: str,
    taps: Sequence[Tap],
    providers: Mapping[str, str],
    own: Tap | None = None,
    read: Reader | None = None,
) -> Capability:
    """Load the capability that a reference names, or raise ConfigError.

    `name` looks in `own` first, `octomind/name` in the public tap and ours, and `org/name` in that org's taps.
    """
    org, _, name = reference.strip().rpartition("/")
    if org == "octomind":
        places = [tap for tap in taps if tap.name in (PUBLIC, BUILT_IN.name) or tap.name.startswith("octomind/")]
    elif org:
        places = [tap for tap in taps if tap.name.lower().startswith(f"{org.lower()}/")]
    else:
        places = [own, *taps] if own else list(taps)
    for tap in places:
        if _NAME.fullmatch(name) and os.path.isdir(tap.folder / "capabilities" / name):
            return _load(tap, name, providers, read)
    raise ConfigError(f"There is no capability {reference[:200]!r}.")


def script_path(capability: Capability, dep: str) -> Path:
    """Return the path of a dependency's script. Raises ConfigError if a link leads out of the tap."""
    path = capability.tap.folder / "deps" / f"{dep}.sh"
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(capability.tap.folder)):
        raise ConfigError(f"{path}: leads out of its tap")
    return path


def _load(tap: Tap, name: str, providers: Mapping[str, str], read: Reader | None) -> Capability:
    provider = "default" if tap == BUILT_IN else providers.get(name, "default")  # ours have no other
    if not _NAME.fullmatch(provider):
        raise ConfigError(f"[capabilities] {name}: a provider is the name of a file, without its folder or .toml")
    return (read or read_capability)(tap, name, provider)


def read_capability(tap: Tap, name: str, provider: str) -> Capability:
    """Read a capability from its provider's file and its `config.toml`. Raises ConfigError."""
    folder = tap.folder / "capabilities" / name
    path, config_path = folder / f"{provider}.toml", folder / "config.toml"
    text = read_text(path, MAX_BYTES)
    if re.fullmatch(rf"{_NAME.pattern}\.toml", text.strip()):  # how git checks out a link where there are none
        text = read_text(path := folder / text.strip(), MAX_BYTES)
    tables = parse_toml(path, text)
    config = parse_toml(config_path, read_text(config_path, MAX_BYTES)) if os.path.exists(config_path) else {}
    return Capability(
        name,
        _header(text, "Title"),
        _header(text, "Description"),
        list_at(config_path, config, "triggers"),
        tuple(domain.lower() for domain in list_at(config_path, config, "domains")),
        config.get("on_demand") is True and tap == BUILT_IN,
        deps_in(path, tables),
        servers_in(path, tables),
        list_at(path, tables, "roles.mcp.server_refs"),
        list_at(path, tables, "roles.mcp.allowed_tools"),
        tap,
    )


def _header(text: str, key: str) -> str:
    """Return a field of the comments that come before the first line of TOML."""
    for line in filter(None, map(str.strip, text.splitlines())):
        if not line.startswith("#"):
            break
        label, _, value = line.lstrip("# \t").partition(":")
        if label.strip().lower() == key.lower():
            return value.strip()
    return ""


def list_at(path: Path, tables: Json, key: str, kind: type = str) -> tuple[Any, ...]:
    """Return the list at a dotted key. It is checked by hand, since a pydantic schema would slow every start."""
    *parents, last = key.split(".")
    for parent in parents:
        if not isinstance(tables := tables.get(parent, {}), dict):
            raise ConfigError(f"{path}: {parent}: should be a table, in single brackets")
    entries = tables.get(last, [])
    if not isinstance(entries, list) or not all(isinstance(entry, kind) for entry in entries):
        raise ConfigError(f"{path}: {key}: should be a list of {'strings' if kind is str else 'tables'}")
    if len(entries) > MAX_ENTRIES:
        raise ConfigError(f"{path}: {key}: has more than the limit of {MAX_ENTRIES} entries")
    return tuple(entries)


def deps_in(path: Path, tables: Json) -> tuple[str, ...]:
    deps = dict.fromkeys(list_at(path, tables, "deps.require"))
    for dep in deps:
        if not all(map(_NAME.fullmatch, dep.split("/"))):
            raise ConfigError(f"{path}: deps.require: {dep[:200]!r} is not a name such as org/tool")
    return tuple(dep for dep in deps if dep not in [f"muvon/{name}" for name in _REPLACED_SERVERS])


def servers_in(path: Path, tables: Json) -> tuple[McpServer, ...]:
    servers: dict[str, McpServer] = {}
    for table in list_at(path, tables, "mcp.servers", dict):
        if str(table.get("type")).lower() != "builtin" and table.get("name") not in _REPLACED_SERVERS:
            try:
                server = McpServer.model_validate(table)
            except ValidationError as error:
                raise ConfigError(f"{path}: the server {server_label(table)}: {explain(error)}") from None
            servers.setdefault(server.name, server)
    return tuple(servers.values())


class CapabilityServers(ABC):
    """Runs the MCP servers of the capabilities that are on. The MCP feature provides it."""

    @abstractmethod
    def run_for(self, capabilities: Sequence[Capability], env: Mapping[str, str]) -> None:
        """Run the servers of these capabilities, and of no other, with `env` as their environment."""

    @abstractmethod
    def own_names(self) -> Collection[str]:
        """Return the servers that the user or the editor defined, which take precedence over a capability's."""

    @abstractmethod
    def tools_of(self, server: str) -> Sequence[str]:
        """Return the names under which a server's tools are offered."""

    @abstractmethod
    async def ready(self) -> None:
        """Wait a little for the servers that are starting."""
