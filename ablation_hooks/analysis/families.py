"""Is agreement higher within groups of languages than between them? A permutation test of languages."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from math import factorial, prod

import numpy as np
import pandas as pd

from ablation_hooks.analysis.groups import group_codes, shared_groups
from ablation_hooks.analysis.reliability import Reliability, diagonal
from ablation_hooks.analysis.sections import Absent
from ablation_hooks.analysis.settings import PERMUTATIONS


def family_table(reliability: Reliability, groups: Mapping[str, str], baselines: Mapping[str, float]) -> pd.DataFrame:
    keep, languages = grouped_languages(reliability, groups)
    shared = shared_groups(languages, groups)
    if not shared or len(set(codes := group_codes(languages, groups))) < 2:
        raise Absent(f"The test needs two groups, one of them with two languages. {members(reliability, groups)}")
    matrix = reliability.matrix[np.ix_(keep, keep)]
    # Related languages have like accuracy, and so like noise: unscaled, that alone would look like a family.
    if reliability.has_signal:
        matrix = matrix / np.sqrt(np.outer(diagonal(matrix), diagonal(matrix)))
    else:
        matrix = _levelled(matrix)
    seed = reliability.profiles.seed
    within, between = _within_and_between(matrix, codes, seed)
    smallest_p = max(1 / _arrangements(codes), 1 / (PERMUTATIONS + 1))
    row = {
        "languages": len(languages),
        "groups": "; ".join(f"{group}: {', '.join(names)}" for group, names in shared.items()),
        "scaled": reliability.has_signal,
        "within": within[0],
        "between": between[0],
        "difference": within[0] - between[0],
        "p": max(_p_value(within - between), smallest_p),
        "smallest_p": smallest_p,
    }
    levels = np.array([baselines[name] for name in languages]) / reliability.profiles.measure.scale
    return pd.DataFrame([row | _rival(matrix, codes, -np.abs(levels[:, None] - levels), seed)])


def _levelled(matrix: np.ndarray) -> np.ndarray:
    """Every language brought to the same mean agreement with the others.

    Ceilings too low to divide by can still differ, enough to double the false findings for a large group.
    """
    level = (matrix.sum(axis=1) - diagonal(matrix)) / (len(matrix) - 2)
    level -= level.mean()
    return matrix - level[:, None] - level


def _pairs(matrix: np.ndarray) -> np.ndarray:
    return matrix[np.triu_indices(len(matrix), 1)]


def _permuted(matrix: np.ndarray, vectors: np.ndarray, seed: int) -> np.ndarray:
    """[permutation, ...]: the product of `vectors` [pair, ...] with the matrix's pairs, its languages permuted.

    In batches, since every pair under every permutation would take gigabytes for 200 languages.
    """
    count, cells = len(matrix), matrix.astype(float).ravel()
    first, second = np.triu_indices(count, 1)
    batches = np.array_split(_orders(count, seed), min(1 + PERMUTATIONS * len(first) // 2**17, PERMUTATIONS))
    return np.concatenate([cells[(orders * count)[:, first] + orders[:, second]] @ vectors for orders in batches])


@lru_cache(maxsize=4)
def _orders(count: int, seed: int) -> np.ndarray:
    """[permutation, language]. The first order is the true one."""
    orders = np.tile(np.arange(count), (PERMUTATIONS + 1, 1))
    orders[1:] = np.random.default_rng([seed, 2]).permuted(orders[1:], axis=1)
    return orders


def _within_and_between(matrix: np.ndarray, codes: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    agreement, together = _pairs(matrix), codes[:, None] == codes
    inside, pairs = _permuted(together, agreement, seed), _pairs(together).sum()
    return inside / pairs, (agreement.sum() - inside) / (len(agreement) - pairs)


def grouped_languages(reliability: Reliability, groups: Mapping[str, str]) -> tuple[np.ndarray, list[str]]:
    names = reliability.profiles.languages
    keep = reliability.usable & np.array([name in groups for name in names])
    return keep, [name for name, kept in zip(names, keep, strict=True) if kept]


def members(reliability: Reliability, groups: Mapping[str, str]) -> str:
    """A sentence on the languages that there are to test."""
    listed = ", ".join(f"{name} ({groups[name]})" for name in grouped_languages(reliability, groups)[1])
    noisy = [
        name for name, usable in zip(reliability.profiles.languages, reliability.usable, strict=True) if not usable
    ]
    return f"It has {listed or 'no language'}" + (
        f"; the ceiling of {', '.join(noisy)} is near zero." if noisy else "."
    )


def _rival(matrix: np.ndarray, codes: np.ndarray, closeness: np.ndarray, seed: int) -> dict[str, float]:
    """Mantel's test of closeness in accuracy, and the partial test of groups with that closeness held constant."""
    result = dict.fromkeys(("accuracy_r", "accuracy_p", "adjusted_difference", "adjusted_p"), np.nan)
    # A product with a centred vector is that of both centred, so the permuted ones can stay as they are.
    agreement, rival = (pairs - pairs.mean() for pairs in map(_pairs, (matrix, closeness)))
    if min(np.linalg.norm(agreement), np.linalg.norm(rival)) < 1e-9:
        return result
    direction = rival / np.linalg.norm(rival)
    correlation = _permuted(closeness, agreement, seed) / np.linalg.norm(rival) / np.linalg.norm(agreement)
    result |= {"accuracy_r": correlation[0], "accuracy_p": _p_value(correlation)}
    together, residual = codes[:, None] == codes, agreement - agreement @ direction * direction
    along, across = _permuted(together, np.column_stack([direction, residual]), seed).T
    lengths = np.sqrt((_pairs(together).var() * len(agreement) - along**2).clip(0))
    if lengths[0] > 1e-6:
        partial = across / np.maximum(lengths, 1e-6)
        result |= {"adjusted_difference": partial[0] / lengths[0], "adjusted_p": _p_value(partial)}
    return result


def _p_value(statistics: np.ndarray) -> float:
    return float((statistics >= statistics[0] - 1e-12).mean())


def _arrangements(codes: np.ndarray) -> int:
    """The ways to share the languages among nameless groups of these sizes."""
    sizes = list(Counter(codes.tolist()).values())
    return factorial(len(codes)) // prod(map(factorial, [*sizes, *Counter(sizes).values()]))
