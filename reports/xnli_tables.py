"""The tables that the XNLI page is written from. They are kept as CSV files, so that its test needs no analysis."""

from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import pandas as pd

from ablation_hooks import analyze, load_run
from ablation_hooks.analysis.comparison import Comparison
from ablation_hooks.analysis.results import Analysis
from ablation_hooks.report.rows import where

_OF_THE_SWEEP = ("undecided", "best_heads", "agreement", "families", "kinds", "left_out")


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
        "effects": effects.drop(columns=["standard_error", "p", "approximate"]),
        "transfer_heads": where(both.transfer_heads, run=swept.name).drop(columns="run"),
        "sensitivity_agreement": unsigned.agreement,
        "sensitivity_statistics": unsigned.agreement_statistics,
        **{name: getattr(swept, name) for name in _OF_THE_SWEEP},
    }


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False, float_format="%.6g")


def read_tables(folder: Path) -> SimpleNamespace:
    return SimpleNamespace(**{path.stem: pd.read_csv(path) for path in folder.glob("*.csv")})
