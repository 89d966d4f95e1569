"""Agreement for each pair of languages, and by statistics other than Spearman's."""

import warnings
from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.stats import rankdata

from ablation_hooks.analysis.reliability import Reliability, across_halves, diagonal, mean_of_pairs, unit, unit_ranks
from ablation_hooks.analysis.scores import positions

Features = Callable[[np.ndarray], np.ndarray]
"""From profiles to vectors whose dot product is a measure of agreement."""


def pair_table(reliability: Reliability) -> pd.DataFrame:
    languages, matrix = np.array(reliability.profiles.languages, object), reliability.matrix
    own = np.where(reliability.reliable, diagonal(matrix), np.nan)
    ceiling = np.sqrt(np.outer(own, own))
    columns = {
        "spearman_same": _same_items(reliability, "spearman"),
        "kendall_same": _same_items(reliability, "kendall"),
        "spearman_disjoint": matrix,
        "kendall_disjoint": _disjoint(reliability, _pair_signs),
        "ceiling": ceiling,
        "ratio": matrix / ceiling,
    }
    # Raw correlations would put the well measured languages together, related or not.
    roots = np.sqrt(diagonal(matrix).clip(0.1))
    closeness = (matrix / np.outer(roots, roots))[np.triu_indices(len(matrix), 1)]
    order = leaves_list(linkage(closeness.max() - closeness, "average", optimal_ordering=True))
    first, second = np.repeat(order, len(order)), np.tile(order, len(order))
    values = {name: column[first, second] for name, column in columns.items()}
    return pd.DataFrame({"language_a": languages[first], "language_b": languages[second], **values})


def statistic_table(reliability: Reliability) -> pd.DataFrame:
    profiles = reliability.profiles
    count, length = profiles.means.shape
    top = max(1, round(length / 10))
    layers = np.array(positions(profiles.conditions)["layer"])
    members = [layers == layer for layer in dict.fromkeys(layers) if (layers == layer).sum() > 2]

    def within_layers(values: np.ndarray) -> np.ndarray:
        return np.concatenate([unit_ranks(values[..., heads]) for heads in members], -1) / np.sqrt(len(members))

    def top_heads(values: np.ndarray) -> np.ndarray:
        """The most harmful to lose. Heads that tie at the cut share the places that are left."""
        harm = (values if profiles.measure == "sensitivity" else -values).round(12)
        cut = np.sort(harm, axis=-1)[..., -top, None]
        above, tied = harm > cut, harm == cut
        share = (top - above.sum(axis=-1, keepdims=True)) / tied.sum(axis=-1, keepdims=True)
        return (above + tied * share) / np.sqrt(top)

    statistics: dict[str, Features] = {"spearman": unit_ranks, "kendall": _pair_signs}
    statistics |= {"within_layers": within_layers} if members else {}
    rows = []
    for name, features in (statistics | {"top_overlap": top_heads}).items():
        whole, matrix = features(profiles.means), _disjoint(reliability, features)
        same = float(mean_of_pairs(whole @ whole.T)) if profiles.parallel else np.nan
        chance, size = (_chance_overlap(reliability, features), top) if name == "top_overlap" else (0.0, 0)
        rows.append((name, same, float(mean_of_pairs(matrix)), diagonal(matrix).mean(), chance, size))
    # W is a linear function of the mean Spearman, which is how it extends to disjoint items.
    disjoint, ceiling = ((1 + (count - 1) * np.array(rows[0][2:4])) / count).clip(0, 1)
    rows.append(("kendall_w", _concordance(reliability), disjoint, ceiling, 1 / count, 0))
    return pd.DataFrame(rows, columns=["statistic", "same_items", "disjoint_items", "ceiling", "chance", "top"])


def _chance_overlap(reliability: Reliability, top_heads: Features) -> float:
    """The overlap on disjoint items if no head had any effect.

    It exceeds the top's share of the heads, since noisy heads reach the top more often. The difference between two
    halves is noise alone, and that of another split is unrelated to it.
    """
    noise = reliability.halves[:, 0] - reliability.halves[:, 1]
    if reliability.profiles.measure == "sensitivity":  # It measures a head's noise, so by chance all heads tie.
        noise = np.zeros_like(noise)
    tops = top_heads(noise)
    return float(mean_of_pairs(across_halves(np.stack([tops[:-1], tops[1:]], axis=1))).mean())


def _pair_signs(values: np.ndarray) -> np.ndarray:
    """For Kendall's τ-b."""
    first, second = np.triu_indices(values.shape[-1], 1)
    values = values.round(12)
    return unit(np.sign(values[..., first] - values[..., second]))


def _disjoint(reliability: Reliability, features: Features) -> np.ndarray:
    return np.mean([across_halves(features(halves)) for halves in reliability.halves], axis=0)


def _same_items(reliability: Reliability, method: str) -> np.ndarray:
    """Only the coefficient: pingouin's p-value takes heads for independent, which they are not."""
    means = reliability.profiles.means.round(12)
    matrix = np.full((len(means), len(means)), np.nan)
    if not reliability.profiles.parallel:
        return matrix
    import pingouin  # It takes seconds to load, and the short report never needs it.

    np.fill_diagonal(matrix, 1)
    for a, b in combinations(np.flatnonzero(np.ptp(means, axis=1) > 0), 2):
        with warnings.catch_warnings(action="ignore"):  # about its power and interval, where r is 1
            matrix[a, b] = matrix[b, a] = pingouin.corr(means[a], means[b], method=method)["r"].iloc[0]
    return matrix


def _concordance(reliability: Reliability) -> float:
    """Kendall's W, corrected for ties. pingouin's refuses two languages."""
    ranks = rankdata(reliability.profiles.means.round(12), axis=1)
    ranks -= ranks.mean()
    if not reliability.profiles.parallel or not ranks.any():
        return np.nan
    return float((ranks.sum(axis=0) ** 2).sum() / (len(ranks) * (ranks**2).sum()))
