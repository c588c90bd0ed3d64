"""Guesses which files a query is about, so that a large tree's first search indexes those first."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import anyio
import anyio.to_thread

from octomind_acp.core.errors import ToolError
from octomind_acp.host.grep import Grep
from octomind_acp.host.tree import Tree

_MOST_WORDS = 5
_SECONDS = 0.6


async def likelihoods(
    stems: Collection[str], names: Sequence[str], tree: Tree, env: Mapping[str, str]
) -> dict[str, float]:
    """By name. A rare word counts for more, in a file's path as in its text."""
    # The stem of "query" is "queri".
    words = [stem.removesuffix("i") for stem in sorted(stems, key=len, reverse=True)[:_MOST_WORDS] if len(stem) > 2]
    groups: list[list[str]] = []
    with anyio.move_on_after(_SECONDS):
        for word in words:  # one by one, since each takes every core
            with suppress(ToolError, OSError):  # paths alone still give an order
                groups.append(await Grep(f"(?i){word}", True, env).files(tree))

    def weigh() -> dict[str, float]:
        scores: defaultdict[str, float] = defaultdict(float)
        for found in groups + [[name for name in names if word in name.lower()] for word in words]:
            for name in found:
                scores[name] += math.log(1 + len(names) / len(found))
        return scores

    return await anyio.to_thread.run_sync(weigh)
