"""How often the first stage hands a brief to the right specialist, with the product's own code and default model.

    python benchmarks/routing.py                          # the built-in tap, on routing_briefs.jsonl
    python benchmarks/routing.py TAP_FOLDER BRIEFS.jsonl

Each line is {"domain": "...", "brief": "...", "agent": "tag" or null}. routing_briefs.jsonl is model-written and
model-labelled. Right and wrong are shares of the briefs that name an agent, and false is a share of the others.
With several domains, the weights and cuts are also fitted afresh for each, on the other domains only.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import anyio
import numpy as np
from fitting import NOBODY, Caps, Cases, Floats, Integers, cross_validate, figures, fit

from octomind_acp.agents.taps import BUILT_IN, Tap
from octomind_acp.cli.taps.route import candidates
from octomind_acp.cli.taps.route_lines import Line, read_lines
from octomind_acp.config.loading import load_config
from octomind_acp.features.delegation.agent_index import DESCRIPTION_WEIGHT, WEIGHTS, AgentIndex
from octomind_acp.semantic.embedder import EmbedderConfig, Embedders
from octomind_acp.semantic.model import DEFAULT

# A higher floor would suit long prompts, and shut out catalogues with short ones.
CAPS, EARLY_CAPS = Caps(wrong=0.007, false=0.1, floor=7), Caps(wrong=0.007, false=0.1, floor=3)
WAIT = 30
CLAIMS, PASSAGES, WORDS, BREVITY, DESCRIPTION = range(5)


async def signals(roster: AgentIndex, tags: Sequence[str], brief: str) -> Floats:
    """Candidate x signal."""
    asked = roster.excerpt(brief).text
    claims, passages, descriptions = [
        await collection.cosines(asked, WAIT) or {} for collection in (*roster.matcher.collections, roster.descriptions)
    ]
    columns = claims, passages, roster.matcher.word_scores(asked), roster.brevity, descriptions
    return np.array([[column.get(tag, 0) for column in columns] for tag in tags])


def validated(title: str, cases: Cases, groups: list[int], caps: Caps, weights: Floats | None = None) -> None:
    fitted = fit(cases, caps, weights)
    print(f"{title:34}{figures(cross_validate(cases, groups, caps, weights), cases.labels)}")
    print(f"{'  fitted to all':34}weights {fitted.weights.round(2)}, {fitted.threshold}")


def refit(rows: Sequence[Floats], labels: Integers, groups: list[int]) -> None:
    widest = max(map(len, rows))
    table = np.array([np.pad(row, ((0, widest - len(row)), (0, 0)), constant_values=-1) for row in rows])
    full = Cases(table[..., :DESCRIPTION], labels)
    validated("Domain left out", full, groups, CAPS)
    places = []
    for group in set(groups):
        out = np.equal(groups, group)
        scored = full.where(out & (labels != NOBODY))
        scores = scored.features @ fit(full.where(~out), CAPS).weights
        places += list((scores > scores[np.arange(len(scores)), scored.labels, None]).sum(axis=1))
    print(f"{'  top one, top five':34}{np.less(places, 1).mean():.1%}, {np.less(places, 5).mean():.1%}")
    early, weights = Cases(table[..., [DESCRIPTION, WORDS]], labels), [DESCRIPTION_WEIGHT, WEIGHTS.words_weight]
    validated("Descriptions and words, left out", early, groups, EARLY_CAPS, np.array(weights))
    alone = Cases(table[..., [WORDS]], labels)
    validated("Words alone, left out", alone, groups, EARLY_CAPS, np.array([WEIGHTS.words_weight]))


async def measure(tap: Tap, lines: Sequence[Line], scratch: Path, data_dir: Path) -> None:
    if tap != BUILT_IN:
        register = f'[[taps]]\nname = "{tap.name}"\nlocal_path = {json.dumps(str(tap.folder))}\n'
        (scratch / "taps.toml").write_text(register, "utf-8")
    config = load_config({"OCTOMIND_DATA_DIR": str(scratch)})
    rows, labels, groups, picks, close, times = [], [], [], [], [], []
    async with anyio.create_task_group() as tasks:
        roster = AgentIndex(Embedders(tasks.start_soon).get(EmbedderConfig(DEFAULT, data_dir, os.environ), print))
        for group, domain in enumerate(dict.fromkeys(line.domain for line in lines if line.domain)):
            roster.update(agents := candidates(domain, config, tap))
            if not await roster.filled():
                raise RuntimeError(f"{DEFAULT} is not to be had")
            tags = [agent.tag for agent in agents]
            for line in (line for line in lines if line.domain == domain):
                start = time.perf_counter()
                ranking = await roster.rank(line.text)
                times.append(1000 * (time.perf_counter() - start))
                picks.append(tags.index(ranking.winner.key) if ranking.winner else NOBODY)
                close += [line.label in dict(ranking.matches[:5])] if line.label else []
                rows.append(await signals(roster, tags, line.text))
                labels.append(tags.index(line.label) if line.label else NOBODY)
                groups.append(group)
        tasks.cancel_scope.cancel()
    print(f"{'As shipped':34}{figures(np.array(picks), np.array(labels))}   top five {np.mean(close):.1%}")
    print(f"{'  a brief takes':34}median {np.median(times):.1f} ms, 95% under {np.percentile(times, 95):.1f} ms")
    if len(set(groups)) > 1:
        refit(rows, np.array(labels), groups)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tap", type=Path, nargs="?")
    parser.add_argument("briefs", nargs="?", default=str(Path(__file__).with_name("routing_briefs.jsonl")))
    parser.add_argument("--data-dir", type=Path, help="keeps the vectors between runs")
    arguments = parser.parse_args()
    measured = Tap("measured/tap", arguments.tap.absolute()) if arguments.tap else BUILT_IN
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(measure, measured, read_lines(arguments.briefs), Path(folder), arguments.data_dir or Path(folder))
