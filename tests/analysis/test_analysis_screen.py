"""A screened run's intervals allow for what its audit cannot rule out."""

import numpy as np
import pandas as pd
import pytest
from analysis_tools import effects_of, heads, noisy, table_of
from simulated_runs import Simulation

from ablation_hooks import analyze

HEADS = heads(2, 5)


def screened(exact, guess, rate):
    """Every ablated row is skipped, but for the audit."""
    ablated = exact["condition"] != "baseline"
    computed = ~ablated | (np.random.default_rng(0).random(len(exact)) < rate)
    rows = exact.assign(exact=computed, estimate=guess["logprob"], inclusion_probability=np.where(ablated, rate, 1))
    return rows.assign(**{name: exact[name].where(computed, guess[name]) for name in ("logprob", "score")})


@pytest.fixture(scope="module")
def changes():
    return noisy(dict.fromkeys("abc", np.zeros(10)), items=600, noise=0.05)


def test_perfect_estimates_cost_nothing(changes):
    exact = table_of(changes, HEADS)
    ours, expected = analyze(screened(exact, exact, 0.05)).effects, analyze(exact).effects
    pd.testing.assert_frame_equal(ours.drop(columns="approximate"), expected.drop(columns="approximate"))
    assert (ours["approximate"] == ours["measure"].isin(["logprob", "sensitivity"])).all()


def test_the_estimates_neither_hide_a_head_nor_invent_one(changes):
    exact = table_of({name: values - 0.1 * np.eye(10)[0] for name, values in changes.items()}, HEADS)
    guess = table_of({name: values - 0.1 * np.eye(10)[1] for name, values in changes.items()}, HEADS)
    fooled = effects_of(analyze(guess), "logprob").loc["all"]
    assert fooled["verdict"].tolist()[:2] == ["dispensable", "matters"]
    ours = effects_of(analyze(screened(exact, guess, 0.05)), "logprob").loc["all"]
    assert ours["verdict"].tolist() == ["matters", "undecided"] + ["dispensable"] * 8
    truth = effects_of(analyze(exact), "logprob").loc["all", "estimate"]
    assert truth.between(ours["low"], ours["high"]).all()


def test_flips_that_the_audit_catches_reach_the_interval_of_accuracy(changes):
    guess = table_of(changes, HEADS)
    exact = guess.assign(score=1.0 - ((guess["condition"] == "L0H0") & (guess["item"] % 10 == 0)))
    analysis = analyze(screened(exact, guess, 0.05))
    ours = effects_of(analysis, "accuracy").loc["all", "L0H0"]
    assert ours["low"] < -0.1 < -0.01 < ours["estimate"]
    assert ours["verdict"] != "dispensable"
    assert any("misses flips" in note for note in analysis.notes)


def test_without_an_audit_estimates_get_no_interval_and_no_verdict():
    rows = Simulation(("de", "en"), 150, 2, 4).examples(screened=True).drop(columns="inclusion_probability")
    analysis = analyze(rows)
    effects = effects_of(analysis, "logprob")
    estimated = effects["grid"] == "single"
    assert effects["low"].isna().equals(estimated)
    assert set(effects.loc[estimated, "verdict"]) == {"undecided"}
    assert "audit is too small" in analysis.why_absent("kinds", grid="single")
    assert effects_of(analysis, "accuracy")["low"].notna().all()
