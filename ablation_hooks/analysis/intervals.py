"""Means over clustered items, with their intervals and p-values."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from scipy.sparse import csr_array

_FLIPS_TO_TRUST = 10


def cluster_sums(values: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    rows = np.arange(len(clusters))
    return csr_array((np.ones(len(clusters)), (clusters, rows)), shape=(count, len(rows))) @ values


@dataclass(frozen=True)
class Totals:
    """Sums and counts of values, [cluster, condition]. Adding two pools their rows, cluster by cluster."""

    sums: np.ndarray
    counts: np.ndarray
    squares: np.ndarray
    weights: np.ndarray
    """The counts again, unless rows are weighted. The mean is the ratio of the sums to these."""

    @classmethod
    def of(cls, values: np.ndarray, clusters: np.ndarray, count: int, weights: np.ndarray | None = None) -> "Totals":
        """With a weight for each row, `values` are already multiplied by it."""
        present = ~np.isnan(values)
        values = np.where(present, values, 0.0).astype(np.float64, copy=False)
        sums, counts = cluster_sums(values, clusters, count), cluster_sums(present, clusters, count)
        if weights is None:
            return cls(sums, counts, np.einsum("ic,ic->c", values, values), counts)
        squares = np.einsum("ic,ic->c", values, values / np.where(weights > 0, weights, np.inf)[:, None])
        return cls(sums, counts, squares, cluster_sums(present * weights[:, None], clusters, count))

    def __add__(self, other: "Totals") -> "Totals":
        return self._combined(other, np.add)

    def __sub__(self, other: "Totals") -> "Totals":
        return self._combined(other, np.subtract)

    def masked(self, keep: np.ndarray) -> "Totals":
        """Without the rows of the other conditions."""
        return Totals(self.sums * keep, self.counts * keep, self.squares * keep, self.weights * keep)

    def _combined(self, other: "Totals", how: np.ufunc) -> "Totals":
        counts = how(self.counts, other.counts)
        weights = counts if self.weights is self.counts else how(self.weights, other.weights) * (counts > 0)
        return Totals(how(self.sums, other.sums), counts, how(self.squares, other.squares), weights)

    @cached_property
    def total(self) -> np.ndarray:
        """Of the weights; 1 where there are none."""
        total = self.weights.sum(axis=0)
        return np.where(total > 0, total, 1)

    @property
    def deviations(self) -> np.ndarray:
        """Each cluster's part in the error of the mean."""
        return (self.sums - self.mean * self.weights) / self.total

    @cached_property
    def n(self) -> np.ndarray:
        return self.counts.sum(axis=0).astype(int)

    @cached_property
    def clusters(self) -> np.ndarray:
        return (self.weights > 0).sum(axis=0)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.sums.sum(axis=0) / self.total

    @cached_property
    def error(self) -> np.ndarray:
        """The cluster-robust standard error; NaN with one cluster."""
        return np.sqrt((self.deviations**2).sum(axis=0) * self.clusters / self.df)

    @cached_property
    def df(self) -> np.ndarray:
        return np.where(self.clusters > 1, self.clusters - 1, np.nan)

    @cached_property
    def effective_n(self) -> np.ndarray:
        """How many independent rows these are worth: never more than there are.

        A few flips cannot tell how they cluster, so a condition with few borrows from the others, and where none
        flips, a cluster counts as one row.
        """
        n = np.maximum(self.n, 1)
        size = np.maximum((self.weights**2).sum(axis=0) * n / self.total**2, 1)
        scatter = np.maximum(self.squares * (n / self.total) - n * self.mean**2, 0)
        known = (scatter > 1e-9) & (self.clusters > 1)
        weight = np.where(known, scatter, 0)
        own = np.where(known, (self.error * n) ** 2 / np.where(known, scatter, 1), 0)
        capped = np.minimum(weight, _FLIPS_TO_TRUST)
        usual = ((capped * own).sum() + size) / (capped.sum() + 1)
        inflation = (weight * own + _FLIPS_TO_TRUST * usual) / (weight + _FLIPS_TO_TRUST)
        return n / np.where(self.clusters > 1, np.maximum(inflation, 1), size)


class Interval(NamedTuple):
    """95% and 90% intervals, and the two-sided p-value against zero."""

    low: np.ndarray
    high: np.ndarray
    inner_low: np.ndarray
    inner_high: np.ndarray
    p: np.ndarray


def t_statistic(mean: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Zero where nothing changed at all."""
    return mean / np.maximum(error, 1e-12)


def t_interval(mean: np.ndarray, error: np.ndarray, df: np.ndarray) -> Interval:
    outer, inner = special.stdtrit(df, 0.975) * error, special.stdtrit(df, 0.95) * error
    p = 2 * special.stdtr(df, -np.abs(t_statistic(mean, error)))
    return Interval(mean - outer, mean + outer, mean - inner, mean + inner, p)


def log_interval(mean: np.ndarray, error: np.ndarray, df: np.ndarray) -> Interval:
    """For a mean loss or size, which is skewed and cannot be negative. Zero is no hypothesis, so no p."""
    relative = t_interval(np.zeros_like(mean), np.minimum(error / np.maximum(mean, 1e-12), 1), df)
    low, high, inner_low, inner_high = (mean * np.exp(end) for end in relative[:4])
    return Interval(low, high, inner_low, inner_high, np.full_like(mean, np.nan))


def flip_interval(totals: Totals) -> Interval:
    """Tango's score interval for paired proportions, and McNemar's test, on the effective number of rows."""
    n, change = totals.effective_n, totals.mean
    flipped = totals.squares / totals.total
    lost = (flipped - change) / 2

    def score(null: np.ndarray) -> np.ndarray:
        linear = -flipped + (2 - change) * null
        loss_rate = (np.sqrt(np.maximum(linear**2 + 8 * lost * null * (1 - null), 0)) - linear) / 4
        return (change - null) * np.sqrt(n / np.maximum(2 * loss_rate + null * (1 - null), 1e-30))

    # The score falls as the hypothesis rises, so all four ends are found by one bisection.
    targets = special.ndtri(np.array([0.975, 0.025, 0.95, 0.05]))[:, None]
    below, above = np.where(targets > 0, -1.0, change), np.where(targets > 0, change, 1.0)
    for _ in range(45):
        middle = (below + above) / 2
        rise = score(middle) > targets
        below, above = np.where(rise, middle, below), np.where(rise, above, middle)
    low, high, inner_low, inner_high = (below + above) / 2
    return Interval(low, high, inner_low, inner_high, 2 * special.ndtr(-np.abs(score(np.zeros_like(change)))))


def bounded_interval(totals: Totals, lowest: float = -1.0, highest: float = 1.0) -> Interval:
    """For F1 and graded scores: a t interval, with room for the whole flips that a sample this small can miss."""
    mean, error, n = totals.mean, np.nan_to_num(totals.error), totals.effective_n
    df = np.nan_to_num(totals.df, nan=1)
    quantiles = special.stdtrit(df, np.array([[0.975], [0.95]]))
    outer, inner = np.hypot(quantiles * error, quantiles**2 / n)
    # The quantile at which the interval just reaches zero.
    reach = np.sqrt(n**2 * (np.sqrt(error**4 + 4 * (mean / n) ** 2) - error**2).clip(0) / 2)
    low, high, inner_low, inner_high = np.clip(mean + np.array([-outer, outer, -inner, inner]), lowest, highest)
    return Interval(low, high, inner_low, inner_high, 2 * special.stdtr(df, -reach))


def wilson_interval(totals: Totals) -> tuple[np.ndarray, np.ndarray]:
    """For a proportion, or for F1, whose rows count for less by as much as they vary more than 0s and 1s would."""
    share = totals.mean.clip(0, 1)
    variance = totals.squares / totals.total - share**2
    n = totals.effective_n / np.maximum(variance / np.maximum(share * (1 - share), 1e-12), 1)
    z = np.where(totals.clusters > 1, special.stdtrit(np.nan_to_num(totals.df, nan=1), 0.975), special.ndtri(0.975))
    centre, reach = share + z**2 / (2 * n), z * np.sqrt(share * (1 - share) / n + z**2 / (4 * n**2))
    low, high = np.array([centre - reach, centre + reach]) / (1 + z**2 / n)
    return np.clip(low, 0, share), np.clip(high, share, 1)


def q_values(p: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg, among the p-values that are not NaN."""
    q, known = np.full(len(p), np.nan), np.isfinite(p)
    q[known] = stats.false_discovery_control(p[known].clip(0, 1))
    return q
