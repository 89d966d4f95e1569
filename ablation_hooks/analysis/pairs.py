"""Agreement for each pair of languages, and by statistics other than Spearman's."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.stats import kendalltau, rankdata

from ablation_hooks.analysis.reliability import Reliability, across_halves, diagonal, mean_of_pairs, unit_ranks
from ablation_hooks.analysis.scores import positions

Features = Callable[[np.ndarray], np.ndarray]
"""From profiles to vectors whose dot product is a measure of agreement."""
_MOST_PAIRS = 2**17
"""Every pair of 512 heads."""
_FEWEST_PARTNERS = 16


def pair_table(reliability: Reliability) -> pd.DataFrame:
    languages, matrix = np.array(reliability.profiles.languages, object), reliability.matrix
    own = np.where(reliability.reliable, diagonal(matrix), np.nan)
    ceiling = np.sqrt(np.outer(own, own))
    spearman_same, kendall_same = _same_items(reliability)
    columns = {
        "spearman_same": spearman_same,
        "kendall_same": kendall_same,
        "spearman_disjoint": matrix,
        "kendall_disjoint": _kendall_disjoint(reliability),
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
    layers = pd.DataFrame(positions(profiles.conditions)).groupby("layer", sort=False).indices
    members = [heads for heads in layers.values() if len(heads) > 2]

    def within_layers(values: np.ndarray) -> np.ndarray:
        return np.concatenate([unit_ranks(values[..., heads]) for heads in members], -1) / np.sqrt(len(members))

    def top_heads(values: np.ndarray) -> np.ndarray:
        """The most harmful to lose. Heads that tie at the cut share the places that are left."""
        harm = (profiles.measure.harm * values).round(12)
        cut = np.sort(harm, axis=-1)[..., -top, None]
        above, tied = harm > cut, harm == cut
        share = (top - above.sum(axis=-1, keepdims=True)) / tied.sum(axis=-1, keepdims=True)
        return (above + tied * share) / np.sqrt(top)

    def products(features: Features) -> tuple[np.ndarray, np.ndarray]:
        whole = features(profiles.means)
        return whole @ whole.T, np.mean([across_halves(features(halves)) for halves in reliability.halves], axis=0)

    spearman_same, kendall_same = np.nan_to_num(_same_items(reliability))
    statistics = {
        "spearman": (spearman_same, reliability.matrix),
        "kendall": (kendall_same, _kendall_disjoint(reliability)),
        **({"within_layers": products(within_layers)} if members else {}),
        "top_overlap": products(top_heads),
    }
    rows = []
    for name, (on_same_items, matrix) in statistics.items():
        same = float(mean_of_pairs(on_same_items)) if profiles.parallel else np.nan
        chance, size = (_chance_overlap(reliability, top_heads), top) if name == "top_overlap" else (0.0, 0)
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
    if reliability.profiles.measure.builtin == "sensitivity":  # It measures a head's noise, so by chance all heads tie.
        noise = np.zeros_like(noise)
    tops = top_heads(noise)
    return float(mean_of_pairs(across_halves(np.stack([tops[:-1], tops[1:]], axis=1))).mean())


def _kendall_disjoint(reliability: Reliability) -> np.ndarray:
    """Kendall's τ-b between the halves: the cosine of the signs of the differences within pairs of heads."""
    rng, matrices = np.random.default_rng([reliability.profiles.seed, 5]), []
    for halves in reliability.halves:
        # Ranks are exact in 32 bits. With heads on the first axis, picking pairs copies whole rows.
        ranks = np.ascontiguousarray(rankdata(halves.round(12), axis=-1).transpose(2, 0, 1), np.float32)
        first, second = _head_pairs(len(ranks), rng)
        products, untied = np.zeros((ranks.shape[-1],) * 2), np.zeros(ranks.shape[1:])
        for start in range(0, len(first), 2048):  # Pieces that stay in the processor's cache.
            signs = ranks.take(first[start : start + 2048], axis=0) - ranks.take(second[start : start + 2048], axis=0)
            np.sign(signs, out=signs)
            products += signs[:, 0].T @ signs[:, 1]
            untied += np.einsum("phl,phl->hl", signs, signs)
        matrices.append(products / np.sqrt(np.outer(*untied).clip(1)))
    matrix = np.mean(matrices, axis=0)
    return (matrix + matrix.T) / 2


def _head_pairs(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Every pair or, where those are too many, some random partners for each head.

    Each split draws its own, so the mean over splits rests on millions of pairs.
    """
    if count * (count - 1) // 2 <= _MOST_PAIRS:
        first, second = np.triu_indices(count, 1)
        return first, second
    order, partners = rng.permutation(count), max(_MOST_PAIRS // count, _FEWEST_PARTNERS)
    return np.tile(order, partners), np.concatenate([np.roll(order, step + 1) for step in range(partners)])


def _same_items(reliability: Reliability) -> np.ndarray:
    """Spearman's ρ and Kendall's τ-b, [2, language, language]. No p-values: heads are not independent."""
    means = reliability.profiles.means.round(12)
    matrices = np.full((2, len(means), len(means)), np.nan)
    if not reliability.profiles.parallel:
        return matrices
    ranks = unit_ranks(means)
    for a, b in combinations(np.flatnonzero(np.ptp(means, axis=1) > 0), 2):
        matrices[:, a, b] = matrices[:, b, a] = np.clip(ranks[a] @ ranks[b], -1, 1), kendalltau(means[a], means[b])[0]
    matrices[:, np.eye(len(means), dtype=bool)] = 1
    return matrices


def _concordance(reliability: Reliability) -> float:
    """Kendall's W, corrected for ties. pingouin's refuses two languages."""
    ranks = rankdata(reliability.profiles.means.round(12), axis=1)
    ranks -= ranks.mean()
    if not reliability.profiles.parallel or not ranks.any():
        return np.nan
    return float((ranks.sum(axis=0) ** 2).sum() / (len(ranks) * (ranks**2).sum()))
