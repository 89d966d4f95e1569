"""The tables that the XNLI page is written from. They are kept as CSV files, so that its test needs no analysis."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import pandas as pd

from ablation_hooks import analyze, load_run
from ablation_hooks.analysis.best_heads import best_head_table
from ablation_hooks.analysis.comparison import Comparison
from ablation_hooks.analysis.estimates import mean_of
from ablation_hooks.analysis.intervals import q_values
from ablation_hooks.analysis.reading import Source
from ablation_hooks.analysis.results import Analysis
from ablation_hooks.analysis.scores import grid_of
from ablation_hooks.bundled import bundled_models
from ablation_hooks.conditions import BASELINE
from ablation_hooks.report.rows import where
from ablation_hooks.runs.training_record import FILE_NAME, read_record

MODELS = {"english": "English", "multilingual": "All-language"}
"""The folder of each one's tables, and its name on the page, in the order in which they are compared."""
_OF_THE_SWEEP = ("undecided", "best_heads", "agreement", "kinds", "left_out")
_NOT_KEPT = ["standard_error", "p", "approximate"]
_RUNS = ["run_a", "run_b"]
_SPLITS = 100


def in_every_language(folder: Path) -> pd.DataFrame:
    """Languages take turns, so some are ahead in a run that is under way. This gives each the same items."""
    rows = load_run(folder).examples()
    languages = rows.groupby(["item", "condition"], observed=True)["language"].transform("size")
    return rows[languages == rows["language"].nunique()]


def analysed(runs: Path) -> tuple[dict[str, Analysis], dict[str, pd.DataFrame]]:
    """The analysis of each model's sweep, and every table by its path."""
    english, multilingual, mean, again = (
        in_every_language(runs / name) for name in ("english", "all", "english-mean", "english-again")
    )
    swept = _comparison(english, multilingual)
    whole = _comparison(runs / "english-baselines", runs / "all-baselines")
    in_five = multilingual[multilingual["language"].isin(again["language"])]
    sweeps = _by_model([english, multilingual])
    folders = {
        **{model: _of_one_model(model, rows, swept, whole) for model, rows in sweeps.items()},
        "hooks": _compared(english, mean),
        "seeds": _compared(english, again),
        "models": {
            **_compared(english, multilingual),
            "gains": whole.run_differences.drop(columns=_RUNS),
            "layer_differences": _second_minus_first(*_shared(english, multilingual, "layer")),
            "first_seed_agreement": _agreement(*_shared(english, in_five)),
            "second_seed_agreement": _agreement(*_shared(again, in_five)),
        },
    }
    tables = {f"{folder}/{name}": table for folder, own in folders.items() for name, table in own.items()}
    return _by_model(swept.runs.values()), tables


def _by_model(values: Iterable[Any]) -> dict[str, Any]:
    return dict(zip(MODELS, values, strict=True))


def _comparison(first: Source, second: Source, measure: str = "logprob") -> Comparison:
    return cast(Comparison, analyze([first, second], measure=measure))


def _of_one_model(model: str, rows: pd.DataFrame, sweeps: Comparison, whole: Comparison) -> dict[str, pd.DataFrame]:
    (name, swept), (whole_name, scored) = (_by_model(both.runs.items())[model] for both in (sweeps, whole))
    groups = {"source": _sources()}
    unsigned = analyze(rows, measure="sensitivity", groups=groups)
    return {
        "baselines": scored.baselines,
        "gaps": where(whole.transfer_gaps, run=whole_name).drop(columns="run"),
        "swept_baselines": swept.baselines,
        "effects": swept.effects.query("measure == 'logprob' or language == 'all'").drop(columns=_NOT_KEPT),
        "best_heads_by_split": _best_heads_by_split(swept),
        "transfer_heads": where(sweeps.transfer_heads, run=name).drop(columns="run"),
        "sensitivity_agreement": unsigned.agreement,
        "sensitivity_families": unsigned.families,
        "sensitivity_statistics": unsigned.agreement_statistics,
        # An analysis of its own, because a grouping that is given takes the branch's place in `kinds`.
        "families": analyze(rows, groups=groups).families,
        **{table: getattr(swept, table) for table in _OF_THE_SWEEP},
    }


def _sources() -> dict[str, str]:
    """Where each language's training pairs came from, for the all-language model."""
    trained_on = read_record(bundled_models()["mbert-xnli-all"] / FILE_NAME)["trained_on"]
    kinds = {"train": "Machine-translated", "validation": "From validation"}
    return {language: kinds[data["split"]] for language, data in trained_on.items()} | {"en": "Original"}


def _shared(first: pd.DataFrame, second: pd.DataFrame, grid: str = "single") -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores of one grid that both runs have, so that their items are not among the things that differ."""
    keys = ["language", "item", "condition"]
    both = first[keys].merge(second[keys])
    both = both[both["condition"].isin([name for name in both["condition"].unique() if grid_of(name) == grid])]
    both = pd.concat([both, both.assign(condition=BASELINE).drop_duplicates()])
    return first.merge(both), second.merge(both)


def _agreement(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    table = pd.concat(
        _comparison(first, second, measure).run_agreement.assign(measure=measure)
        for measure in ("logprob", "sensitivity")
    )
    return table.drop(columns=[*_RUNS, "replicates", "seed_ceiling"]).assign(items=first["item"].nunique())


def _compared(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, pd.DataFrame]:
    shared = _shared(first, second)
    both = _comparison(*shared)
    placed = dict(zip(("first", "second"), both.runs.values(), strict=True))
    effects = pd.concat(
        where(run.effects, measure="logprob", language="all").assign(run=place) for place, run in placed.items()
    )
    return {
        "accuracy": both.run_differences.drop(columns=_RUNS),
        "agreement": _agreement(*shared),
        "between_languages": pd.concat(run.agreement.assign(run=place) for place, run in placed.items()),
        "effects": effects.drop(columns=_NOT_KEPT),
        "differences": _second_minus_first(*shared),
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
        best_head_table(swept._scores, replace(swept.settings, seed=seed), swept.excluded).assign(seed=seed)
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
