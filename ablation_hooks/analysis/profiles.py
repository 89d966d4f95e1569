"""A profile is one language's effects over a grid. Here are several, kept by cluster so that they can be resampled."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from ablation_hooks.analysis.intervals import cluster_sums
from ablation_hooks.analysis.measures import available_measures, changes, items_to_calibrate, weights_of
from ablation_hooks.analysis.scores import Block, ItemScores
from ablation_hooks.analysis.sections import Absent
from ablation_hooks.analysis.settings import FEWEST_CLUSTERS, MEASURES, AnalysisSettings, Measure

FEWEST_CONDITIONS = 4


@dataclass(frozen=True)
class Profiles:
    languages: list[str]
    conditions: list[str]
    sums: np.ndarray
    """[cluster, language, condition], in units of the measure's scale."""
    sizes: np.ndarray
    """Items, [cluster, language]; weighted ones count so that each language's average 1."""
    parallel: bool
    measure: Measure = MEASURES["logprob"]
    seed: int = 0
    blocks: Mapping[str, Block] = field(default_factory=dict)
    """The rows that went in."""

    @cached_property
    def means(self) -> np.ndarray:
        """[language, condition]"""
        return self.sums.sum(axis=0) / self.sizes.sum(axis=0)[:, None]

    @cached_property
    def deviations(self) -> np.ndarray:
        """Each cluster's part in the error of `means`: the sum of their products estimates any covariance."""
        clusters = (self.sizes > 0).sum(axis=0)
        scale = np.sqrt(clusters / (clusters - 1)) / self.sizes.sum(axis=0)
        return (self.sums - self.sizes[:, :, None] * self.means) * scale[:, None]

    @cached_property
    def unseen(self) -> np.ndarray:
        """Variance to add for the flips that a sample misses, [language, condition]; zeros for other measures.

        A language in which a head flipped nothing is not thereby measured without error: it gets the mean language's.
        """
        if self.measure.moves == "smoothly":
            return np.zeros_like(self.means)
        variance = (self.deviations**2).sum(axis=0)
        return (variance.mean(axis=0) - variance).clip(0) + 1 / self.sizes.sum(axis=0)[:, None] ** 2

    @property
    def df(self) -> int:
        return int((self.sizes > 0).sum(axis=0).min()) - 1

    def weighted_means(self, weights: np.ndarray) -> np.ndarray:
        """[..., language, condition] for weights [..., cluster]."""
        flat = weights.reshape(-1, len(self.sums))
        sums = (flat @ self.sums.reshape(len(self.sums), -1)).reshape(len(flat), *self.means.shape)
        return (sums / (flat @ self.sizes)[:, :, None]).reshape(*weights.shape[:-1], *self.means.shape)

    def folds(self, count: int, repeats: int, rng: np.random.Generator) -> np.ndarray:
        """Weights [repeat, fold, cluster] of 0 and 1. A cluster is in one fold for all languages at once."""
        dealt = deal(self.sizes > 0, count, rng, repeats)
        return (dealt[:, None] == np.arange(count)[:, None]).astype(float)

    def only(self, keep: np.ndarray) -> "Profiles":
        languages = [name for name, kept in zip(self.languages, keep, strict=True) if kept]
        return replace(self, languages=languages, sums=self.sums[:, keep], sizes=self.sizes[:, keep])


def deal(present: np.ndarray, count: int, rng: np.random.Generator, repeats: int = 1) -> np.ndarray:
    """Each cluster's fold, [repeat, cluster], so that every language of `present` is shared out evenly."""
    pattern = np.unique(present, axis=0, return_inverse=True)[1].ravel()
    dealt: list[np.ndarray] = []
    # Clusters that the same languages have are dealt in turn. Where few have the same, a deal can still starve one.
    for _ in range(100 * repeats):
        fold = np.lexsort((rng.random(len(pattern)), pattern)).argsort() % count
        shares = (fold == np.arange(count)[:, None]).astype(float) @ present
        if (shares >= present.sum(axis=0) // (2 * count - 1)).all():
            dealt.append(fold)
        if len(dealt) == repeats:
            return np.array(dealt)
    raise Absent("The languages' items overlap too unevenly to be split. Score the same items in each.")


def language_profiles(
    scores: ItemScores, grid: str, settings: AnalysisSettings, at_chance: Collection[str], left_out: dict[str, str]
) -> Profiles:
    """The profiles of the languages that can be compared. `left_out` gains the others, with reasons."""
    if len(scores.languages) < 2:
        raise Absent("There is one language; comparing languages needs two or more.")
    if not len(columns := scores.columns(grid)):
        raise Absent(f"The run has no {grid} grid. Add it with --grid {grid}.")
    measure = available_measures(scores)[settings.measure]
    blocks = {language: block.take(columns=columns) for language, block in scores.languages.items()}
    counts = {language: _clusters(block) for language, block in blocks.items()}
    if sum(count >= FEWEST_CLUSTERS for count in counts.values()) < 2:
        raise Absent(_too_few(sorted(counts.values())[-2]))
    # In parallel data all languages are cut to the items that they share, so a straggler would cost the rest theirs.
    fewest = max(FEWEST_CLUSTERS, scores.parallel * np.median([n for n in counts.values() if n >= FEWEST_CLUSTERS]) / 4)
    for language, block in blocks.items():
        if counts[language] < fewest:
            left_out[language] = f"it has too few items in this grid ({counts[language]} clusters)"
        elif measure.builtin == "calibrated" and _scored(block).sum() < items_to_calibrate(block):
            left_out[language] = "it has too few items in this grid to calibrate"
        elif language in at_chance:
            left_out[language] = "its accuracy is not clearly above chance"
        elif len(columns) > 1 and not np.nan_to_num(changes(block, settings.measure)).any():
            left_out[language] = "no ablation changes its score"
    if len(blocks) - len(left_out) < 2:
        reasons = {why: [name for name in left_out if left_out[name] == why] for why in left_out.values()}
        listed = "; ".join(
            f"{', '.join(names)}, {'each ' * (len(names) > 1)}because {why}" for why, names in reasons.items()
        )
        cure = " Use more items, or --include-chance." if set(at_chance) & set(left_out) else ""
        raise Absent(f"Fewer than two languages remain. Left out: {listed}.{cure}")
    kept = {language: block for language, block in blocks.items() if language not in left_out}
    return aligned(kept, scores.names(columns), scores.parallel, measure, settings.seed)


def aligned(
    blocks: Mapping[str, Block],
    conditions: list[str],
    parallel: bool,
    measure: Measure,
    seed: int,
    fewest: int = FEWEST_CONDITIONS,
) -> Profiles:
    """Profiles over the conditions that all blocks have and, if they are parallel, on the items that all have."""
    blocks = {name: block.take(_scored(block)) for name, block in blocks.items()}
    if parallel:
        shared = reduce(pd.Index.intersection, (block.items for block in blocks.values()))
        blocks = {name: block.take(block.items.isin(shared)) for name, block in blocks.items()}
    if (count := min(len(set(block.clusters)) for block in blocks.values())) < FEWEST_CLUSTERS:
        raise Absent(_too_few(count))
    covered = np.all([(~np.isnan(block.score[:, 1:])).mean(axis=0) >= 0.5 for block in blocks.values()], axis=0)
    if covered.sum() < fewest:
        raise Absent(f"Comparing rankings needs {fewest} conditions or more in common; this grid has {covered.sum()}.")
    if not covered.all():
        blocks = {name: block.take(columns=1 + np.flatnonzero(covered)) for name, block in blocks.items()}

    used = np.unique(np.concatenate([block.clusters for block in blocks.values()]))
    sums, sizes = np.empty((len(used), len(blocks), covered.sum())), np.empty((len(used), len(blocks)))
    for index, block in enumerate(blocks.values()):
        clusters = np.searchsorted(used, block.clusters)
        weights = np.ones(len(clusters)) if (own := weights_of(block, measure)) is None else own
        if np.count_nonzero(totals := np.bincount(clusters, weights, len(used))) < FEWEST_CLUSTERS:
            raise Absent(_too_few(int(np.count_nonzero(totals))))
        values = _filled(changes(block, measure.name), weights[:, None])
        sums[:, index] = cluster_sums(values, clusters, len(used)) / (measure.scale * weights.mean())
        sizes[:, index] = totals / weights.mean()
    names = [name for name, kept in zip(conditions, covered, strict=True) if kept]
    return Profiles(list(blocks), names, sums, sizes, parallel, measure, seed, blocks)


def _scored(block: Block) -> np.ndarray:
    """The items with rows for most of the conditions that the language has."""
    rows = (~np.isnan(block.score[:, 1:])).sum(axis=1)
    return rows > rows.max(initial=0) / 2


def _clusters(block: Block) -> int:
    return len(set(block.clusters[_scored(block)]))


def _filled(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A missing row takes its column's mean, and the others move outwards: the mean and its variance stay true."""
    present = ~np.isnan(values)
    if present.all():
        return values
    share = np.maximum((weights * present).sum(axis=0) / weights.sum(), 1e-300)
    mean = weights * np.nansum(values, axis=0) / (share * weights.sum())
    return mean + np.where(present, values - mean, 0) / share


def _too_few(count: int) -> str:
    return f"There are too few items: comparing needs {FEWEST_CLUSTERS} clusters of them or more, and has {count}."
