"""Code search as a feature."""

from collections.abc import Mapping
from pathlib import Path

from octomind_acp.core.feature import Feature, Upkeep
from octomind_acp.core.redaction import Redactor
from octomind_acp.host.workspace import Workspace
from octomind_acp.semantic.embedder import Embedder


def search_feature(
    workspace: Workspace, env: Mapping[str, str], data_dir: Path, embedder: Embedder, redact: Redactor, upkeep: Upkeep
) -> Feature:
    return Feature()
