"""Run folders: whole, unfinished, screened and degenerate."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from analysis_tools import assert_same, assert_sound, effects_of
from full_report import write_run
from simulated_runs import Simulation

from ablation_hooks import UserError, analyze, load_run
from ablation_hooks.analysis.settings import MEASURES
from ablation_hooks.runs.units import unit_paths

SMALL = Simulation(("de", "en", "es", "fr"), 90, 2, 4, universal=0.015)


@pytest.fixture(scope="module", params=["exact", "screened", "unfinished"])
def run(request, tmp_path_factory):
    write_run(SMALL, folder := tmp_path_factory.mktemp("run"), screened=request.param == "screened", unit_size=30)
    if request.param == "unfinished":
        for path in [*unit_paths(folder, "fr"), *unit_paths(folder, "es")[2:]]:
            path.unlink()
    return load_run(folder)


def test_a_run_and_its_examples_give_the_same_sound_result(run):
    analysis, of_examples = analyze(run), analyze(run.examples())
    assert_sound(analysis)
    assert_same(analysis, of_examples)
    assert len(analysis.variance) and len(analysis.best_heads)
    assert analysis.audit == of_examples.audit == run.audit()
    assert any("unfinished" in note for note in analysis.notes) == ("fr" not in run.languages)


def test_the_analysis_agrees_with_the_summary(run):
    analysis, summary = analyze(run.path), run.summary().set_index(["language", "condition"])
    base, ablated = summary.xs("baseline", level="condition"), summary.drop("baseline", level="condition")
    columns = ["n", "accuracy", "macro_f1", "logprob"]
    ours = analysis.baselines.set_index("language").loc[base.index, columns]
    assert ours.to_numpy() == pytest.approx(base[columns].to_numpy())
    for measure in set(MEASURES) - {"calibrated"}:
        ours = effects_of(analysis, measure)
        expected = ablated[["n", measure if measure == "sensitivity" else f"delta_{measure}"]]
        assert len(ours) == len(expected)
        assert ours.loc[expected.index, ["n", "estimate"]].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-9)


def test_the_analysis_does_not_import_torch(tmp_path):
    write_run(SMALL, tmp_path, unit_size=90)
    code = (
        "import sys; from ablation_hooks import analyze; a = analyze(sys.argv[1]); "
        "[getattr(a, table) for table in a.TABLES]; print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True).stdout == "False\n"


def single(**changes):
    return replace(SMALL, grids=("single",), **changes).examples().filter(regex="^(?!logprob_)")


def copied(rows):
    return pd.concat([rows[rows["language"] == "en"].assign(language=name, branch=name[0]) for name in SMALL.languages])


def untouched(rows):
    """No ablation changes anything."""
    base = rows.groupby(["language", "item"])[["prediction", "score", "logprob"]].transform("first")
    return rows.assign(**base)


DEGENERATE = {
    "one language": lambda: replace(SMALL, languages=("en",)).examples(),
    "two languages": lambda: single(languages=("en", "fr")),
    "one item": lambda: replace(SMALL, items=1).examples(screened=True),
    "three items": lambda: replace(SMALL, items=3).examples(),
    "eighteen items": lambda: replace(SMALL, items=18).examples(),
    "one head": lambda: replace(SMALL, layers=1, heads=1).examples(),
    "baseline only": lambda: single().query("condition == 'baseline'"),
    "custom conditions": lambda: single().astype({"condition": str}).replace(r"^L(\d)H", r"mlp \1.", regex=True),
    "no effects": lambda: single(universal=0),
    "no change at all": lambda: untouched(single()),
    "constant score": lambda: single().assign(score=1.0, prediction=lambda rows: rows["label"]),
    "constant prediction": lambda: single().assign(prediction="neutral").drop(columns="score"),
    "graded score": lambda: single().assign(score=lambda rows: np.exp(rows["logprob"])),
    "copied languages": lambda: copied(single()),
    "not parallel": lambda: single(parallel=False),
    "holes": lambda: single().query("condition == 'baseline' or index % 7 > 0"),
    "a grid in one language": lambda: SMALL.examples().query("language == 'en' or ~condition.str.contains('only')"),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("measure", ["logprob", "accuracy"])
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_data_gives_numbers_or_reasons(case, measure):
    assert_sound(analyze(DEGENERATE[case](), measure=measure, include_chance=True))


@pytest.mark.parametrize("measure", ["macro_f1", "sensitivity"])
def test_the_other_measures_compare_languages_too(measure):
    analysis = analyze(single(), measure=measure)
    assert_sound(analysis)
    assert len(analysis.families)


def test_three_items_settle_nothing():
    analysis = analyze(DEGENERATE["three items"]())
    assert set(analysis.effects["verdict"]) == {"undecided", ""}
    assert "too few items" in analysis.why_absent("agreement")


def test_one_language_has_effects_and_says_why_it_has_no_agreement():
    analysis = analyze(DEGENERATE["one language"]())
    effects = effects_of(analysis, "logprob")
    pd.testing.assert_frame_equal(effects.loc["en"], effects.loc["all"])
    assert all("one language" in analysis.why_absent(table) for table in ("agreement", "families", "variance", "kinds"))


@pytest.mark.parametrize("placeholder", [0.0, -1.0, np.nan])
def test_a_constant_logprob_does_not_make_every_head_dispensable(placeholder):
    rows = single().assign(logprob=placeholder)
    analysis = analyze(rows)
    assert analysis.measures == ["accuracy", "macro_f1"]
    assert any("compared by accuracy" in note for note in analysis.notes)
    with pytest.raises(UserError, match="empty or constant"):
        analyze(rows, measure="logprob")
