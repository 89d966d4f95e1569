"""A run's means per language and condition, added up piece by piece so that memory does not grow with the run."""

from collections.abc import Iterable

import pandas as pd

from ablation_hooks.hooks.conditions import BASELINE, condition_order

OVERALL = "all"
COLUMNS = [
    *("language", "condition", "n", "accuracy", "macro_f1", "logprob"),
    *("delta_accuracy", "delta_macro_f1", "delta_logprob", "sensitivity", "exact_share"),
]
NEEDED = ["language", "item", "condition", "label", "prediction", "score", "logprob", "exact"]

_GROUP = ["language", "condition"]
_CELL = [*_GROUP, "label", "prediction", "baseline_prediction"]
_MEANS = ["accuracy", "logprob", "delta_accuracy", "delta_logprob", "sensitivity", "exact_share"]


def summarize(pieces: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Each piece holds whole examples of one language. A delta compares a condition with its own items' baseline."""
    cells = None
    for piece in pieces:
        cells = _added(pd.concat([cells, _cells(piece)]))
    if cells is None:
        return pd.DataFrame(columns=COLUMNS)
    languages = [*cells["language"].unique(), OVERALL]
    cells = pd.concat([cells, cells.assign(language=OVERALL)])
    totals = cells.groupby(_GROUP)[["n", *_MEANS]].sum()
    table = totals[_MEANS].div(totals["n"], axis=0).assign(n=totals["n"], macro_f1=_macro_f1(cells, "prediction"))
    table["delta_macro_f1"] = table["macro_f1"] - _macro_f1(cells, "baseline_prediction")
    order = sorted(table.index, key=lambda row: (languages.index(row[0]), condition_order(row[1])))
    return table.loc[order].reset_index()[COLUMNS]


def _cells(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.astype({"score": float, "logprob": float})
    baseline = rows[rows["condition"] == BASELINE].set_index("item").reindex(rows["item"]).set_axis(rows.index)
    delta = rows["logprob"] - baseline["logprob"]
    rows = rows.assign(
        baseline_prediction=baseline["prediction"],
        n=1,
        accuracy=rows["score"],
        delta_accuracy=rows["score"] - baseline["score"],
        delta_logprob=delta,
        sensitivity=delta.abs(),
        exact_share=rows["exact"].astype(int),
    )
    return _added(rows).astype(dict.fromkeys(_CELL, "str"))


def _added(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.groupby(_CELL, observed=True, dropna=False, sort=False)[["n", *_MEANS]].sum().reset_index()


def _macro_f1(cells: pd.DataFrame, predicted: str) -> pd.Series:
    """The mean F1 of the labels that occur as gold or as prediction."""

    def counts(rows: pd.DataFrame, column: str) -> pd.Series:
        return rows.groupby([*_GROUP, column])["n"].sum().rename_axis([*_GROUP, "class"])

    occurrences = counts(cells, "label").add(counts(cells, predicted), fill_value=0)
    hits = counts(cells[cells["label"] == cells[predicted]], "label").reindex(occurrences.index, fill_value=0)
    return (2 * hits / occurrences).groupby(_GROUP).mean()
