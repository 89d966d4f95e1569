"""How well does the model do with no head ablated?"""

import pandas as pd

from ablation_hooks.analysis.results import Analysis
from ablation_hooks.analysis.settings import OVERALL
from ablation_hooks.report import columns
from ablation_hooks.report.charts import Axis, Dots, Series, series_of
from ablation_hooks.report.document import Column, Figure, Section, Table
from ablation_hooks.report.rows import records
from ablation_hooks.report.sweep.heading import is_translation
from ablation_hooks.report.sweep.measures import claims_nothing, measure_of, overall, shown_languages
from ablation_hooks.report.wording import COUNT, PERCENT, known, listed


def at_chance(analysis: Analysis) -> list[str]:
    return [row["language"] for row in records(analysis.baselines, at_chance=True) if row["language"] != OVERALL]


def unseen(analysis: Analysis) -> list[str]:
    """The languages that the model's fine-tuning is known to have gone without."""
    seen = (analysis.manifest or {}).get("model", {}).get("languages_seen")
    return [] if seen is None else [language for language in analysis.languages if language not in seen]


def findings(analysis: Analysis) -> list[str]:
    table = analysis.baselines
    (whole,) = records(table, language=overall(analysis))
    accuracy = PERCENT.in_words(whole["accuracy"], whole["low"], whole["high"], "%")
    sentence = f"With no head ablated, {measure_of(analysis, 'accuracy').noun} is {accuracy}"
    if known(whole["macro_f1"]):
        sentence += (
            f" and macro-F1 {PERCENT.in_words(whole['macro_f1'], whole['macro_f1_low'], whole['macro_f1_high'])}"
        )
    rows = records(table[table["language"] != OVERALL].sort_values("accuracy", kind="stable"))
    if rows[0]["accuracy"] < rows[-1]["accuracy"]:
        lowest, highest = (f"{PERCENT(row['accuracy'])}% in {row['language']}" for row in (rows[0], rows[-1]))
        sentence += f". Accuracy ranges from {lowest} to {highest}"
    sentences = [f"{sentence}."]
    if new := unseen(analysis):
        sentences.append(f"The model never saw {listed(new)} in fine-tuning: results there are zero-shot.")
    if claims_nothing(analysis):
        return [all_at_chance(analysis), *sentences]
    if weak := at_chance(analysis):
        one = len(weak) == 1
        if analysis.settings.include_chance:
            fate = (
                f"{'It is' if one else 'They are'} judged, pooled and compared with the others all the same, as asked."
            )
        else:
            fate = (
                f"{'Its' if one else 'Their'} effects are shown, but get no verdict, and are not pooled or compared "
                "with others; --include-chance changes that."
            )
        sentences.append(f"Accuracy is not clearly above chance in {listed(weak, 20)}. {fate}")
    return sentences


def all_at_chance(analysis: Analysis) -> str:
    return (
        f"Accuracy is not clearly above chance in {listed(analysis.languages, 20)}, so no head is claimed to matter or "
        "to be dispensable. Use more items or a better model, or --include-chance."
    )


def section(analysis: Analysis) -> Section:
    rows = analysis.baselines[analysis.baselines["language"].isin(shown_languages(analysis))]
    shown = [
        columns.text("Language", "language"),
        columns.number("Items", "n", COUNT),
        columns.estimate("Accuracy [95% CI]", "accuracy", PERCENT),
    ]
    series = [series_of("Accuracy", rows, "language", "accuracy", PERCENT)]
    if rows["macro_f1"].notna().any():
        shown.append(columns.estimate("Macro-F1 [95% CI]", "macro_f1", PERCENT, "macro_f1_"))
        series.append(series_of("Macro-F1", rows, "language", "macro_f1", PERCENT, "macro_f1_"))
    if rows["chance"].notna().any():
        shown.append(columns.number("Chance", "chance", PERCENT))
        series.append(series_of("Chance", rows, "language", "chance", PERCENT, None))
    note = "In percent, with no head ablated."
    if is_translation(analysis):
        note += " Accuracy is the share of a reference's tokens that teacher forcing predicts, averaged over sentences."
    if rows["at_chance"].any():
        shown.append(Column("", lambda row: "may be at chance" if row["at_chance"] else "", numeric=False))
        note += " May be at chance: the interval reaches the accuracy of the same predictions dealt at random."
        note += " Here `all` holds every language." * (len(analysis.languages) > 1)
    whole = analysis.baselines
    if new := unseen(analysis):
        shown[0] = Column("Language", lambda row: row["language"] + "*" * (row["language"] in new), numeric=False)
        note += " *: never seen in fine-tuning."
        whole = whole.assign(unseen=whole["language"].isin(new))
    table = Table("baselines", "Baseline", note, rows, shown, whole)
    return Section("baseline", "Baseline", [table, _figure(rows, series)])


def _figure(rows: pd.DataFrame, series: list[Series]) -> Figure:
    chart = Dots("", Axis("Language", list(rows["language"])), "Baseline (%)", series, reference=None)
    return Figure("baselines", "Baseline by language", "", [chart], key="Lines are 95% intervals.")
