"""From what was measured to a score for each head: the higher, the more it is needed. Needs no torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ablation_hooks.analysis.intervals import Totals, flip_interval, t_interval
from ablation_hooks.runs.store import Arrays


class HeadScores(NamedTuple):
    """For the remaining heads. The 95% interval is NaN where the method has none."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def plain(cls, value: np.ndarray) -> "HeadScores":
        return cls(value, np.full(len(value), np.nan), np.full(len(value), np.nan))


class Losses(NamedTuple):
    """What each example loses without one head, `[example, head]`."""

    values: np.ndarray
    clusters: np.ndarray


def measured(outcomes: Arrays, measure: str) -> np.ndarray:
    if measure == "accuracy":
        return outcomes["correct"].astype(float)
    logprob = outcomes["logprob"].astype(float)
    return logprob if measure == "logprob" else np.exp(logprob)


def gradient_scores(total: np.ndarray, layers: np.ndarray) -> HeadScores:
    """Each layer's scores are divided by their L2 norm, as in Michel et al."""
    norms = np.sqrt(np.bincount(layers, total.astype(float) ** 2))
    return HeadScores.plain(total / (norms[layers] + 1e-20))


def ablation_scores(losses: Losses, measure: str) -> HeadScores:
    totals = _totals(losses.values, losses.clusters)
    ends = flip_interval(totals) if measure == "accuracy" else t_interval(totals.mean, totals.error, totals.df)
    return HeadScores(totals.mean, ends.low, ends.high)


def shapley_scores(
    heads: Sequence[int], orders: Sequence[Sequence[int]], values: Sequence[np.ndarray], clusters: np.ndarray
) -> HeadScores:
    """A head's mean loss over the orders that reach it. `values` has `[1 + step, example]` for each order.

    The interval adds the variance between pairs of orders to that between premises, since both are samples.
    """
    places = {head: place for place, head in enumerate(heads)}
    by_order, by_example = np.full((len(orders), len(heads)), np.nan), np.zeros((len(clusters), len(heads)))
    for number, (order, value) in enumerate(zip(orders, values, strict=True)):
        reached, losses = [places[head] for head in order], -np.diff(value, axis=0)
        by_order[number, reached] = losses.mean(axis=1)
        by_example[:, reached] += losses.T
    over_orders = _totals(by_order, np.arange(len(orders)) // 2)
    over_examples = _totals(by_example / over_orders.n, clusters)
    reach = np.hypot(*(special.stdtrit(each.df, 0.975) * each.error for each in (over_orders, over_examples)))
    return HeadScores(over_orders.mean, over_orders.mean - reach, over_orders.mean + reach)


def _totals(values: np.ndarray, clusters: np.ndarray) -> Totals:
    names, numbers = np.unique(clusters, return_inverse=True)
    return Totals.of(values, numbers, len(names))
