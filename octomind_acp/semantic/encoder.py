"""In the child: the model, which turns texts into vectors of length one."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from octomind_acp.semantic.model import POOLING, graph_in

_TOKENS = 256


class Encoder:
    """Runs a sentence-embedding model in ONNX format. Two threads may use it at once."""

    def __init__(self, folder: Path) -> None:
        pooling = json.loads((folder / POOLING).read_bytes()) if (folder / POOLING).is_file() else {}
        self._first_token_only = bool(pooling.get("pooling_mode_cls_token"))
        self._tokenizer = _load_tokenizer(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        self._session = onnxruntime.InferenceSession(f"{folder}/{graph_in(folder)}", options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.width = self.encode(["warm up"]).shape[1]

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Returns a row for each text. Each is run alone, since on one thread a batch only adds padding."""
        vectors = np.array([self._embed(text) for text in texts])
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.array(vectors / np.maximum(lengths, 1e-12), np.float32)

    def tokens(self, text: str) -> tuple[int, ...]:
        """Returns all that the model sees of a text."""
        whole = text.encode(errors="replace").decode()  # the tokenizer refuses a lone surrogate
        return tuple(self._tokenizer.encode(whole).ids)

    def _embed(self, text: str) -> NDArray[np.float64]:
        ids = np.array([self.tokens(text)], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        rows = np.atleast_2d(output[0])  # one for each token, or just one if the model pools by itself
        return np.array((rows[:1] if self._first_token_only else rows).mean(axis=0, dtype=np.float64))


def _load_tokenizer(folder: Path) -> Any:
    """Returns the model's tokenizer, set to cut a long text and to pad none."""
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    stated = [settings.get(name) for name in ("model_max_length", "max_length")]
    limit = min([_TOKENS, *(each for each in stated if isinstance(each, int) and each > 0)])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    side = settings.get("truncation_side") or (tokenizer.truncation.direction if tokenizer.truncation else "right")
    tokenizer.truncation, tokenizer.padding = Truncation(max_length=limit, direction=side), None
    return tokenizer.compile()
