"""Is one head enough for a layer? The best head is chosen on one half of the items and scored on the other."""

import numpy as np
import pandas as pd

from ablation_hooks.analysis.effects import estimates, judged
from ablation_hooks.analysis.measures import all_or_nothing, available_measures
from ablation_hooks.analysis.profiles import deal
from ablation_hooks.analysis.scores import Block, Scores, positions
from ablation_hooks.analysis.sections import Absent
from ablation_hooks.analysis.settings import FEWEST_CLUSTERS, Settings

_KEYS = ["language", "layer"]


def best_head_table(scores: Scores, effects: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    if not len(columns := scores.columns("all-but-one")):
        raise Absent("The run has no all-but-one grid. Add it with --grid all-but-one.")
    blocks = {language: block.take(columns=columns) for language, block in scores.languages.items()}
    present = np.zeros((scores.clusters, len(blocks)), bool)
    for index, block in enumerate(blocks.values()):
        present[block.clusters[~np.isnan(block.score[:, 1:]).all(axis=1)], index] = True
    blocks = {name: blocks[name] for name, count in zip(blocks, present.sum(axis=0), strict=True) if count > 1}
    if present.sum(axis=0).max() < FEWEST_CLUSTERS:
        raise Absent(f"Choosing a head and scoring it apart needs {FEWEST_CLUSTERS} clusters of items or more.")

    # One split serves every language: a head chosen for all of them has then seen no translation of a scored item.
    # Only this grid's clusters are dealt, or more items in another grid would change the split, and so the verdicts.
    used, half = present.any(axis=1), np.full(scores.clusters, -1)
    half[used] = deal(present[used], 2, np.random.default_rng(settings.seed))[0]
    choosing, scoring = (_half(blocks, half == side) for side in (0, 1))
    place = pd.DataFrame(positions(scores.names(columns)))
    measures, binary = (
        [name for name in available_measures(scores) if name in ("accuracy", "logprob")],
        all_or_nothing(scores),
    )
    first = {name: estimates(choosing, scores.clusters, name, binary).join(place, on="column") for name in measures}
    tables = []
    for measure in measures:
        # Heads often tie in accuracy; the finest measure decides between them.
        chosen = _best(first[measure].assign(tie=first[measures[-1]]["estimate"]))
        scored = estimates(scoring, scores.clusters, measure, binary)
        table = judged(chosen[[*_KEYS, "head", "column"]].merge(scored), settings.margins[measure])
        # A head that does better alone is enough too, so only the harmful side of the margin counts.
        enough = (table["clusters"] >= FEWEST_CLUSTERS) & (table["inner_low"] > -settings.margins[measure])
        table["verdict"] = np.select([enough, table["direction"] == "hurts"], ["dispensable", "matters"], "undecided")
        whole = effects[effects["measure"] == measure]
        optimistic = _best(whole[whole["grid"] == "all-but-one"].assign(tie=0))
        emptied = whole[whole["grid"] == "layer"]
        for other, names in (
            (optimistic, {"head": "same_items_head", "estimate": "same_items"}),
            (emptied, {"estimate": "no_heads", "low": "no_heads_low", "high": "no_heads_high"}),
        ):
            table = table.merge(other[[*_KEYS, *names]].rename(columns=names), how="left", on=_KEYS)
        tables.append(table.rename(columns={"estimate": "held_out"}).assign(measure=measure))
    return pd.concat(tables, ignore_index=True)


def _half(blocks: dict[str, Block], clusters: np.ndarray) -> dict[str, Block]:
    return {name: block.take(rows) for name, block in blocks.items() if (rows := clusters[block.clusters]).any()}


def _best(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values(["estimate", "tie"], ascending=False, kind="stable").drop_duplicates(_KEYS).sort_index()
