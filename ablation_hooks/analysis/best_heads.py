"""Is one head enough for a layer? The best head is chosen on one half of the items and scored on the other.

One split can fall luckily, so both halves of many splits take turns, and the scores are averaged.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from ablation_hooks.analysis.effects import estimates, judged, well_fitted
from ablation_hooks.analysis.measures import available_measures, totals_of
from ablation_hooks.analysis.profiles import deal
from ablation_hooks.analysis.scores import Block, ItemScores, positions
from ablation_hooks.analysis.sections import Absent
from ablation_hooks.analysis.settings import FEWEST_CLUSTERS, OVERALL, SPLITS, AnalysisSettings, Measure

_KEYS = ["language", "layer"]
_ENDS = ["low", "high", "inner_low", "inner_high"]


def best_head_table(scores: ItemScores, settings: AnalysisSettings, at_chance: Collection[str]) -> pd.DataFrame:
    if not len(kept := scores.columns("all-but-one")):
        raise Absent("The run has no all-but-one grid. Add it with --grid all-but-one.")
    columns = np.r_[kept, scores.columns("layer")]
    place = pd.DataFrame(positions(scores.names(columns)))
    heads = {str(layer): own.index.to_numpy() for layer, own in place[: len(kept)].groupby("layer", sort=False)}
    blocks = {name: _complete(block.take(columns=columns), place, heads) for name, block in scores.languages.items()}
    present = np.zeros((scores.clusters, len(blocks)), bool)
    for index, block in enumerate(blocks.values()):
        present[block.clusters, index] = True
    if present.sum(axis=0).max() < FEWEST_CLUSTERS:
        raise Absent(f"Choosing a head and scoring it apart needs {FEWEST_CLUSTERS} clusters of items or more.")
    blocks = {name: blocks[name] for name, count in zip(blocks, present.sum(axis=0), strict=True) if count > 1}

    # A split serves every language: a head chosen for all of them has then seen no translation of a scored item.
    # Only this grid's clusters are dealt, or more items in another grid would change the splits.
    used, first = present.any(axis=1), np.zeros((SPLITS, scores.clusters))
    first[:, used] = deal(present[used], 2, np.random.default_rng(settings.seed), SPLITS)
    halves = np.vstack([first, 1 - first])
    measures, tables = available_measures(scores), []
    for name in list(scores.metrics) or sorted({"accuracy", "calibrated", "logprob"} & set(measures)):
        measure, margin = measures[name], settings.margins[name]
        whole = estimates(blocks, scores.clusters, measure, at_chance).join(place, on="column")
        whole = well_fitted(whole, blocks) if measure.builtin == "calibrated" else whole
        emptied, whole = (whole[(whole["column"] < len(kept)) == side] for side in (False, True))
        if whole.empty:
            continue
        # Heads often tie in accuracy; the finer measure decides between them.
        finer = measures.get("logprob", measure) if measure.builtin == "accuracy" else measure
        choices = _choices(blocks, whole, heads, halves, measure, finer)
        table = _loss(_averaged(whole.merge(choices), measure), measure, margin)
        names = {"estimate": "no_heads", "low": "no_heads_low", "high": "no_heads_high", "verdict": "of_layer"}
        # Joining on `n` withholds a layer that was ablated in other languages, or on fewer items.
        emptied = _loss(emptied, measure, margin)[[*_KEYS, "n", "languages", *names]].rename(columns=names)
        table = table.merge(emptied, how="left", on=[*_KEYS, "n", "languages"])
        tables.append(table.assign(measure=name, enough=_enough(table)).rename(columns={"estimate": "held_out"}))
    return pd.concat(tables, ignore_index=True)


def _complete(block: Block, place: pd.DataFrame, heads: Mapping[str, np.ndarray]) -> Block:
    """A layer keeps only the items on which all of its heads were scored, so that they compete on equal terms."""
    scored = ~np.isnan(block.score[:, 1:])
    keep = np.zeros(block.score.shape, bool)
    for layer, own in heads.items():
        keep[:, 1 + np.flatnonzero(place["layer"] == layer)] = scored[:, own].all(axis=1, keepdims=True)
    keep[:, 0] = keep.any(axis=1)
    if keep.all():
        return block
    empty = {"score": np.nan, "logprob": np.nan, "calibrated": np.nan, "estimated": False, "audited": False}
    arrays = {
        name: np.where(keep, values, none)
        for name, none in empty.items()
        if (values := getattr(block, name)) is not None
    }
    return replace(block, **arrays).take(keep[:, 0])


def _choices(
    blocks: Mapping[str, Block],
    whole: pd.DataFrame,
    heads: Mapping[str, np.ndarray],
    halves: np.ndarray,
    measure: Measure,
    finer: Measure,
) -> pd.DataFrame:
    """For each language and column: the share of the halves that choose it, and its layer's held-out change."""
    sums = {}
    for language, block in blocks.items():
        own, tie = (totals_of(block, each, halves.shape[1]) for each in (measure, finer))
        sums[language] = halves @ np.stack([-measure.harm * (own.sums + 1e-9 * tie.sums), own.sums, own.weights])
    rows = []
    for (language, layer), members in whole.groupby(_KEYS, sort=False)["languages"].first().items():
        pool = [name for name in blocks if f", {name}, " in f", {members}, "] if language == OVERALL else [language]
        ranking, totals, counts = np.sum([sums[name][:, :, heads[layer]] for name in pool], axis=0)
        best, other = ranking.argmax(axis=1), np.roll(np.arange(len(halves)), len(halves) // 2)
        held_out = measure.scale * totals[other, best].sum() / counts[other, best].sum()
        shares = np.bincount(best, minlength=len(heads[layer])) / len(best)
        rows += [(language, column, share, held_out) for column, share in zip(heads[layer], shares, strict=True)]
    return pd.DataFrame(rows, columns=["language", "column", "chosen", "held_out"])


def _averaged(heads: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """A row for each language and layer. Its interval is as wide as those of the heads that it chose, on all items."""
    layers = [heads[key] for key in _KEYS]
    reach = heads[_ENDS].sub(heads["estimate"], axis=0).mul(heads["chosen"], axis=0).groupby(layers).transform("sum")
    table = heads.assign(**reach.add(heads["held_out"], axis=0).where(heads["low"].notna()), estimate=heads["held_out"])
    optimistic = heads.loc[(measure.harm * heads["estimate"]).groupby(layers, sort=False).idxmin()]
    table = table.loc[heads.groupby(_KEYS, sort=False)["chosen"].idxmax()].drop(columns="held_out")
    towards_zero = np.where(table["estimate"] < 0, table["high"] - table["estimate"], table["estimate"] - table["low"])
    return table.assign(
        p=2 * ndtr(-ndtri(0.975) * table["estimate"].abs() / np.maximum(towards_zero, 1e-12 * measure.scale)),
        same_items_head=optimistic["head"].to_numpy(),
        same_items=optimistic["estimate"].to_numpy(),
    )


def _loss(table: pd.DataFrame, measure: Measure, margin: float) -> pd.DataFrame:
    """A layer that does better with fewer heads has enough too, so only the harmful side of the margin counts."""
    table = judged(table, measure, margin)
    worst = -table["inner_low"] if measure.higher_is_better else table["inner_high"]
    enough = (table["clusters"] >= FEWEST_CLUSTERS) & ~table["at_chance"] & (worst < margin)
    return table.assign(
        verdict=np.select([enough, table["direction"] == "hurts"], ["dispensable", "matters"], "undecided")
    )


def _enough(table: pd.DataFrame) -> np.ndarray:
    """One head is the answer only where none is shown not to do."""
    one, none = table["verdict"], table["of_layer"]
    answers = {
        "no head": (none == "dispensable") & (one != "matters"),
        "one head": (one == "dispensable") & (none == "matters"),
        "at most one head": one == "dispensable",
        "more than one": (one == "matters") & (none != "dispensable"),
    }
    return np.select(list(answers.values()), list(answers), "undecided")
