"""Capabilities as a feature."""

from collections.abc import Sequence

from octomind_acp.core.feature import Feature


class SessionCapabilities:
    """One for each session, and its Capabilities."""

    def feature(self) -> Feature:
        return Feature()

    async def hold(self, owner: str, names: Sequence[str]) -> None:
        pass

    def release(self, owner: str) -> None:
        pass
