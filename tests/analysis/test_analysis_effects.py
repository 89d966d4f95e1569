"""Baselines and effects, against statsmodels, scipy and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from analysis_tools import effects_of, heads, noisy, paired, table_of
from scipy import optimize, stats
from simulated_runs import Simulation
from sklearn.metrics import f1_score
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from ablation_hooks import UserError, analyze


@pytest.fixture(scope="module")
def examples():
    """Ragged: a tenth of the ablated rows are missing, and Swahili has fewer items."""
    rows = Simulation(("de", "en", "sw"), 150, 2, 3, planted={("L0H1", "all"): -0.1}, noise=0.2).examples()
    keep = (rows["condition"] == "baseline") | (np.random.default_rng(0).random(len(rows)) > 0.1)
    return rows[keep & ((rows["language"] != "sw") | (rows["item"] < 100))]


@pytest.fixture(scope="module")
def analysis(examples):
    return analyze(examples)


def rows_of(examples, language, condition):
    rows = paired(examples)
    return rows[(rows["condition"] == condition) & ((rows["language"] == language) | (language == "all"))]


def clustered_mean(values, clusters):
    model = sm.OLS(np.asarray(values, float), np.ones(len(values)))
    return model.fit(cov_type="cluster", cov_kwds={"groups": np.asarray(clusters)}, use_t=True)


@pytest.mark.parametrize("language", ["en", "sw", "all"])
@pytest.mark.parametrize("condition", ["L0H1", "L1-only-H2", "L1"])
def test_effects_equal_a_clustered_regression(examples, analysis, language, condition):
    rows = rows_of(examples, language, condition)
    change = rows["logprob"] - rows["logprob_0"]
    for measure, values in {
        "accuracy": rows["score"] - rows["score_0"],
        "sensitivity": change.abs(),
        "logprob": change,
    }.items():
        fit, ours = clustered_mean(values, rows["cluster"]), effects_of(analysis, measure).loc[language, condition]
        assert [ours["n"], ours["estimate"], ours["standard_error"]] == pytest.approx(
            [len(rows), fit.params[0], fit.bse[0]]
        )
    assert [ours["low"], ours["high"], ours["p"]] == pytest.approx([*fit.conf_int()[0], fit.pvalues[0]])


@pytest.mark.parametrize("language", ["sw", "all"])
def test_macro_f1_equals_scikit_learn_and_its_error_a_jackknife(examples, analysis, language):
    rows = rows_of(examples, language, "L0H1")
    gold, after, before = (rows[name].cat.codes.to_numpy() for name in ("label", "prediction", "prediction_0"))

    def change(keep):
        return f1_score(gold[keep], after[keep], average="macro") - f1_score(gold[keep], before[keep], average="macro")

    ours = effects_of(analysis, "macro_f1").loc[language, "L0H1"]
    assert ours["estimate"] == pytest.approx(change(slice(None)))
    left_out = [change(rows["cluster"] != cluster) for cluster in rows["cluster"].unique()]
    assert ours["standard_error"] == pytest.approx(np.std(left_out) * np.sqrt(len(left_out) - 1), rel=0.05)


def test_q_is_benjamini_hochberg_per_grid_and_measure_with_the_pooled_rows_apart(analysis):
    effects = analysis.effects[analysis.effects["measure"] != "sensitivity"]
    families = effects.groupby(["measure", "grid", effects["language"] == "all"])
    assert len(families) == 4 * 3 * 2
    for _, family in families:
        assert family["q"].to_numpy() == pytest.approx(multipletests(family["p"], method="fdr_bh")[1])


def tango(lost, gained, n):
    """The score interval from its definition, with the constrained maximum likelihood found numerically."""

    def score(null):
        def misfit(loss):
            return -stats.multinomial.logpmf(
                [lost, gained, n - lost - gained], n, [loss, loss + null, 1 - 2 * loss - null]
            )

        bounds = max(0, -null), (1 - null) / 2
        loss = optimize.minimize_scalar(misfit, bounds=bounds, options={"xatol": 1e-10}).x
        return (gained - lost - n * null) / np.sqrt(n * (2 * loss + null * (1 - null)))

    z = stats.norm.ppf(0.975)
    return [optimize.brentq(lambda null, end=end: score(null) - end, -0.9, 0.91, xtol=1e-7) for end in (z, -z)]


@pytest.mark.parametrize(("lost", "gained"), [(0, 0), (3, 0), (30, 12)])
def test_the_interval_for_accuracy_is_tangos(lost, gained):
    n = 400
    before, after = np.ones(n), np.ones(n)
    after[:lost], before[lost : lost + gained] = 0, 0
    rows = {"language": "en", "item": np.tile(np.arange(n), 2), "condition": np.repeat(["baseline", "L0H0"], n)}
    analysis = analyze(pd.DataFrame(rows | {"score": np.r_[before, after]}), measure="accuracy")
    ours = effects_of(analysis, "accuracy").loc["en", "L0H0"]
    # Ours allows for clusters, and estimating that there are none costs about one item.
    assert [ours["low"], ours["high"]] == pytest.approx(tango(lost, gained, n), abs=0.02 / n)
    mcnemar = stats.chi2.sf((lost - gained) ** 2 / max(lost + gained, 1), 1)
    assert ours["p"] == pytest.approx(mcnemar, rel=0.02)


def test_no_flip_in_thirty_items_is_undecided_and_in_three_thousand_dispensable():
    for items, verdict in ((30, "undecided"), (3000, "dispensable")):
        table = table_of({"en": np.zeros((items, 1))}, ["L0H0"], 3, "accuracy")
        effect = analyze(table, measure="accuracy").effects.iloc[0]
        assert effect["low"] < 0 < effect["high"]
        assert effect["verdict"] == verdict


def test_copies_of_items_and_of_languages_do_not_narrow_an_interval():
    change = noisy({"en": np.zeros(2)})["en"]
    once = analyze(table_of({"en": change}, heads(1, 2)))
    copied = analyze(table_of(dict.fromkeys(["de", "en", "fr"], change.repeat(3, axis=0)), heads(1, 2), 3))
    first, second = (effects_of(one, "logprob").loc["all", ["low", "high", "p"]] for one in (once, copied))
    pd.testing.assert_frame_equal(first, second)


def test_verdicts():
    wobble = np.tile([-1.0, 1.0], 200)[:, None]
    table = table_of({"en": [-0.1, 0.1, -0.01, 0.0, -0.03] + wobble * [0.1, 0.1, 0.01, 0.01, 1]}, heads(1, 5))
    effects = effects_of(analysis := analyze(table), "logprob").loc["en"]
    assert list(effects["verdict"]) == ["matters", "matters", "dispensable", "dispensable", "undecided"]
    assert list(effects["direction"]) == ["hurts", "helps", "", "", ""]
    assert effects.loc["L0H2", "q"] < 1e-6  # real, but too small to matter
    assert set(effects_of(analysis, "sensitivity")["verdict"]) == {""}
    assert effects_of(analyze(table, margins={"logprob": 0.005}), "logprob").loc[("en", "L0H2"), "verdict"] == "matters"


def test_dispensable_goes_by_the_ninety_percent_interval():
    error = 0.02 / 1.8  # between the quantiles of 90% and of 95%
    table = table_of({"en": np.tile([-1.0, 1.0], 200)[:, None] * error * np.sqrt(399)}, ["L0H0"])
    effect = effects_of(analyze(table), "logprob").iloc[0]
    assert effect["high"] > 0.02
    assert effect["verdict"] == "dispensable"


def test_baselines_equal_direct_computation(examples, analysis):
    for ours in analysis.baselines.itertuples():
        rows = examples[examples["condition"] == "baseline"]
        rows = rows[(rows["language"] == ours.language) | (ours.language == "all")]
        assert (ours.n, ours.clusters) == (len(rows), rows["cluster"].nunique())
        assert ours.accuracy == pytest.approx((rows["label"] == rows["prediction"]).mean())
        assert ours.macro_f1 == pytest.approx(f1_score(rows["label"], rows["prediction"], average="macro"))
        fit = clustered_mean(rows["logprob"], rows["cluster"])
        relative = np.log(np.array([ours.logprob_low, ours.logprob_high]) / ours.logprob)
        assert ours.logprob * (1 + relative) == pytest.approx(fit.conf_int()[0])


def test_the_baseline_interval_of_independent_items_is_wilsons():
    table = pd.DataFrame(
        {"language": "en", "item": range(1000), "condition": "baseline", "score": [1] * 990 + [0] * 10}
    )
    ours = analyze(table, measure="accuracy").baselines.iloc[0]
    assert [ours["low"], ours["high"]] == pytest.approx(proportion_confint(990, 1000, method="wilson"), abs=1e-4)


@pytest.mark.parametrize("labels", [(1, 1, 1), (10, 3, 1)])
def test_the_interval_of_baseline_f1_is_as_wide_as_a_bootstraps(labels):
    rng = np.random.default_rng(0)
    label = rng.choice(3, 600, p=np.array(labels) / sum(labels))
    prediction = np.where(rng.random(600) < 0.6, label, rng.integers(3, size=600))
    table = pd.DataFrame({"item": range(600), "label": label, "prediction": prediction})
    ours = analyze(table.assign(language="en", condition="baseline"), measure="accuracy").baselines.iloc[0]
    drawn = [f1_score(label[rows], prediction[rows], average="macro") for rows in rng.integers(600, size=(400, 600))]
    assert [ours["macro_f1_low"], ours["macro_f1_high"]] == pytest.approx(np.quantile(drawn, [0.025, 0.975]), abs=0.01)


def test_a_language_at_chance_is_flagged_and_left_out_unless_asked_for():
    examples = Simulation(("de", "en", "th"), 150, 2, 4, ("single",), accuracy={"th": 1 / 3}).examples()
    analysis = analyze(examples)
    assert list(analysis.baselines.loc[analysis.baselines["at_chance"], "language"]) == ["th"]
    assert analysis.agreement.loc[0, "languages"] == 2
    assert "chance" in analysis.left_out.set_index("language").loc["th", "reason"]
    assert analyze(examples, include_chance=True).agreement.loc[0, "languages"] == 3


@pytest.mark.parametrize("gold_first", [True, False])
def test_blind_guesses_among_a_varying_number_of_choices_are_at_chance(gold_first):
    generator = np.random.default_rng(0)
    choices = generator.choice([2, 3, 10], 3000)
    rows = {"language": "en", "item": range(3000), "condition": "baseline", "logprob": -np.log(choices)}
    rows |= {"label": 0 if gold_first else generator.integers(choices), "prediction": generator.integers(choices)}
    rows |= {f"logprob_{label}": np.where(label < choices, -np.log(choices), np.nan) for label in range(10)}
    analysis = analyze(pd.DataFrame(rows))
    assert analysis.baselines["chance"].tolist() == pytest.approx([np.mean(1 / choices)] * 2, abs=0.005)
    assert analysis.baselines["at_chance"].all()
    assert any("macro-F1 says nothing" in note for note in analysis.notes) == gold_first


def test_a_placeholder_for_one_language_s_logprob_is_no_measurement():
    examples = Simulation(("de", "en"), 30, 2, 4, ("single",)).examples()
    examples.loc[examples["language"] == "de", "logprob"] = 0.0
    analysis = analyze(examples)
    assert "logprob" not in analysis.measures
    assert any("`logprob` of de" in note for note in analysis.notes)


def test_always_naming_the_commonest_label_is_at_chance():
    rows = {"language": "en", "item": range(500), "condition": "baseline", "prediction": "yes"}
    baseline = analyze(pd.DataFrame(rows | {"label": ["yes"] * 450 + ["no"] * 50}), measure="accuracy").baselines.iloc[
        0
    ]
    assert (baseline["accuracy"], baseline["chance"], baseline["at_chance"]) == (0.9, 0.9, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "acuracy"}, "accuracy"),
        ({"margins": {"accuracy": 1}}, "one point is 0.01"),
        ({"margins": {"sensitivity": 0.1}}, "sensitivity"),
        ({"seed": -1}, "whole number"),
    ],
)
def test_a_wrong_option_is_named(examples, options, message):
    with pytest.raises(UserError, match=message):
        analyze(examples, **options)


@pytest.mark.parametrize(("accuracy", "at_chance"), [(0.36, True), (0.4, False)])
def test_many_items_do_not_lift_a_guessing_model_above_chance(accuracy, at_chance):
    items = np.arange(9000)
    rows = pd.DataFrame({"language": "th", "item": items, "condition": "baseline", "label": items % 3})
    rows["prediction"] = (items + (items >= accuracy * len(items))) % 3
    baseline = analyze(rows, measure="accuracy").baselines.iloc[0]
    assert baseline["low"] > baseline["chance"] and baseline["at_chance"] == at_chance
