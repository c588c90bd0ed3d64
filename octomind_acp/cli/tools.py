"""`octomind tools`: lists the current folder's project tools and the files that are skipped. It runs nothing."""

import os
import sys
from argparse import Namespace
from pathlib import Path

import octomind_acp.session.features  # noqa: F401 - declares the built-in tools, whose names a script cannot take
from octomind_acp.cli.screen import Screen
from octomind_acp.config.paths import data_dir
from octomind_acp.core.errors import ToolError
from octomind_acp.features.project_tools import FOLDER
from octomind_acp.features.project_tools.arguments import usage
from octomind_acp.features.project_tools.folder import ScriptFolder
from octomind_acp.features.project_tools.names import resolve_names
from octomind_acp.host.secrets import is_secret
from octomind_acp.permissions.store import GrantStore


def run(_: Namespace) -> int:
    cwd, screen = Path.cwd(), Screen(sys.stdout)
    folder = ScriptFolder(cwd, is_secret, os.environ)
    found = resolve_names(folder.contents(), ())
    for name, header in found.tools.items():
        screen.line(f"{name} {usage(header)}".rstrip(), "bold")
        screen.line(f"  {header.summary}")
        try:
            folder.argv(name)
        except ToolError as error:
            screen.line(f"  It cannot run: {error}", "red")
    if not found.tools:
        screen.line(f"There are no tools in {cwd / FOLDER}.")
    for report in found.reports:
        screen.line(report, "red")
    if GrantStore(data_dir(os.environ), cwd).trusted():
        screen.line("This folder is trusted.", "dim")
    else:
        screen.line("This folder is not trusted. A session asks before its tools run, or use `octomind trust`.", "dim")
    return 0
