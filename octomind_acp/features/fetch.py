"""The `fetch` tool."""

from octomind_acp.core.feature import Feature
from octomind_acp.providers.http import Connections


def fetch_feature(connections: Connections) -> Feature:
    return Feature()
