"""The model with no head ablated, and whether it is above chance."""

from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from ablation_hooks.analysis.intervals import Totals, bounded_interval, log_interval, t_interval, wilson_interval
from ablation_hooks.analysis.measures import MacroF1, available_measures, weights_of
from ablation_hooks.analysis.scores import Block, ItemScores
from ablation_hooks.analysis.settings import OVERALL, Measure
from ablation_hooks.errors import UserError

_OF_CHANCE, _OF_THE_REST = 0.15, 0.1


def baseline_table(scores: ItemScores) -> pd.DataFrame:
    blocks = {language: block.take(columns=np.empty(0, int)) for language, block in scores.languages.items()}
    pools = {language: [block] for language, block in blocks.items()} | {OVERALL: list(blocks.values())}
    measures, row = available_measures(scores), _of_metrics if scores.metrics else _of_classifier
    return pd.DataFrame([{"language": name} | row(pool, scores, measures) for name, pool in pools.items()])


def _of_metrics(blocks: list[Block], scores: ItemScores, measures: Mapping[str, Measure]) -> dict[str, Any]:
    def totals(block: Block, measure: Measure) -> Totals:
        assert block.metrics is not None and block.weights is not None
        values = block.metrics[measure.name] - measure.lowest * block.weights[measure.name][:, None]
        return Totals.of(values / measure.scale, block.clusters, scores.clusters, weights_of(block, measure))

    row: dict[str, Any] = {}
    for name, measure in measures.items():
        own = reduce(add, (totals(block, measure) for block in blocks))
        row = row or {"n": own.n[0], "clusters": own.clusters[0]}
        ends = wilson_interval(own) if measure.moves == "flips" else t_interval(own.mean, own.error, own.df)[:2]
        for column, value in zip((name, f"{name}_low", f"{name}_high"), (own.mean, *ends), strict=True):
            if column in row:
                raise UserError(f"The metric `{name}` clashes with the baselines' column `{column}`. Rename it.")
            row[column] = measure.lowest + measure.scale * value[0]
    return row


def _of_classifier(blocks: list[Block], scores: ItemScores, measures: Mapping[str, Measure]) -> dict[str, Any]:
    clusters = np.concatenate([block.clusters for block in blocks])

    def totals(values: list[Any]) -> Totals:
        return Totals.of(np.concatenate(values), clusters, scores.clusters)

    score = totals([block.score for block in blocks])
    binary = measures["accuracy"].moves == "flips"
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
    # With enough items any model clears chance, so it must also lead by something.
    least = row["chance"] + min(_OF_CHANCE * row["chance"], _OF_THE_REST * (1 - row["chance"]))
    return row | {"at_chance": bool(row["low"] <= row["chance"] or row["accuracy"] < least)}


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
