"""Calibration against scipy, causes that are planted, languages at chance, and effects on some of the items."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from analysis_tools import assert_sound, effects_of, paired
from scipy import optimize, special
from simulated_runs import Simulation
from simulations import table_of_logits

from ablation_hooks import UserError, analyze

PARTS = ["information", "label_bias", "confidence"]


def model(items=900, labels=3, skill=1.5, seed=0):
    """Gold labels, what the logits know of them, and noise."""
    rng = np.random.default_rng(seed)
    gold = rng.integers(labels, size=items)
    return gold, skill * np.eye(labels)[gold], rng.standard_normal((items, labels))


def refitted(logits, gold):
    def loss(parameters):
        values = np.nan_to_num(parameters[0] * logits + parameters[1:], nan=-np.inf)
        return -special.log_softmax(values, axis=1)[np.arange(len(gold)), gold].mean()

    labels = logits.shape[1]
    return -optimize.minimize(loss, np.eye(labels + 1)[0], bounds=[(0, None)] + [(None, None)] * labels).fun


@pytest.mark.parametrize("choices", ["fixed", "varying"])
def test_the_calibrated_change_equals_scipys_and_the_parts_sum_to_the_whole(choices):
    gold, signal, noise = model(labels=4)
    if choices == "varying":
        noise[(gold < 2) & (np.arange(900) % 2 == 0), 2:] = np.nan
    conditions = {
        "baseline": 2 * (signal + noise),
        "weak": 9 * (signal / 2 + noise) + [3, 0, -2, 1],
        "reversed": noise - signal,
    }
    analysis = analyze(table_of_logits(conditions, gold))
    expected = [
        refitted(conditions[name], gold) - refitted(conditions["baseline"], gold) for name in ("weak", "reversed")
    ]
    assert effects_of(analysis, "calibrated").loc["en"].loc[["weak", "reversed"], "estimate"].tolist() == pytest.approx(
        expected, abs=1e-4
    )
    assert analysis.causes[PARTS].sum(axis=1).to_numpy() == pytest.approx(analysis.causes["estimate"], abs=1e-6)


@pytest.mark.parametrize("sureness", [0.7, 1.5, 4])
def test_a_pure_cause_gets_the_whole_effect_however_badly_the_model_is_calibrated(sureness):
    gold, signal, noise = model()
    base = sureness * (signal + noise) + [0.5, 0, 0]
    conditions = {
        "baseline": base,
        "L0H0": base + np.array([1.5, 0, -1]),
        "L0H1": base * 8,
        "L0H2": base - sureness * signal / 2,
        "L0H3": base,
    }
    analysis = analyze(table_of_logits(conditions, gold))
    rows = analysis.causes.query("language == 'en'")
    assert rows["cause"].tolist() == ["label_bias", "confidence", "information" if sureness < 4 else "mixed", ""]
    assert rows[PARTS].to_numpy()[:2] == pytest.approx(np.eye(3)[1:] * rows[["estimate"]].to_numpy()[:2], abs=1e-4)
    assert analysis.heads["role"].tolist() == ["label_bias", "confidence", "needed", "dispensable"]
    assert (effects_of(analysis, "calibrated").loc["en"].drop("L0H2")["p"] > 0.5).all()


def test_equal_parts_are_mixed_and_a_head_better_removed_can_be_needed():
    gold, signal, noise = model(3000)
    base = 1.5 * (signal + noise)
    mixed = analyze(table_of_logits({"baseline": base, "L0H0": 0.45 * base + [0.6, 0, -0.6]}, gold))
    assert set(effects_of(mixed, "logprob")["cause"]) == {"mixed"}
    too_sure = analyze(table_of_logits({"baseline": 4 * base, "L0H0": base - 0.2 * signal}, gold))
    assert effects_of(too_sure, "logprob").iloc[0][["direction", "cause"]].tolist() == ["helps", "confidence"]
    assert too_sure.heads["role"].tolist() == ["needed"]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("no columns", "every label's log-probability"),
        ("few items", "needs 250 items"),
        ("gold first", "same gold label"),
    ],
)
def test_a_cause_that_cannot_be_told_is_unknown_with_the_reason(case, reason):
    gold, signal, noise = model(200, 50 if case == "few items" else 3, skill=3)
    if case == "gold first":
        gold, signal = 0 * gold, 3 * np.eye(3)[0 * gold]
    rows = table_of_logits({"baseline": signal + noise, "L0H0": signal / 3 + noise}, gold)
    rows = rows.filter(regex="^(?!logprob_)") if case == "no columns" else rows
    analysis = analyze(rows)
    assert set(effects_of(analysis, "logprob")["cause"]) == {"unknown"} and "calibrated" not in analysis.measures
    assert reason in analysis.why_absent("causes") and analysis.heads["role"].tolist() == ["matters"]
    with pytest.raises(UserError, match=reason):
        analyze(rows, measure="calibrated")


def test_a_model_that_is_never_wrong_and_a_label_that_is_never_right():
    gold, signal, noise = model(60, skill=12)
    logits = np.column_stack([signal + noise, np.full(60, -1e9), np.zeros(60)])
    analysis = analyze(table_of_logits({"baseline": logits, "L0H0": logits / 6}, gold))
    assert_sound(analysis)
    assert analysis.causes["cause"].tolist() == ["confidence"] * 2


@pytest.fixture(scope="module")
def examples():
    rows = Simulation(
        ("de", "en", "th"), 150, 2, 4, ("single",), planted={("L0H1", "all"): -0.1}, accuracy={"th": 0.3}
    ).examples()
    return rows.assign(genre=np.array(["fiction", "travel", None])[rows["cluster"] % 3])


def test_a_language_at_chance_changes_no_other_row(examples):
    with_thai, without = analyze(examples), analyze(examples.query("language != 'th'"))
    for name in ("effects", "causes", "by_label"):
        ours = getattr(with_thai, name).query("language != 'th'").reset_index(drop=True)
        pd.testing.assert_frame_equal(ours, getattr(without, name), obj=name)
    thai = with_thai.effects.query("language == 'th' and measure != 'sensitivity'")
    assert set(thai["verdict"]) == {"undecided"} and thai["at_chance"].all() and len(thai) == 4 * 8
    asked = effects_of(analyze(examples, include_chance=True), "logprob")
    assert set(asked.loc["all", "languages"]) == {"de, en, th"} and "matters" in set(asked.loc["th", "verdict"])


def test_agreement_and_families_are_given_for_both_measures():
    examples = Simulation(("de", "en", "es"), 150, 3, 4, ("single",), universal=0.04).examples()
    ours, calibrated = (analyze(examples, measure=name, include_chance=True) for name in ("logprob", "calibrated"))
    for name in ("agreement", "families"):
        both = getattr(ours, f"{name}_by_measure").set_index("measure")
        for measure, one in {"logprob": ours, "calibrated": calibrated}.items():
            pd.testing.assert_frame_equal(both.loc[[measure]].reset_index(drop=True), getattr(one, name))


def test_a_change_in_recall_equals_a_direct_count(examples):
    rows = paired(examples.query("language != 'th'"))
    expected = (rows["score"] - rows["score_0"]).groupby([rows["label"], rows["condition"]], observed=True).mean()
    ours = analyze(examples).by_label.query("language == 'all'").set_index(["label", "condition"])
    assert ours.loc[expected.index, "estimate"].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-7)


def test_opposite_changes_in_recall_are_flagged_and_a_loss_on_every_label_is_not():
    gold, signal, noise = model()
    base = signal + noise
    rows = table_of_logits({"baseline": base, "L0H0": base + np.array([0.5, 0, -0.5]), "L0H1": base - signal / 2}, gold)
    rows[["label", "prediction"]] = np.array(["Yes", "Maybe", "No"])[rows[["label", "prediction"]]]
    opposed = analyze(rows).by_label.query("language == 'all' and opposed").set_index("label")
    assert set(opposed["condition"]) == {"L0H0"} and opposed.loc[["Yes", "No"], "direction"].tolist() == [
        "helps",
        "hurts",
    ]


def test_effects_by_a_column_equal_a_clustered_regression(examples, tmp_path):
    examples.to_parquet(tmp_path / "scores.parquet")
    analysis = analyze(tmp_path / "scores.parquet", by="Genre")
    assert_sound(analysis)
    ours = analysis.by_column.query("measure == 'logprob' and language == 'all' and condition == 'L0H1'").set_index(
        "value"
    )
    assert list(ours.index) == ["(empty)", "fiction", "travel"]
    rows = paired(examples.query("language != 'th'")).query("condition == 'L0H1'")
    change, travel = rows["logprob"] - rows["logprob_0"], rows["genre"] == "travel"
    fit = sm.OLS(change[travel], np.ones(travel.sum()))
    fit = fit.fit(cov_type="cluster", cov_kwds={"groups": rows.loc[travel, "cluster"]}, use_t=True)
    expected = [change[travel].mean(), *fit.conf_int().iloc[0], change[~travel].mean()]
    assert ours.loc["travel", ["estimate", "low", "high", "elsewhere"]].tolist() == pytest.approx(expected, abs=1e-6)
    assert not (analysis.by_column["q_differs"] < 0.05).any()


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("topic", r"\(only genre\).*--keep topic"),
        ("prediction", "same item has another"),
        (["genre"], "Name one column"),
    ],
)
def test_a_column_that_cannot_split_the_items_is_named(examples, by, message):
    with pytest.raises(UserError, match=message):
        analyze(examples, by=by)


def test_a_head_that_matters_only_by_accuracy_has_no_unknown_cause_once_calibrated():
    gold, signal, noise = model(3000)
    logits = signal + noise
    second, first = np.argsort(logits, axis=1)[:, 1:].T
    # Some right answers become near ties, and the ablation tips those the wrong way.
    close = np.flatnonzero(first == gold)[:120]
    logits[close, second[close]] = logits[close, first[close]] - 0.001
    tipped = logits.copy()
    tipped[close, second[close]] += 0.002
    analysis = analyze(table_of_logits({"baseline": logits, "L0H0": tipped}, gold))
    assert set(analysis.effects.query("verdict == 'matters'")["measure"]) == {"accuracy", "macro_f1"}
    assert analysis.heads["role"].tolist() == ["mixed"]
