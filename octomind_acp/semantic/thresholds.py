"""Converts the cosine thresholds that skills give for upstream's model to those of our default model."""

# On model-labelled prompts, unrelated requests mostly score under 0.48, and the median paraphrase about 0.56.
SEMANTIC_FLOOR = 0.5  # upstream's 0.68
SEMANTIC_LEAD = 0.05  # upstream's 0.05

_UPSTREAM_FLOOR = 0.68


def our_threshold(upstream: float) -> float:
    """Map a threshold piecewise linearly, so that 0 and 1 stay and upstream's default becomes ours."""
    if upstream <= _UPSTREAM_FLOOR:
        return SEMANTIC_FLOOR * (upstream / _UPSTREAM_FLOOR)
    return SEMANTIC_FLOOR + (1 - SEMANTIC_FLOOR) * (upstream - _UPSTREAM_FLOOR) / (1 - _UPSTREAM_FLOOR)
