"""Finds the model that `[matcher] model` names, and its files. It loads nothing and asks no server."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from octomind_acp.core.errors import UserError

# Its float32 weights: quantised ones score differently from one CPU to the next.
DEFAULT = "Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9"
GRAPHS = ("onnx/model.onnx", "model.onnx")
TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
POOLING = "1_Pooling/config.json"
EXTRAS = ("config.json", "special_tokens_map.json", POOLING)

CANNOT_RUN = "fastembed is not installed for this version of Python"
HOW_TO_DOWNLOAD = "`octomind doctor --download` fetches it"

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?", re.ASCII)


class Files(NamedTuple):
    """Says where a model is on this machine."""

    folder: Path
    revision: str  # changes with the weights
    repacked: Path  # where the copy that needs less memory belongs


class Model(NamedTuple):
    """An embedding model, which may not have been downloaded yet."""

    name: str  # on the hub, or a folder
    revision: str  # empty for a folder
    env: Mapping[str, str]

    @property
    def offline(self) -> bool:
        return self.env.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")

    @property
    def hub_cache(self) -> Path:
        return self._cache("HF_HUB_CACHE", "hub")

    @property
    def assets_cache(self) -> Path:
        return self._cache("HF_ASSETS_CACHE", "assets")

    def files(self) -> Files | None:
        with suppress(OSError, ValueError):
            folder = self._snapshot() if self.revision else Path(self.name)
            if graph := graph_in(folder):
                found = [(folder / name).stat() for name in (graph, *TOKENIZER)]
                signature = [(each.st_size, each.st_mtime_ns) for each in found]
                revision = folder.name if self.revision else _digest((folder, signature))
                return Files(folder, revision, self.assets_cache / "octomind" / "v1" / _digest(folder) / revision)
        return None

    def _snapshot(self) -> Path:
        repository = self.hub_cache / f"models--{self.name.replace('/', '--')}"
        branch = repository / "refs" / self.revision
        return repository / "snapshots" / (branch.read_text("ascii").strip() if branch.is_file() else self.revision)

    def _cache(self, variable: str, name: str) -> Path:
        """Find a cache folder as huggingface_hub would, which takes 300 ms and 30 MB to import."""
        caches = self.env.get("XDG_CACHE_HOME") or "~/.cache"
        home = self.env.get("HF_HOME") or os.path.join(caches, "huggingface")
        return Path(os.path.expanduser(self.env.get(variable) or os.path.join(home, name))).absolute()


def named_model(setting: str, env: Mapping[str, str]) -> Model | None:
    """Return the model for a setting, or None for "none". Raises UserError if it is no hub name or model folder."""
    setting = setting.strip() or DEFAULT
    if setting.lower() == "none":
        return None
    if found := _HUB_NAME.fullmatch(setting):
        return Model(found[1], found[2] or "main", env)
    folder = Model(os.path.expanduser(setting), "", env)
    if not os.path.isabs(folder.name):
        raise UserError(f'[matcher] model must be "owner/name", the full path of a folder or "none", not "{setting}"')
    if not folder.files():
        raise UserError(f"[matcher] model: {folder.name} must hold {' or '.join(GRAPHS)}, {' and '.join(TOKENIZER)}")
    return folder


def can_run() -> bool:
    return find_spec("fastembed") is not None


def graph_in(folder: Path) -> str | None:
    return next((name for name in GRAPHS if (folder / name).is_file()), None)


def _digest(value: object) -> str:
    import hashlib  # 4 MB that the child has no room for while it repacks

    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
