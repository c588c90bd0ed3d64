"""Works out which of a project's files a server would take code from, and describes them for the trust question."""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path

from octomind_acp.config.servers import exact_address
from octomind_acp.config.settings import McpServer
from octomind_acp.core.record import record
from octomind_acp.core.trust import TrustItem
from octomind_acp.features.mcp.launch import Launch, public_address
from octomind_acp.features.mcp.placement import is_project_file, is_runner, without_trust
from octomind_acp.host.process import program_of
from octomind_acp.host.signatures import FileSignature, settled, stamp
from octomind_acp.permissions.pinned_script import PinnedScript
from octomind_acp.permissions.script_trust import (
    CODE_SUFFIXES,
    digest_of_files,
    has_shebang,
    text_of_files,
    with_helpers,
)

# The files in which a launcher such as `npx` or `uv` finds what to run and where to get it.
_LAUNCHER_FILES = ("package.json", ".npmrc", ".yarnrc.yml", "bunfig.toml", "deno.json", "pyproject.toml", "uv.toml")
_MOST_MODULE_FILES = 200


@record
class ProjectCode:
    """What one server takes from the project. `stamps` change when `item` may have."""

    item: TrustItem
    stamps: Mapping[str, FileSignature]
    fallback: Launch | None  # how it starts without trust, if it can


def project_code(entry: McpServer, launch: Launch, project: Path) -> ProjectCode | None:
    """None for a server that starts the same way with or without trust."""
    if not launch.argv or (fallback := without_trust(launch, entry.cwd, project)) is launch:
        return None
    paths = [path for path in dict.fromkeys(_candidates(launch)) if is_project_file(path, project)]
    stamps = {str(path): settled(stamp(str(path))) for path in (launch.cwd, *paths)}
    files = with_helpers(map(PinnedScript.of, paths), project)
    stamps = {str(path): settled(stamp(str(path))) for each in files for path in (each.path, each.path.parent)} | stamps
    modules = _modules(launch.cwd) if "-m" in launch.argv or "-c" in launch.argv else []
    item = TrustItem(
        f"server {entry.name}",
        f"what the MCP server {entry.name} runs: {public_address(entry)}",
        digest_of_files(files, exact_address(entry), entry.cwd, *modules),
        "\n".join([*(f"[can import {name}]" for name in modules), text_of_files(files, project)]).strip(),
        optional=fallback is not None,
    )
    return ProjectCode(item, stamps, fallback)


def _candidates(launch: Launch) -> list[Path]:
    """A file that is only data, such as a database that the server writes, must not count."""
    cwd, args, paths = launch.cwd, launch.argv[1:], []
    with suppress(FileNotFoundError):
        paths.append(cwd / program_of(launch.argv[0], dict(launch.env)))
    words = [word for arg in args for word in (*arg.split(), arg, arg.partition("=")[2]) if word and "\0" not in word]
    paths += [cwd / word for word in words if word.endswith((*CODE_SUFFIXES, ".jar")) or has_shebang(cwd / word)]
    paths += [cwd / word for word in words[:1] if not Path(word).suffix]
    if is_runner(Path(launch.argv[0])) or Path(launch.argv[0]).stem == "node":
        paths += [cwd / name for name in _LAUNCHER_FILES] + [cwd / "node_modules" / ".bin" / word for word in words]
    if os.path.basename(launch.argv[0]) == "make":
        paths += [cwd / "Makefile", cwd / "makefile", cwd / "GNUmakefile"]
    for module in (name.partition(".")[0] for option, name in pairwise(args) if option == "-m"):
        if module.isidentifier():
            paths += [cwd / f"{module}.py", *sorted(islice((cwd / module).rglob("*.py"), _MOST_MODULE_FILES))]
    return [Path(os.path.normpath(path)) for path in paths]


def _modules(folder: Path) -> list[str]:
    """What `python -m` would import from the folder in place of a library of the same name."""
    return sorted(path.relative_to(folder).parts[0] for each in ("*.py", "*/__init__.py") for path in folder.glob(each))
