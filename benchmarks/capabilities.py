"""How often the right capability switches itself on, with the product's own chooser and the default model.

    python benchmarks/capabilities.py TAP_FOLDER PROMPTS.jsonl

Each line of the file is {"prompt": "...", "capability": "name" or null}. Right and wrong are shares of the prompts
that name a capability, and false is a share of the others. Every domain's capabilities compete.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import anyio
import numpy as np
from fitting import NOBODY, Caps, Cases, Floats, Integers, cross_validate, figures, fit

from octomind_acp.agents.capabilities import list_capabilities
from octomind_acp.agents.taps import Tap
from octomind_acp.features.capabilities.index import ORDINARY, WEIGHTS, CapabilityIndex, query
from octomind_acp.semantic.embedder import EmbedderConfig, Embedders
from octomind_acp.semantic.model import DEFAULT

CAPS, WORDS_CAPS = Caps(wrong=0.04, false=0.025), Caps(wrong=0.02, false=0.0125)
FOLDS, SHUFFLES, WAIT = 10, 10, 30


async def shipped(
    title: str, chooser: CapabilityIndex, prompts: Sequence[str], names: list[str], labels: Integers
) -> None:
    picks, times = [], []
    for prompt in prompts:
        start = time.perf_counter()
        winner = (await chooser.rank(prompt, WAIT)).winner
        times.append(1000 * (time.perf_counter() - start))
        picks.append(names.index(winner.key) if winner else NOBODY)
    print(f"{title:30}{figures(np.array(picks), labels)}   median {statistics.median(times):.1f} ms")


async def scores(chooser: CapabilityIndex, prompts: Sequence[str], keys: Sequence[str]) -> Floats:
    rows = [dict((await chooser.matcher.rank(query(prompt), WAIT)).matches) for prompt in prompts]
    return np.array([[row.get(key, 0) for key in keys] for row in rows])


def validated(title: str, cases: Cases, caps: Caps, weights: Floats | None = None) -> None:
    """A capability's prompts stay in one fold, so it is scored by numbers that never saw it."""
    picks, labels = [], cases.labels
    for seed in range(SHUFFLES):
        shuffle = np.random.default_rng(seed).permutation
        groups = np.where(labels == NOBODY, shuffle(len(labels)), shuffle(cases.features.shape[1])[labels]) % FOLDS
        picks.append(cross_validate(cases, groups.tolist(), caps, weights))
    fitted = fit(cases, caps, weights)
    print(f"{title:30}{figures(np.concatenate(picks), np.tile(labels, SHUFFLES))}")
    print(f"{'  fitted to all':30}weights {fitted.weights.round(2)}, {fitted.threshold}")


async def measure(tap: Path, labelled: Path, data_dir: Path) -> None:
    capabilities, faults = list_capabilities([Tap("measured/tap", tap)], {})
    names = [name for name, capability in capabilities.items() if capability.triggers]
    rows = [json.loads(line) for line in labelled.read_text("utf-8-sig").splitlines() if line.strip()]
    if unknown := {row["capability"] for row in rows} - {None, *names}:
        raise SystemExit("\n".join([f"{tap} has no triggers for {', '.join(sorted(unknown))}", *faults]))
    prompts, keys = [row["prompt"] for row in rows], [*names, *ORDINARY]
    labels = np.array([names.index(row["capability"]) if row["capability"] else NOBODY for row in rows])
    print(f"{len(names)} capabilities, {len(rows)} prompts, of which {(labels == NOBODY).sum()} fit none")
    async with anyio.create_task_group() as tasks:
        embedders = Embedders(tasks.start_soon)
        full, words = (
            CapabilityIndex(embedders.get(EmbedderConfig(model, data_dir, os.environ), print))
            for model in (DEFAULT, "none")
        )
        full.update(capabilities)
        words.update(capabilities)
        if not await full.matcher.collections[0].filled():
            raise RuntimeError(f"{DEFAULT} is not to be had")
        await shipped("As shipped", full, prompts, names, labels)
        await shipped("Words alone, as shipped", words, prompts, names, labels)
        by_both, by_words = await scores(full, prompts, keys), await scores(words, prompts, keys)
        tasks.cancel_scope.cancel()
    features = np.stack([(by_both - by_words) / WEIGHTS.views[0].weight, by_words / WEIGHTS.words_weight], axis=-1)
    validated("Cross-validated", Cases(features, labels, len(ORDINARY)), CAPS)
    alone = Cases(features[..., 1:], labels, len(ORDINARY))
    validated("Words alone, cross-validated", alone, WORDS_CAPS, np.array([WEIGHTS.words_weight]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tap", type=Path)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--data-dir", type=Path, help="keeps the model and vectors between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(measure, arguments.tap, arguments.prompts, arguments.data_dir or Path(scratch))
