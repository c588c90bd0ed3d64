"""Turns texts into vectors of length one with fastembed. It runs in the embedding process."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from numpy.typing import NDArray

from octomind_acp.semantic.model import POOLING, graph_in

_MAX_TOKENS = 256
_NAME = "octomind/matcher"


class Encoder:
    """Runs the sentence-embedding model in a folder. A process can have one, and two threads may use it at once."""

    def __init__(self, folder: Path) -> None:
        stated = json.loads((folder / POOLING).read_bytes()) if (folder / POOLING).is_file() else {}
        pooling = PoolingType.CLS if stated.get("pooling_mode_cls_token") else PoolingType.MEAN
        TextEmbedding.add_custom_model(_NAME, pooling, True, ModelSource(hf=_NAME), 0, graph_in(folder) or "")
        self._model = TextEmbedding(
            _NAME,
            cache_dir=str(folder),
            threads=1,
            providers=["CPUExecutionProvider"],
            specific_model_path=str(folder),
            enable_cpu_mem_arena=False,
        )
        # fastembed has no option for the length, and does not document this attribute, so its version is pinned.
        self._tokenizer = tokenizer = self._model.model.tokenizer  # type: ignore[attr-defined]
        tokenizer.enable_truncation(max_length=min(_MAX_TOKENS, tokenizer.truncation["max_length"]))
        self.width = self.encode(["warm up"]).shape[1]

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return np.array(list(self._model.embed([_without_surrogates(text) for text in texts])), np.float32)

    def tokens(self, text: str) -> tuple[int, ...]:
        """Return all that the model sees of a text."""
        return tuple(self._tokenizer.encode(_without_surrogates(text)).ids)


def _without_surrogates(text: str) -> str:
    """Replace lone surrogates, which the tokenizer refuses."""
    return text.encode(errors="replace").decode()
