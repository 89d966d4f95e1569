"""Writes reports/winograd from its runs."""

from types import SimpleNamespace

from pages import REPORTS, copy_from_runs, filled, numbers_of, write_figures, write_page

from ablation_hooks.report.charts import Axis, Dots, series_of
from ablation_hooks.report.document import Figure
from ablation_hooks.report.rows import where
from ablation_hooks.report.wording import PERCENT
from ablation_hooks.studies.winograd.report.baselines import METHODS

FOLDER = REPORTS / "winograd"
COPIED = {"answer.png": "xlm-r-large/figures/answer.png"}
MODELS = {"mbert": "mBERT", "xlm-r-large": "XLM-R large"}
# As the authors' script for their pictures fixes them.
PAPERS_HEADS = ("L9H10", "L10H1", "L7H4", "L9H2", "L0H0")


def runs() -> dict[str, SimpleNamespace]:
    return {name: numbers_of(FOLDER / "runs" / folder) for folder, name in MODELS.items()}


def page(every: dict[str, SimpleNamespace]) -> str:
    return filled(FOLDER, runs=every, METHODS=METHODS, PAPERS_HEADS=PAPERS_HEADS)


def figure(every: dict[str, SimpleNamespace]) -> Figure:
    series = []
    for name, run in every.items():
        rows = where(run.top_k, protocol="strict", language="all")
        series.append(series_of(f"{name}, top k", rows, "k", "accuracy", PERCENT))
        series.append(series_of(f"{name}, random k", rows, "k", "random", PERCENT, "random_"))
    chart = Dots("", Axis("Heads (k)", list(map(str, rows["k"]))), "Accuracy (%)", series, reference=50, joined=True)
    key = "Strict protocol, trained on English and tested on all languages. Lines are 95% intervals."
    return Figure("top-k", "", "", [chart], key)


if __name__ == "__main__":
    found = runs()
    write_page(FOLDER, page(found))
    write_figures(FOLDER, [figure(found)])
    copy_from_runs(FOLDER, COPIED)
