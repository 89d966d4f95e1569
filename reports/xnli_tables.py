"""The tables that the XNLI page is written from. They are kept as CSV files, so that its test needs no analysis."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import pandas as pd

from ablation_hooks import analyze, load_run
from ablation_hooks.analysis.best_heads import best_head_table
from ablation_hooks.analysis.comparison import Comparison
from ablation_hooks.analysis.estimates import mean_of
from ablation_hooks.analysis.intervals import q_values
from ablation_hooks.analysis.results import Analysis
from ablation_hooks.hooks.heads import BASELINE
from ablation_hooks.report.rows import where

_OF_THE_SWEEP = ("undecided", "best_heads", "agreement", "families", "kinds", "left_out")
_NOT_KEPT = ["standard_error", "p", "approximate"]
_SPLITS = 100


def in_every_language(folder: Path) -> pd.DataFrame:
    """Languages take turns, so some are ahead in a run that is under way. This gives each the same items."""
    rows = load_run(folder).examples()
    languages = rows.groupby(["item", "condition"], observed=True)["language"].transform("size")
    return rows[languages == rows["language"].nunique()]


def analysed(runs: Path) -> tuple[Analysis, dict[str, pd.DataFrame]]:
    """The sweep's analysis, and every table by its name."""
    rows = in_every_language(runs / "english")
    both = cast(Comparison, analyze([rows, runs / "english-baselines"]))
    swept, whole = both.runs.values()
    unsigned = analyze(rows, measure="sensitivity")
    effects = swept.effects.query("measure == 'logprob' or language == 'all'")
    return swept, {
        "baselines": whole.baselines,
        "gaps": where(both.transfer_gaps, run=whole.name).drop(columns="run"),
        "swept_baselines": swept.baselines,
        "effects": effects.drop(columns=_NOT_KEPT),
        "best_heads_by_split": _best_heads_by_split(swept),
        "transfer_heads": where(both.transfer_heads, run=swept.name).drop(columns="run"),
        "sensitivity_agreement": unsigned.agreement,
        "sensitivity_statistics": unsigned.agreement_statistics,
        **{name: getattr(swept, name) for name in _OF_THE_SWEEP},
        **_under_both_hooks(rows, in_every_language(runs / "english-mean")),
    }


def _under_both_hooks(zero: pd.DataFrame, mean: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Both runs are cut to the scores that they share, so that only the hook differs."""
    keys = ["language", "item", "condition"]
    runs = [zero.merge(mean[keys]), mean.merge(zero[keys])]
    by_measure = {measure: cast(Comparison, analyze(runs, measure=measure)) for measure in ("logprob", "sensitivity")}
    agreement = pd.concat(both.run_agreement.assign(measure=measure) for measure, both in by_measure.items())
    effects = pd.concat(
        where(run.effects, measure="logprob", language="all").assign(hook=hook)
        for hook, run in zip(("zero", "mean"), by_measure["logprob"].runs.values(), strict=True)
    )
    return {
        "hook_agreement": agreement.drop(columns=["run_a", "run_b", "replicates", "seed_ceiling"]),
        "hook_effects": effects.drop(columns=_NOT_KEPT),
        "hook_differences": _mean_minus_zero(zero.merge(mean, on=[*keys, "cluster"], suffixes=("_zero", "_mean"))),
    }


def _mean_minus_zero(paired: pd.DataFrame) -> pd.DataFrame:
    """That a head matters under one hook and not under the other does not show that its two effects differ."""
    heads = paired[paired["condition"] != BASELINE].groupby("condition", observed=True)
    found = {head: mean_of(own["logprob_mean"] - own["logprob_zero"], own["cluster"]) for head, own in heads}
    table = pd.DataFrame(found.values(), pd.Index(found, name="condition")).rename(columns={"value": "difference"})
    return table.assign(q=q_values(table["p"].to_numpy())).drop(columns="p").reset_index()


def _best_heads_by_split(swept: Analysis) -> pd.DataFrame:
    """With few premises, a layer's verdict depends on which half chooses its head and which scores it."""
    tables = [
        best_head_table(swept._scores, swept.effects, replace(swept.settings, seed=seed)).assign(seed=seed)
        for seed in range(_SPLITS)
    ]
    return where(pd.concat(tables), language="all")[["seed", "measure", "layer", "head", "held_out", "verdict"]]


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False, float_format="%.6g")


def read_tables(folder: Path) -> SimpleNamespace:
    return SimpleNamespace(**{path.stem: pd.read_csv(path) for path in folder.glob("*.csv")})
