"""Writes reports/pruning from its runs."""

from types import SimpleNamespace

import pandas as pd
from pages import REPORTS, copy_from_runs, filled, numbers_of, write_page

from ablation_hooks.pruning.report.chosen import RELATIVE
from ablation_hooks.report.wording import CORRELATION

FOLDER = REPORTS / "pruning"
COPIED = {
    "curve.png": "15-languages/figures/curve.png",
    "curves-by-language.png": "15-languages/figures/curves-by-language.png",
    "scores-shapley.png": "15-languages/figures/scores-shapley.png",
    "curve-english.png": "by-english/figures/curve.png",
    "pruned.json": "by-english/pruned.json",
}


def runs() -> tuple[SimpleNamespace, SimpleNamespace]:
    return numbers_of(FOLDER / "runs" / "by-english"), numbers_of(FOLDER / "runs" / "15-languages")


def page(english: SimpleNamespace, wide: SimpleNamespace) -> str:
    units = {"RELATIVE": RELATIVE, "CORRELATION": CORRELATION}
    return filled(FOLDER, run=english, wide=wide, within=within_a_point, across=across_languages(wide.scores), **units)


def across_languages(scores: pd.DataFrame) -> dict[str, float]:
    """Spearman's ρ between each method's scores in English and in Chinese."""
    table = scores.pivot(index="condition", columns=["method", "language"], values="score")
    return {method: table[method, "en"].corr(table[method, "zh"], "spearman") for method in scores["method"].unique()}


def within_a_point(curve: pd.DataFrame, column: str) -> float:
    """The share of heads that is gone at the last step before `column` first falls by more."""
    return curve["share"][curve[column].cummin() >= -0.01].max()


if __name__ == "__main__":
    write_page(FOLDER, page(*runs()))
    copy_from_runs(FOLDER, COPIED)
