"""Diffs for the files that a command changed, and `/undo`."""

from collections.abc import Mapping
from pathlib import Path

from octomind_acp.core.feature import Feature
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.seams import State
from octomind_acp.host.workspace import Workspace


def undo_feature(workspace: Workspace, env: Mapping[str, str], redact: Redactor, folder: Path, state: State) -> Feature:
    return Feature()
