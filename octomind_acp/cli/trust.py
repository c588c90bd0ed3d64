"""`octomind trust`: lets the code that the current folder ships run, or takes that back."""

import os
import sys
from pathlib import Path

from octomind_acp.cli.screen import Screen
from octomind_acp.config.paths import data_dir
from octomind_acp.runtime.grants.store import GrantStore


def run(revoke: bool) -> int:
    cwd, screen = Path.cwd(), Screen(sys.stdout)
    store = GrantStore(data_dir(os.environ), cwd)
    if revoke:
        was = store.trusted()
        store.remove(store.trust)
        screen.line(f"{cwd} is no longer trusted." if was else f"{cwd} was not trusted.")
    else:
        store.add(store.trust)
        screen.line(f"{cwd} is trusted: its tools, its scripts and its .env apply. `--revoke` undoes this.")
    return 0
