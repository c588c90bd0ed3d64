"""`octomind tap init`: makes a tap with one working agent, and registers it."""

import os
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from octomind_acp.agents.manifests import find_manifest
from octomind_acp.agents.tap_clone import run_git
from octomind_acp.agents.tap_sync import git_environment
from octomind_acp.agents.taps import Tap, find_taps, tap_name
from octomind_acp.cli.parsers import FullOptionParser
from octomind_acp.cli.screen import Screen
from octomind_acp.cli.taps.check import faults
from octomind_acp.cli.taps.register import changing_taps, register
from octomind_acp.config.loading import Config
from octomind_acp.core.errors import UserError

_WORD = r"[a-z0-9][a-z0-9_-]{0,63}"
_AGENT = '''\
# Title: {title}
# Description: Handles {domain} tasks: {spec}.

# Tasks are routed by the description above, so rewrite it in the words that a request would use.
# The agent has only these tools. Add "filesystem-write" to let it edit, and "shell" to let it run commands.
capabilities = ["core", "filesystem-read"]

[[roles]]
system = """
You are the {spec} agent of a {domain} team.

Read the files that a request concerns before you answer. Give the conclusion first, then the evidence
and where you found it. Say what you could not check.

Working directory: {{{{CWD}}}}
Date: {{{{DATE}}}}
"""
'''
_README = """\
# {name}

A tap of agents for Octomind.

    octomind run {domain}:{spec}
    octomind tap check

| Path | Holds |
|---|---|
| `agents/DOMAIN/NAME.toml` | The agent `DOMAIN:NAME`. `chief.toml` is the domain's lead. |
| `capabilities/NAME/default.toml` | Tools and servers that an agent can list under `capabilities`. |
| `skills/NAME/SKILL.md` | Instructions that are loaded when a task needs them. |

To share it, push it to https://github.com/{user}/octomind-{repo}. Others then run `octomind tap {name}`.
"""


def run(words: list[str], config: Config, screen: Screen) -> None:
    parser = FullOptionParser(prog="octomind tap init", description="Make a tap with one working agent.")
    parser.add_argument("name", metavar="USER/REPO")
    parser.add_argument("path", nargs="?", metavar="PATH", help="a new or empty folder; ./octomind-REPO by default")
    parser.add_argument("--agent", required=True, metavar="DOMAIN:NAME", help="the tag of its first agent")
    options = parser.parse_args(words)
    name, tag = tap_name(options.name), options.agent
    if not re.fullmatch(f"{_WORD}:{_WORD}", tag):
        raise UserError(f"{tag[:200]!r} is not a tag. Write domain:name, in lower-case letters, digits, - and _.")
    tap = Tap(name, Path(os.path.abspath(options.path or f"octomind-{name.partition('/')[2]}")))
    if os.path.lexists(tap.folder) and (not tap.folder.is_dir() or os.listdir(tap.folder)):
        raise UserError(f"{tap.folder} exists and is not an empty folder.")
    with changing_taps(config.data_dir):
        register(config.data_dir, name, tap.folder, lambda: _create(tap, tag, config))
    screen.line(f"Made the tap {name} in {tap.folder}")
    if (first := find_manifest(tag, find_taps(config.data_dir))) and first.tap != tap:
        screen.line(f"{first.tap.name} has {tag} too, and comes first. Reorder taps.toml to use yours.")
    screen.line(f"Next: octomind run {tag}", "bold")


def _create(tap: Tap, tag: str, config: Config) -> None:
    """Build the tap in a temporary folder and copy it, so that a failure leaves nothing half made."""
    (user, repo), (domain, spec) = tap.name.split("/"), tag.split(":")
    title = re.sub("[-_:]", " ", tag).title()
    values = {"name": tap.name, "user": user, "repo": repo, "domain": domain, "spec": spec, "title": title}
    with TemporaryDirectory() as temporary:
        draft = Path(temporary, "tap")
        (draft / "agents" / domain).mkdir(parents=True)
        for path, template in ((f"agents/{domain}/{spec}.toml", _AGENT), ("README.md", _README)):
            (draft / path).write_bytes(template.format_map(values).encode())
        if found := faults(Tap(tap.name, draft), config.data_dir):
            raise UserError("\n".join(found))
        anyio.run(run_git, ["init", "-q"], draft, git_environment(config))
        shutil.copytree(draft, tap.folder, symlinks=True, dirs_exist_ok=True)
