"""Cosines that skills name for upstream's model, as cosines of the default model's pinned revision."""

# On model-labelled prompts, unrelated requests mostly score under 0.48, and the median paraphrase about 0.56.
SEMANTIC_FLOOR = 0.5  # upstream's 0.68
SEMANTIC_LEAD = 0.05  # upstream's 0.05

_UPSTREAM_FLOOR = 0.68


def our_threshold(upstream: float) -> float:
    """Two straight lines, which keep 0 and 1 where they are and take upstream's default to ours."""
    if upstream <= _UPSTREAM_FLOOR:
        return SEMANTIC_FLOOR * (upstream / _UPSTREAM_FLOOR)
    return SEMANTIC_FLOOR + (1 - SEMANTIC_FLOOR) * (upstream - _UPSTREAM_FLOOR) / (1 - _UPSTREAM_FLOOR)
