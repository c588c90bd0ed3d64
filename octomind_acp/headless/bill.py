"""What a run cost, split into input and output."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from octomind_acp.core.events import Spent
from octomind_acp.providers.prices import Prices


class Bill(NamedTuple):
    """In US dollars; None is unknown. `input` includes reading and writing the cache."""

    total: float | None
    input: float | None
    output: float | None

    def line(self) -> str:
        total, taken, given = ("unknown" if cost is None else f"${cost:.5f}" for cost in self)
        return f"· cost {total} · input {taken} · output {given}"


async def bill_for(requests: Sequence[Spent], prices: Prices) -> Bill:
    if any(spent.cost is None for spent in requests):
        return Bill(None, None, None)
    total, inputs = math.fsum(spent.cost or 0 for spent in requests), []
    for spent in requests:
        listed = (await prices.quote(spent.model, spent.usage)).cost
        # A provider that names its own total does not say how it splits, unless that total is the listed one.
        if listed is None or not math.isclose(listed, spent.cost or 0, rel_tol=1e-6):
            return Bill(total, None, None)
        inputs.append((await prices.quote(spent.model, replace(spent.usage, output=0, reasoning=0))).cost or 0)
    return Bill(total, math.fsum(inputs), max(0.0, total - math.fsum(inputs)))
