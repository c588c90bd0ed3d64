"""Where the skills and guards that evolved from memories are kept."""

import os
from pathlib import Path

from octomind_acp.config.loading import Config

SKILLS, GUARDS = "skills", "guardrails.toml"


def evolved_folder(config: Config, cwd: Path) -> Path | None:
    """That of one project. None while evolution is off, so that nothing in it has any effect."""
    supervisor = config.settings.supervisor
    if not (supervisor.enabled and supervisor.learning.enabled and supervisor.learning.evolution.enabled):
        return None
    import hashlib  # evolution is off by default

    return config.data_dir / "evolved" / hashlib.sha256(os.fsencode(os.path.realpath(cwd))).hexdigest()[:16]
