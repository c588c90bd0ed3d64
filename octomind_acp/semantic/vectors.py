"""Stores vectors at one byte a number, and computes their cosines with a query. It runs in the embedding process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]  # of `row_type`
_BLOCK = 512  # rows


def row_type(width: int) -> np.dtype[Any]:
    return np.dtype([("slot", "<i4"), ("scale", "<f4"), ("vector", "i1", width)])


def to_rows(vectors: NDArray[np.float32]) -> Rows:
    """Quantise vectors to bytes, which moves a cosine by about 0.0004."""
    rows = np.zeros(len(vectors), row_type(vectors.shape[1]))
    steps = np.rint(vectors * 127 / np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-9))
    rows["vector"], rows["scale"] = steps, 1 / np.maximum(np.linalg.norm(steps, axis=1), 1)
    return rows


def centroid(rows: Rows) -> Rows:
    return to_rows((rows["vector"] * rows["scale"][:, None]).mean(axis=0, keepdims=True))


class VectorStore:
    """Holds each collection's vectors in blocks that never change, so one thread can query while another adds."""

    def __init__(self) -> None:
        self._blocks: dict[int, list[Rows]] = {}

    def add(self, collection: int, rows: Rows) -> None:
        blocks = self._blocks.get(collection, [])
        if blocks and len(blocks[-1]) < _BLOCK:
            blocks, rows = blocks[:-1], np.concatenate([blocks[-1], rows])
        self._blocks[collection] = [*blocks, rows]

    def drop(self, slots: Sequence[int]) -> None:
        gone = np.array(slots)
        for collection, blocks in list(self._blocks.items()):
            kept = (block[~hit] if (hit := np.isin(block["slot"], gone)).any() else block for block in blocks)
            self._blocks[collection] = [block for block in kept if len(block)]
            if not self._blocks[collection]:
                del self._blocks[collection]

    def cosines(
        self,
        collection: int,
        query: NDArray[np.float32],
        best: int,
        among: list[int] | None,
        gone: list[int],
        limit: int,
    ) -> list[tuple[int, float]]:
        """Return each slot with the mean of its `best` highest cosines, the highest first."""
        if not (blocks := self._blocks.get(collection)):
            return []
        slots = np.concatenate([block["slot"] for block in blocks])
        scores = np.concatenate([block["vector"].astype(np.float32) @ query * block["scale"] for block in blocks])
        wanted = ~np.isin(slots, gone) & (among is None or np.isin(slots, among))
        slots, scores = _pooled(slots[wanted], scores[wanted], best)
        chosen = np.argpartition(-scores, limit)[:limit] if 0 < limit < len(scores) else np.arange(len(scores))
        chosen = chosen[np.argsort(-scores[chosen], kind="stable")]
        return list(zip(slots[chosen].tolist(), scores[chosen].tolist(), strict=True))


def _pooled(slots: NDArray[Any], scores: NDArray[Any], best: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Reduce the scores of each slot, whose rows are adjacent, to the mean of the `best` highest."""
    first = np.diff(slots, prepend=-1) != 0
    if first.all():
        return slots, scores
    starts, group = np.flatnonzero(first), np.cumsum(first) - 1
    if best == 1:
        return slots[starts], np.maximum.reduceat(scores, starts)
    counted = np.arange(len(slots)) - starts[group] < best
    in_order = scores[np.lexsort((-scores, group))]
    return slots[starts], np.bincount(group[counted], in_order[counted]) / np.bincount(group[counted])
