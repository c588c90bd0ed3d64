"""Reads the TOML of an agent's manifest. Keys not read here have no effect, so it can change no setting."""

import os
from collections.abc import Sequence
from pathlib import Path

from octomind_acp.agents.capabilities import Capability, deps_in, list_at, servers_in
from octomind_acp.agents.manifests import Header, used_tags
from octomind_acp.agents.taps import Tap
from octomind_acp.config.loading import parse_toml
from octomind_acp.config.reading import read_text
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.record import record

MAX_BYTES = 256 * 1024


@record
class Manifest:
    """The content of an agent's manifest. The placeholders in `system` and `welcome` are not yet expanded."""

    system: str
    welcome: str
    capabilities: tuple[str, ...]  # references, which need not resolve
    own: Capability  # its own servers, scripts and grants, named after its tag
    limited: bool  # whether it has only what it is granted
    uses: tuple[str, ...]  # the tags that `# Uses:` means, and perhaps `*`


def load_manifest(header: Header, taps: Sequence[Tap]) -> Manifest:
    """Read a whole manifest, looking up the targets of `# Uses:` in `taps`. Raises ConfigError."""
    path = header.path
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(header.tap.folder)):
        raise ConfigError(f"{path}: leads out of its tap")
    tables = parse_toml(path, read_text(path, MAX_BYTES))
    role = _first_role(path, tables)
    own = Capability(
        header.tag,
        header.title,
        header.description,
        deps=deps_in(path, tables),
        servers=servers_in(path, tables),
        server_refs=list_at(path, {"roles": role}, "roles.mcp.server_refs"),
        allowed_tools=list_at(path, {"roles": role}, "roles.mcp.allowed_tools"),
        tap=header.tap,
    )
    if any("{{INPUT:" in str(server.model_dump()) for server in own.servers):
        # Its value would be shown in the question for consent, and so saved with the session.
        raise ConfigError(f"{path}: mcp.servers: a server takes its values as {{{{ENV:NAME}}}}, not from inputs.toml")
    return Manifest(
        role["system"],
        role.get("welcome", ""),
        list_at(path, tables, "capabilities"),
        own,
        "capabilities" in tables or bool(own.allowed_tools),
        tuple(used_tags(header, taps)),
    )


def _first_role(path: Path, tables: Json) -> Json:
    if not (roles := list_at(path, tables, "roles", dict)):
        raise ConfigError(f"{path}: needs a [[roles]] table with a system prompt")
    role: Json = roles[0]
    if not isinstance(role.get("system"), str) or not role["system"].strip():
        raise ConfigError(f"{path}: roles.system: should be the text of the agent's prompt")
    if not isinstance(role.get("welcome", ""), str):
        raise ConfigError(f"{path}: roles.welcome: should be a string")
    if "capabilities" in role:  # ignoring it would give every tool to an agent that was meant to have few
        raise ConfigError(f"{path}: capabilities: should come before [[roles]]")
    return role
