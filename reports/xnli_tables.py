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
    """The sweep's analysis, and every table by its path."""
    rows = in_every_language(runs / "english")
    both = cast(Comparison, analyze([rows, runs / "english-baselines"]))
    swept, whole = both.runs.values()
    unsigned = analyze(rows, measure="sensitivity")
    effects = swept.effects.query("measure == 'logprob' or language == 'all'")
    trainings = cast(Comparison, analyze([runs / "english-baselines", runs / "all-baselines"]))
    _, multilingual = trainings.runs.values()
    return swept, {
        "baselines": whole.baselines,
        "gaps": where(both.transfer_gaps, run=whole.name).drop(columns="run"),
        "all_baselines": multilingual.baselines,
        "all_gains": trainings.run_differences.drop(columns=["run_a", "run_b"]),
        "swept_baselines": swept.baselines,
        "effects": effects.drop(columns=_NOT_KEPT),
        "best_heads_by_split": _best_heads_by_split(swept),
        "transfer_heads": where(both.transfer_heads, run=swept.name).drop(columns="run"),
        "sensitivity_agreement": unsigned.agreement,
        "sensitivity_statistics": unsigned.agreement_statistics,
        **{name: getattr(swept, name) for name in _OF_THE_SWEEP},
        **_compared("hooks", rows, in_every_language(runs / "english-mean")),
        **_compared("seeds", rows, in_every_language(runs / "english-again")),
    }


def _compared(folder: str, first: pd.DataFrame, second: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Both runs are cut to the scores that they share, so that their items are not among the things that differ."""
    keys = ["language", "item", "condition"]
    runs = [first.merge(second[keys]), second.merge(first[keys])]
    by_measure = {measure: cast(Comparison, analyze(runs, measure=measure)) for measure in ("logprob", "sensitivity")}
    agreement = pd.concat(both.run_agreement.assign(measure=measure) for measure, both in by_measure.items())
    placed = dict(zip(("first", "second"), by_measure["logprob"].runs.values(), strict=True))
    effects = pd.concat(
        where(run.effects, measure="logprob", language="all").assign(run=place) for place, run in placed.items()
    )
    return {
        f"{folder}/accuracy": by_measure["logprob"].run_differences.drop(columns=["run_a", "run_b"]),
        f"{folder}/agreement": agreement.drop(columns=["run_a", "run_b", "replicates", "seed_ceiling"]),
        f"{folder}/between_languages": pd.concat(run.agreement.assign(run=place) for place, run in placed.items()),
        f"{folder}/effects": effects.drop(columns=_NOT_KEPT),
        f"{folder}/differences": _second_minus_first(*runs),
    }


def _second_minus_first(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """That a head matters in one run and not in the other does not show that its two effects differ."""

    def changes(rows: pd.DataFrame) -> pd.DataFrame:
        scores = rows.pivot(index=["cluster", "language", "item"], columns="condition", values="logprob")
        return scores.drop(columns=BASELINE).sub(scores[BASELINE], axis=0)

    paired = changes(second) - changes(first)
    clusters = paired.index.get_level_values("cluster").to_series()
    found = {head: mean_of(paired[head].astype(float), clusters) for head in paired}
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
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(folder / f"{name}.csv", index=False, float_format="%.6g")


def read_tables(folder: Path) -> SimpleNamespace:
    """With a namespace for each folder."""
    tables = {path.stem: pd.read_csv(path) for path in folder.glob("*.csv")}
    return SimpleNamespace(**tables, **{path.name: read_tables(path) for path in folder.iterdir() if path.is_dir()})
