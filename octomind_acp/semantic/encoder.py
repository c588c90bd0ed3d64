"""In the child: the model, which turns texts into vectors of length one."""

import ctypes
import json
import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from numpy.typing import NDArray

from octomind_acp.semantic.model import POOLING, graph_in

_TOKENS = 256
_NAME = "octomind/matcher"


class Encoder:
    """Two threads may use it at once."""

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
        self._tokenizer = tokenizer = self._model.model.tokenizer  # type: ignore[attr-defined]
        tokenizer.enable_truncation(max_length=min(_TOKENS, tokenizer.truncation["max_length"]))
        self._pages = _MappedWeights(folder / "weights")
        self.width = self.encode(["warm up"]).shape[1]

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = np.array(list(self._model.embed([_whole(text) for text in texts])), np.float32)
        self._pages.release()
        return vectors

    def tokens(self, text: str) -> tuple[int, ...]:
        """All that the model sees of a text."""
        return tuple(self._tokenizer.encode(_whole(text)).ids)


def _whole(text: str) -> str:
    """The tokenizer refuses a lone surrogate."""
    return text.encode(errors="replace").decode()


class _MappedWeights:
    """On Linux, hands back the pages of the vocabulary's table. A text reads a few rows, but they add up to 47 MB."""

    def __init__(self, file: Path) -> None:
        self._ranges: list[tuple[ctypes.c_void_p, ctypes.c_size_t]] = []
        if sys.platform == "linux":
            self._libc = ctypes.CDLL(None)
            with suppress(OSError), open(file, "rb") as weights:
                os.fsync(weights)  # pages that are not yet written cannot be let go
                for start, length, offset in _large_mappings(file):
                    self._ranges.append((ctypes.c_void_p(start), ctypes.c_size_t(length)))
                    # A file just written or read ahead is cached in huge pages, and one row would map 2 MB.
                    for advice in (mmap.MADV_RANDOM, mmap.MADV_DONTNEED):
                        self._libc.madvise(*self._ranges[-1], advice)
                    os.posix_fadvise(weights.fileno(), offset, length, os.POSIX_FADV_DONTNEED)

    def release(self) -> None:
        if sys.platform == "linux":
            for start, length in self._ranges:
                self._libc.madvise(start, length, mmap.MADV_DONTNEED)


def _large_mappings(file: Path) -> Iterator[tuple[int, int, int]]:
    """The address, length and place in the file of each."""
    ending = b" " + bytes(file.resolve())
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, _, offset, *_ = line.split()
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        if line.endswith(ending) and end - start > 2**23:
            yield start, end - start, int(offset, 16)
