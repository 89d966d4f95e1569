"""Split-half correlations: one language on half of the items against another, or itself, on the other half."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ablation_hooks.analysis.profiles import Profiles
from ablation_hooks.analysis.settings import SPLITS

LOWEST_CEILING = 0.1


def unit_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks along the last axis, ties averaged, centred and of length 1: a dot product of two is Spearman's ρ.

    A constant profile ranks nothing, and becomes zeros.
    """
    rows, ranks = values.reshape(-1, values.shape[-1]), np.empty(values.shape)
    step = max(2**15 // rows.shape[1], 1)  # Pieces that stay in the processor's cache.
    for start in range(0, len(rows), step):
        ranks.reshape(rows.shape)[start : start + step] = _unit_ranks(rows[start : start + step])
    return ranks


def _unit_ranks(values: np.ndarray) -> np.ndarray:
    values = values.round(12)  # Equal effects must tie, in whatever order their terms were added.
    order = values.argsort(axis=-1)
    ordered = np.take_along_axis(values, order, axis=-1)
    place = np.broadcast_to(np.arange(values.shape[-1], dtype=float), values.shape)
    differs = ordered[..., 1:] != ordered[..., :-1]
    if not differs.all():
        edge = np.ones((*values.shape[:-1], 1), bool)
        first = np.maximum.accumulate(np.where(np.concatenate([edge, differs], -1), place, 0), axis=-1)
        last = np.where(np.concatenate([differs, edge], -1), place, np.inf)
        place = (first + np.minimum.accumulate(last[..., ::-1], axis=-1)[..., ::-1]) / 2
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, place - (values.shape[-1] - 1) / 2, axis=-1)
    return unit(ranks)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt(np.einsum("...c,...c->...", vectors, vectors)), 1e-300)[..., None]


def across_halves(vectors: np.ndarray) -> np.ndarray:
    """[..., half, language, feature] to the symmetric [..., language, language] of products between the halves."""
    products = vectors[..., 0, :, :] @ vectors[..., 1, :, :].swapaxes(-1, -2)
    return (products + products.swapaxes(-1, -2)) / 2


def mean_of_pairs(matrix: np.ndarray) -> np.ndarray:
    first, second = np.triu_indices(matrix.shape[-1], 1)
    return matrix[..., first, second].mean(axis=-1)


def diagonal(matrix: np.ndarray) -> np.ndarray:
    return np.diagonal(matrix, axis1=-2, axis2=-1)


@dataclass(frozen=True)
class Reliability:
    profiles: Profiles
    weights: np.ndarray
    """[split, half, cluster]"""
    halves: np.ndarray
    """Profiles, [split, half, language, condition]."""
    by_split: np.ndarray
    """Spearman's ρ, [split, language, language]."""

    @cached_property
    def matrix(self) -> np.ndarray:
        """The disjoint-items matrix. Its diagonal holds the noise ceilings."""
        return self.by_split.mean(axis=0)

    @cached_property
    def reliable(self) -> np.ndarray:
        """The languages whose ceiling is clear of zero.

        Without true effects, the mean over splits varies between samples as much as one split does within a sample.
        A ceiling that only just passes has often been lucky, and dividing by it would set the noisy languages apart
        from the rest. So such a language must also pass by the ceiling that its agreement with the others implies.
        """
        own, uncertainty = diagonal(self.matrix), diagonal(self.by_split).std(axis=0)
        lowest = np.maximum(LOWEST_CEILING, 1.5 * uncertainty)
        return (
            self.has_signal
            & (own > lowest)
            & (np.maximum(own - 2 * uncertainty, _implied_ceilings(self.matrix)) > lowest)
        )

    @cached_property
    def has_signal(self) -> bool:
        """Whether the languages, taken together, have reproducible profiles at all."""
        ceiling = diagonal(self.by_split).mean(axis=1)
        return bool(ceiling.mean() > max(2 * ceiling.std(), 1e-9))

    @property
    def usable(self) -> np.ndarray:
        """The languages for analyses that scale by a language's signal. With no signal anywhere, none is scaled."""
        return self.reliable if self.has_signal else np.ones(len(self.matrix), bool)


def _implied_ceilings(matrix: np.ndarray) -> np.ndarray:
    """The sum of the ceilings, shared out as if ρ(a,b) were in proportion to √(ρ(a,a) ρ(b,b))."""
    own = diagonal(matrix).clip(0.01)
    squares = ((matrix - np.diag(diagonal(matrix))) @ np.sqrt(own) / (own.sum() - own)).clip(0) ** 2
    return squares * diagonal(matrix).sum() / max(squares.sum(), 1e-300)


def split_half(profiles: Profiles) -> Reliability:
    weights = profiles.folds(2, SPLITS, np.random.default_rng([profiles.seed, 0]))
    halves = profiles.weighted_means(weights)
    return Reliability(profiles, weights, halves, across_halves(unit_ranks(halves)))
