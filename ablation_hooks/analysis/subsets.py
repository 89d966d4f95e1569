"""Effects on some of the items: those with one gold label, or with one value of a column."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from ablation_hooks.analysis.blocks import natural_order
from ablation_hooks.analysis.effects import ROW, by_grid, estimates, judged
from ablation_hooks.analysis.intervals import Totals, q_values, t_interval
from ablation_hooks.analysis.measures import all_or_nothing, available_measures, changes
from ablation_hooks.analysis.scores import Block, ItemScores
from ablation_hooks.analysis.sections import Absent
from ablation_hooks.analysis.settings import FEWEST_CLUSTERS, FROM_LOGPROB, OVERALL, AnalysisSettings

MOST_SUBSETS = 200
_OPPOSED = 3
"""A change in recall is large from this many margins of accuracy, if it also exceeds the change in accuracy."""


def label_table(scores: ItemScores, settings: AnalysisSettings, at_chance: Collection[str]) -> pd.DataFrame:
    labels = [block.label for block in scores.languages.values() if block.label is not None]
    if len(labels) < len(scores.languages):
        raise Absent("Recall needs each item's `label` and `prediction`.")
    if not 1 < (count := len(np.unique(np.concatenate(labels)))) <= MOST_SUBSETS:
        raise Absent(f"Recall is given for 2 to {MOST_SUBSETS} gold labels; the items have {count:,}.")
    margin, tables = settings.margins["accuracy"], []
    for grid, blocks, place in by_grid(scores):
        lean = {name: _accuracy_only(block) for name, block in blocks.items()}
        table = judged(_split(lean, "label", scores.labels, scores, "accuracy", at_chance), margin)
        rows = [table[key] for key in ROW]
        accuracy = (table["estimate"] * table["n"]).groupby(rows).transform("sum") / table["n"].groupby(rows).transform(
            "sum"
        )
        large = (table["verdict"] == "matters") & (
            table["estimate"].abs() >= np.maximum(accuracy.abs(), _OPPOSED * margin)
        )
        falls, rises = (
            (large & (table["direction"] == way)).groupby(rows).transform("any") for way in ("hurts", "helps")
        )
        tables.append(table.join(place, on="column").assign(grid=grid, opposed=large & falls & rises))
    return pd.concat(tables).rename(columns={"value": "label"})


def column_table(
    scores: ItemScores, settings: AnalysisSettings, at_chance: Collection[str], effects: pd.DataFrame
) -> pd.DataFrame:
    """`calibrated` keeps the fit to all of a language's items, and has the rows that it has in `effects`."""
    if settings.by is None:
        raise Absent("No column was named. Split the effects by one with --by, or `by=`.")
    wanted = (settings.measure, "accuracy", "logprob", "calibrated")
    keys, tables = ["measure", "language", "condition"], []
    for grid, blocks, place in by_grid(scores):
        for measure in (name for name in available_measures(scores) if name in wanted):
            table = _split(blocks, "subset", scores.subsets, scores, measure, at_chance).join(place, on="column")
            table = judged(table.assign(measure=measure).merge(effects[keys]), settings.margins.get(measure))
            able = [block for name, block in blocks.items() if name not in at_chance]
            table = table.merge(_against_the_rest(able, scores, measure), how="left", on=[*ROW, "value"])
            tables.append(table.assign(grid=grid, column=settings.by))
    return pd.concat(tables)


def _accuracy_only(block: Block) -> Block:
    return Block(
        block.items,
        block.clusters,
        block.score,
        block.label,
        estimated=block.estimated,
        audited=block.audited,
        estimate=block.estimate,
    )


def _split(
    blocks: Mapping[str, Block],
    field: str,
    names: Sequence[str],
    scores: ItemScores,
    measure: str,
    at_chance: Collection[str],
) -> pd.DataFrame:
    """`estimates` for the items with each value of a field of the blocks."""
    binary, tables = all_or_nothing(scores), []
    for code in sorted(
        range(len(names)),
        key=lambda code: natural_order(names[code]) if names[code].isdigit() else (np.inf, names[code]),
    ):
        own = {
            name: block.take(rows) for name, block in blocks.items() if (rows := getattr(block, field) == code).any()
        }
        if own:
            tables.append(estimates(own, scores.clusters, measure, binary, at_chance).assign(value=names[code]))
    return pd.concat(tables, ignore_index=True)


def _against_the_rest(blocks: Sequence[Block], scores: ItemScores, measure: str) -> pd.DataFrame:
    """That an effect matters for one value and not for another does not show that the two differ."""
    frames = [pd.DataFrame({"column": np.empty(0, int), "value": np.empty(0, object), "elsewhere": [], "p": []})]
    if blocks and measure != "macro_f1":  # F1 is no mean over items.
        values = np.concatenate([changes(block, measure).astype(np.float32) for block in blocks])
        clusters, subset = (
            np.concatenate([getattr(block, name) for block in blocks]) for name in ("clusters", "subset")
        )
        whole = Totals.of(values, clusters, scores.clusters)
        for code in np.unique(subset):
            own = Totals.of(values[subset == code], clusters[subset == code], scores.clusters)
            rest = Totals(whole.sums - own.sums, whole.counts - own.counts, whole.squares - own.squares)
            first, second = ((side.sums - side.mean * side.counts) / np.maximum(side.n, 1) for side in (own, rest))
            count = np.minimum(own.clusters, rest.clusters)
            df = np.where(count >= FEWEST_CLUSTERS, count - 1, np.nan)
            variance = ((first - second) ** 2).sum(axis=0) * count / df
            if measure not in FROM_LOGPROB:  # Items in which nothing happened to flip are not free of noise.
                variance = np.maximum(variance, whole.squares / np.maximum(own.n * rest.n, 1))
            p = t_interval(own.mean - rest.mean, np.sqrt(variance), df).p
            columns = {"elsewhere": np.where(rest.n > 0, rest.mean, np.nan), "p": p}
            frames.append(pd.DataFrame({"column": np.arange(len(p)), "value": scores.subsets[code], **columns}))
    table = pd.concat(frames[1:] or frames, ignore_index=True)
    return table.assign(language=OVERALL, q_differs=q_values(table["p"].to_numpy(float))).drop(columns="p")
