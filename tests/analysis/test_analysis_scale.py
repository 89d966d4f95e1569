"""The statistics that take another route when heads are many, against scipy and statsmodels."""

import tracemalloc

import numpy as np
import pytest
from scipy.stats import kendalltau

from ablation_hooks.analysis import mixed_model
from ablation_hooks.analysis.pairs import pair_table, statistic_table
from ablation_hooks.analysis.profiles import Profiles
from ablation_hooks.analysis.reliability import Reliability, across_halves, split_half, unit_ranks


def profiles_of(heads, *, sparse=False):
    rng = np.random.default_rng(0)
    sums = rng.standard_normal(heads) + 2 * rng.standard_normal((12, 2, heads))
    if sparse:  # As accuracy is: most heads flip nothing, and the others tie often.
        sums = sums.round() * (rng.random(heads) < 0.05)
    names = [f"L{index // 64}H{index % 64}" for index in range(heads)]
    return Profiles(["de", "en"], names, sums, np.ones((12, 2)), parallel=True)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("heads", "tolerance"), [(200, 1e-12), (2048, 0.002)])
def test_kendalls_tau_equals_scipys(heads, tolerance, sparse):
    reliability = split_half(profiles_of(heads, sparse=sparse))
    table = pair_table(reliability).set_index(["language_a", "language_b"])
    halves = reliability.halves.round(12)
    between = np.mean([kendalltau(one[a, 0], one[1 - a, 1]).statistic for one in halves for a in (0, 1)])
    own = np.mean([kendalltau(*one[:, 0]).statistic for one in halves])
    assert table.loc[("de", "en"), "kendall_disjoint"] == pytest.approx(between, abs=tolerance)
    assert table.loc[("de", "de"), "kendall_disjoint"] == pytest.approx(own, abs=tolerance)


def test_no_array_holds_every_pair_of_many_heads():
    profiles = profiles_of(5120)
    weights = profiles.folds(2, 2, np.random.default_rng(0))
    halves = profiles.weighted_means(weights)
    tracemalloc.start()
    statistic_table(Reliability(profiles, weights, halves, across_halves(unit_ranks(halves))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5120**2 / 2


def test_a_large_tables_variances_equal_those_of_statsmodels(monkeypatch):
    rng, codes = np.random.default_rng(0), np.array([0, 0, 1, 1, 2])
    table = (
        rng.standard_normal((40, 3, 5)) + rng.standard_normal((40, 1, 5)) + rng.standard_normal((40, 1, 3))[..., codes]
    )
    by_statsmodels = mixed_model.fit_mixed_model(table, codes)
    monkeypatch.setattr(mixed_model, "_MOST_ROWS", 0)
    monkeypatch.delattr(mixed_model, "_fit")
    assert mixed_model.fit_mixed_model(table, codes) == pytest.approx(by_statsmodels, abs=1e-5)
