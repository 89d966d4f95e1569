"""The model with no head ablated, and whether it is above chance."""

from typing import Any

import numpy as np
import pandas as pd

from ablation_hooks.analysis.intervals import Totals, bounded_interval, log_interval, wilson_interval
from ablation_hooks.analysis.measures import MacroF1, all_or_nothing, available_measures
from ablation_hooks.analysis.scores import Block, ItemScores
from ablation_hooks.analysis.settings import OVERALL


def baseline_table(scores: ItemScores) -> pd.DataFrame:
    blocks = {language: block.take(columns=np.empty(0, int)) for language, block in scores.languages.items()}
    pools = {language: [block] for language, block in blocks.items()} | {OVERALL: list(blocks.values())}
    measures, binary = available_measures(scores), all_or_nothing(scores)
    return pd.DataFrame([{"language": name} | _row(pool, scores, measures, binary) for name, pool in pools.items()])


def _row(blocks: list[Block], scores: ItemScores, measures: list[str], binary: bool) -> dict[str, Any]:
    clusters = np.concatenate([block.clusters for block in blocks])

    def totals(values: list[Any]) -> Totals:
        return Totals.of(np.concatenate(values), clusters, scores.clusters)

    score = totals([block.score for block in blocks])
    low, high = wilson_interval(score) if binary else bounded_interval(score, lowest=0)[:2]
    row = {"n": score.n[0], "clusters": score.clusters[0], "accuracy": score.mean[0], "low": low[0], "high": high[0]}
    row |= {f"{measure}{end}": np.nan for measure in ("macro_f1", "logprob") for end in ("", "_low", "_high")}
    row["chance"] = np.nan
    if "macro_f1" in measures:
        pooled = MacroF1(blocks)
        f1 = totals([pooled.values(block) for block in blocks])
        low, high = wilson_interval(f1)
        row |= {"macro_f1": f1.mean[0], "macro_f1_low": low[0], "macro_f1_high": high[0]}
        row["chance"] = _chance(blocks, len(scores.labels))
    if "logprob" in measures:
        logprob = totals([block.logprob for block in blocks])
        loss = log_interval(-logprob.mean, logprob.error, logprob.df)
        row |= {"logprob": logprob.mean[0], "logprob_low": -loss.high[0], "logprob_high": -loss.low[0]}
    return row | {"at_chance": bool(row["low"] <= row["chance"])}


def _chance(blocks: list[Block], labels: int) -> float:
    """Always naming the commonest label is at chance by this measure, however unbalanced the labels."""
    gold, predicted = (
        np.concatenate([getattr(block, name).ravel() for block in blocks]).astype(int) + 1
        for name in ("label", "prediction")
    )
    choices = np.concatenate([np.zeros(len(b.items)) if b.choices is None else b.choices for b in blocks])
    if gold.min() == gold.max():
        # Where the right answer is always listed first, dealing the predictions anew would change nothing.
        return float(np.mean(1 / choices)) if choices.all() else np.nan
    # A prediction can only go to an item with as many choices.
    hits = [
        np.bincount(predicted[alike], minlength=labels + 1)[gold[alike]].mean()
        for alike in (choices == count for count in np.unique(choices))
    ]
    return float(sum(hits) / len(gold))
