"""Finds where the skills and guards that evolved from memories are kept."""

import hashlib
import os
from pathlib import Path

from octomind_acp.config.loading import Config

SKILLS, GUARDS = "skills", "guardrails.toml"


def evolved_folder(config: Config, cwd: Path) -> Path | None:
    """Return a project's folder, or None while evolution is off, so that nothing in it has any effect."""
    supervisor = config.settings.supervisor
    if not (supervisor.enabled and supervisor.learning.enabled and supervisor.learning.evolution.enabled):
        return None
    return config.data_dir / "evolved" / hashlib.sha256(os.fsencode(os.path.realpath(cwd))).hexdigest()[:16]
