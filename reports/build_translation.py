"""Writes reports/translation from its runs."""

from dataclasses import replace
from types import SimpleNamespace

from pages import REPORTS, copy_from_runs, filled, numbers_of, write_figures, write_page

from ablation_hooks.report.charts import series_of
from ablation_hooks.report.document import Figure
from ablation_hooks.report.rows import where
from ablation_hooks.report.wording import PERCENT
from ablation_hooks.studies.translation.report.depth import CHANGE, RATIO, SCORE
from ablation_hooks.studies.translation.report.probes import accuracy_chart

FOLDER = REPORTS / "translation"
COPIED = {"aligners.png": "t5-small/figures/aligners.png"}
# Xu et al.'s accuracies, for the layers whose numbers we could obtain.
PAPERS = {"encoder": {0: 0.407, 6: 0.492}, "decoder": {6: 0.701}}


def runs() -> tuple[SimpleNamespace, SimpleNamespace]:
    return numbers_of(FOLDER / "runs" / "t5-small"), numbers_of(FOLDER / "runs" / "multi30k")


def page(t5: SimpleNamespace, depth: SimpleNamespace) -> str:
    return filled(FOLDER, t5=t5, depth=depth, PAPERS=PAPERS, SCORE=SCORE, CHANGE=CHANGE, RATIO=RATIO)


def figure(t5: SimpleNamespace, side: str) -> Figure:
    ours, whole = accuracy_chart(t5.probes, side, None), where(t5.probes, side=side, variant="full")
    papers = whole.assign(accuracy=whole["layer"].map(PAPERS[side]))
    series = [*ours.series, series_of("Xu et al.'s model", papers, "layer", "accuracy", PERCENT, None)]
    key = "t5-small on newstest2014, English to German. 95% intervals are within the marks."
    return Figure(side, "", "", [replace(ours, series=series)], key)


if __name__ == "__main__":
    probed, trained = runs()
    write_page(FOLDER, page(probed, trained))
    write_figures(FOLDER, [figure(probed, side) for side in PAPERS])
    copy_from_runs(FOLDER, COPIED)
