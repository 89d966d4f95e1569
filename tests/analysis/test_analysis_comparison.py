"""Runs side by side."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from analysis_tools import assert_sound, heads, noisy, table_of
from full_report import write_run
from simulated_runs import Simulation

from ablation_hooks import analyze, load_run

MODEL = Simulation(("de", "en", "sw"), 300, 2, 4, ("single",), universal=0.02)
HEADS = heads(4, 10)


@pytest.fixture(scope="module")
def tables():
    return [MODEL.examples(), replace(MODEL, items=240, accuracy={"sw": 0.7}).examples()]


@pytest.fixture(scope="module")
def comparison(tables):
    return analyze(tables)


def scores(table):
    return table[table["condition"] == "baseline"].pivot(index="item", columns="language", values="score").astype(float)


def test_transfer_gaps_equal_a_paired_clustered_regression(tables, comparison):
    own, gaps = scores(tables[0]), comparison.transfer_gaps.query("run == 'table'").set_index("language")
    for language, gap in {"sw": own["sw"] - own["en"], "all": own[["de", "sw"]].mean(axis=1) - own["en"]}.items():
        fit = sm.OLS(gap.to_numpy(), np.ones(300)).fit(
            cov_type="cluster", cov_kwds={"groups": np.arange(300) // 3}, use_t=True
        )
        assert gaps.loc[language, "gap"] == pytest.approx(gap.mean())
        assert gaps.loc[language, ["low", "high"]].tolist() == pytest.approx(fit.conf_int()[0], abs=0.2 / 300)


def test_runs_differ_on_the_items_that_both_hold(tables, comparison):
    assert_sound(comparison)
    ours, expected = comparison.run_differences.set_index("language"), (scores(tables[1]) - scores(tables[0])).dropna()
    assert ours["n"].tolist() == [240, 240, 240, 720]
    assert ours["difference"].tolist() == pytest.approx([*expected.mean(), expected.mean(axis=None)])
    assert (ours["accuracy_b"] - ours["accuracy_a"]).tolist() == pytest.approx(ours["difference"].tolist())
    assert (ours["q"] < 0.05).tolist()[:3] == [False, False, True]


def test_heads_that_matter_more_for_other_languages():
    english, others = np.array([-1, -1, 0, 0.0, 1]), np.array([-1, -0.2, -1, 1, 0.0])
    table = table_of(noisy({"en": english, "de": others, "sw": others}, noise=0.3), heads(1, 5))
    found = analyze([table, table]).transfer_heads.query("run == 'table'")
    assert found["matters_more"].tolist() == [False, False, True, False, False]
    assert found["difference"].to_numpy() == pytest.approx(others - english, abs=0.15)


def test_seeds_give_the_ceiling_for_agreement_between_runs():
    first, second = np.random.default_rng(0).standard_normal((2, 40))
    a, b, other = (
        table_of(noisy({"en": profile, "de": profile}, seed=seed), HEADS)
        for seed, profile in enumerate((first, first, second))
    )
    pooled = analyze([[a, b], other]).run_agreement.query("language == 'all'")
    assert pooled["replicates"].tolist() == [True, False, False]
    assert pooled["disjoint_items"].iloc[0] > 0.9 and (pooled["disjoint_items"].iloc[1:].abs() < 0.3).all()
    assert (pooled["seed_ceiling"] == pooled["disjoint_items"].iloc[0]).all()
    assert any("differences between checkpoints" in note for note in analyze([a, other]).notes)


def test_heads_of_different_base_models_are_not_compared(tmp_path):
    write_run(MODEL, tmp_path, unit_size=300)
    run = load_run(tmp_path)
    moved = run.manifest | {"model": {"name": "x", "base": "another"}}
    assert "base models" not in (analyze([run, replace(run, manifest=moved)]).why_absent("run_agreement") or "")
    other = moved | {"fingerprints": moved["fingerprints"] | {"weights": "other"}}
    comparison = analyze([run, replace(run, manifest=other)])
    assert "different base models" in comparison.why_absent("run_agreement")
    assert len(comparison.run_differences) == 4


def test_items_of_different_data_are_not_paired(tables):
    other = tables[0].assign(label=tables[0]["label"].where(tables[0]["cluster"] % 2 == 0, "neutral"))
    assert "different data" in analyze([tables[0], other]).why_absent("run_differences")


def test_tiny_runs_and_a_missing_reference_give_reasons():
    tiny = replace(MODEL, items=3, languages=("de",)).examples()
    comparison = analyze([tiny, tiny])
    assert_sound(comparison)
    assert "reference language, en" in comparison.why_absent("transfer_gaps")


def test_a_transfer_gap_rests_on_the_items_that_both_languages_have():
    rows = pd.DataFrame({"item": range(60), "condition": "baseline", "score": [1] * 30 + [0] * 30})
    rows = pd.concat([rows.assign(language="en"), rows[:30].assign(language="de"), rows[20:].assign(language="fr")])
    assert analyze([rows, rows], measure="accuracy").transfer_gaps["gap"].tolist() == pytest.approx([0] * 6)
