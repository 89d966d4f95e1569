"""Is one head enough for a layer?"""

from dataclasses import replace

import pandas as pd

from ablation_hooks.analysis.results import Analysis
from ablation_hooks.analysis.settings import FEWEST_CLUSTERS
from ablation_hooks.hooks.conditions import condition_order
from ablation_hooks.report import columns
from ablation_hooks.report.charts import Axis, Dots, series_of
from ablation_hooks.report.document import Block, Column, Explorer, Figure, Medium, Paragraph, Row, Section, Table
from ablation_hooks.report.rows import records, where
from ablation_hooks.report.sweep import effects
from ablation_hooks.report.sweep.measures import Measure, in_language, measure_of, overall, scope, shown_languages
from ablation_hooks.report.sweep.parts import NOT_TERMINAL, absences
from ablation_hooks.report.wording import MISSING, counted, known, listed

_GRID = "all-but-one"


def findings(analysis: Analysis) -> list[str]:
    if analysis.best_heads.empty:
        return []
    measure = _measures(analysis)[0]
    rows = records(_rows(analysis, measure, overall(analysis)))
    layers = {answer: [row["layer"] for row in rows if _enough(row) == answer] for answer in ("yes", "no", "undecided")}
    failing = f" ({listed(layers['no'], 6)})" if layers["no"] else ""
    return [
        f"{scope(analysis)}, one head is shown to be enough in {len(layers['yes'])} of {counted(len(rows), 'layer')} "
        f"(its {measure.change} is {measure.within_margin}, or a gain, on held-out items), not enough in "
        f"{len(layers['no'])}{failing}, and the answer is undecided in {len(layers['undecided'])}."
    ]


def section(analysis: Analysis, *, short: bool = False) -> Section:
    if "single" in analysis.grids and _GRID not in analysis.grids:
        other = "To learn whether one head alone is enough for its layer, run again with --grid all-but-one."
        return Section("best-heads", effects.LEADERS, [*effects.layer_leaders(analysis), Paragraph(other)])
    blocks = absences(analysis, "best_heads", "held-out best head per layer")
    if len(analysis.best_heads):
        chosen, *others = _measures(analysis)
        blocks += [] if short else [_explorer(analysis)]
        blocks.append(_table(analysis, chosen))
        blocks += [replace(_table(analysis, other), media=NOT_TERMINAL) for other in others]
    elif _GRID in analysis.grids:
        blocks.append(_same_items_table(analysis))
    return Section("best-heads", "Is one head enough for a layer?", blocks)


def _measures(analysis: Analysis) -> list[Measure]:
    """The chosen measure first, if heads are picked by it."""
    names = [name for name in ("accuracy", "logprob") if name in analysis.measures]
    names.sort(key=lambda name: name != analysis.settings.measure)
    return [measure_of(analysis, name, _GRID) for name in names]


def _rows(analysis: Analysis, measure: Measure, language: str) -> pd.DataFrame:
    rows = where(analysis.best_heads, measure=measure.name, language=language)
    return rows.iloc[sorted(range(len(rows)), key=lambda index: condition_order(rows["layer"].iloc[index]))]


def _enough(row: Row) -> str:
    if row["verdict"] == "matters":
        return "no" if row["held_out"] < 0 else "yes"
    return "yes" if row["verdict"] == "dispensable" else "undecided"


def _head(number: float) -> str:
    return f"H{int(number)}" if known(number) else MISSING


def _table(analysis: Analysis, measure: Measure) -> Table:
    rows, unit = _rows(analysis, measure, overall(analysis)), measure.unit
    shown = [
        columns.text("Layer", "layer"),
        Column("Best\nhead", lambda row: _head(row["head"]), numeric=False),
        columns.estimate("On held-out items\n[95% CI]", "held_out", unit),
        Column("Enough?", _enough, numeric=False),
        Column("Best on\nsame items", lambda row: f"{_head(row['same_items_head'])} {unit(row['same_items'])}"),
    ]
    if rows["no_heads"].notna().any():
        shown.append(columns.number("With no\nhead", "no_heads", unit))
    note = (
        f"{measure.title} when the layer keeps one head, {in_language(overall(analysis))}. The head is chosen on one "
        f"half of the items and scored on the other; it is enough if the change is surely {measure.within_margin}, or "
        "a gain. Choosing and scoring on the same items is optimistic."
    )
    (whole,) = records(analysis.baselines, language=overall(analysis))
    if whole["clusters"] < 2 * FEWEST_CLUSTERS:
        note += f" Whatever the interval, an answer needs {FEWEST_CLUSTERS} clusters of items in the held-out half."
    data = where(analysis.best_heads, measure=measure.name)
    return Table(
        f"best-heads-{measure.name}", f"The best single head per layer, by {measure.noun}", note, rows, shown, data
    )


def _same_items_table(analysis: Analysis) -> Block:
    """With too few items to split, the best of each layer's effects is still worth seeing."""
    measure = _measures(analysis)[0]
    rows = where(analysis.effects, measure=measure.name, grid=_GRID, language=overall(analysis))
    rows = rows.sort_values("estimate", ascending=False, kind="stable").drop_duplicates("layer").sort_index()
    shown = [
        columns.text("Layer", "layer"),
        Column("Best head", lambda row: _head(row["head"]), numeric=False),
        columns.number(measure.header, "estimate", measure.unit),
    ]
    note = f"{measure.title} when the layer keeps one head. Chosen and scored on the same few items, so optimistic."
    return Table("best-heads-same-items", "The best single head per layer", note, rows, shown)


def _explorer(analysis: Analysis) -> Explorer:
    views: dict[tuple[str, ...], Figure] = {}
    for measure in _measures(analysis):
        for language in dict.fromkeys([overall(analysis), *shown_languages(analysis)]):
            if (rows := _rows(analysis, measure, language)).empty:
                continue
            labels = {
                key: [f"{layer}, {_head(head)} kept" for layer, head in zip(rows["layer"], rows[key], strict=True)]
                for key in ("head", "same_items_head")
            }
            rows = rows.assign(kept=labels["head"], kept_same=labels["same_items_head"])
            series = [
                series_of("Best head, held-out items", rows, "kept", "held_out", measure.unit),
                series_of("Best head, same items", rows, "kept_same", "same_items", measure.unit, None),
            ]
            if rows["no_heads"].notna().any():
                series.append(series_of("No head", rows, "layer", "no_heads", measure.unit, "no_heads_"))
            chart = Dots(in_language(language), Axis("Layer", list(rows["layer"])), measure.title, series)
            views[language, measure.noun] = Figure(
                f"best-heads-{measure.name}",
                "A layer with only its best head, and with none",
                "",
                [chart],
                "Lines are 95% intervals. A head chosen on the same items looks better than it is.",
                NOT_TERMINAL if language == overall(analysis) else Medium.PAGE,
            )
    return Explorer("best-heads", ["Language", "Measure"], views)
