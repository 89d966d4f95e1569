"""Does the model use the heads that the probe reads?"""

from collections.abc import Iterator

import pandas as pd

from ablation_hooks.analysis.settings import OVERALL
from ablation_hooks.report import columns
from ablation_hooks.report.charts import Axis, Dots, series_of
from ablation_hooks.report.document import Figure, Row, Section, Table
from ablation_hooks.report.rows import records, where
from ablation_hooks.report.wording import PERCENT, POINTS, Unit
from ablation_hooks.studies.winograd.results import WinogradResults

NATS = Unit(3, signed=True)
KINDS = {"top": "Top five", "random": "Random", "random_mean": "Random, mean", "top_minus_random": "Top − random"}
_MEASURES = {"delta_accuracy": ("accuracy", POINTS, "points"), "delta_margin": ("margin", NATS, "nats")}


def findings(results: WinogradResults) -> Iterator[str]:
    rows = where(pd.DataFrame(results.ablation), language=OVERALL)
    (top,), (contrast,), sets = (records(rows, kind=kind) for kind in ("top", "top_minus_random", "random"))
    for key, (noun, _, _) in _MEASURES.items():
        verb = "falls" if top[f"{key}_high"] < 0 else "rises" if top[f"{key}_low"] > 0 else "does not clearly change"
        costlier = sum(row[key] <= top[key] for row in sets)
        control = (
            f"Against the mean of {len(sets)} random sets of five that is {_in_words(contrast, key)}, and {costlier} "
            "of those sets cost as much or more."
            if len(sets) > 1
            else f"Against a single random set of five that is {_in_words(contrast, key)}."
        )
        yield f"Without the top five heads, the masked LM's {noun} {verb}: {_in_words(top, key)}. {control}"


def section(results: WinogradResults) -> Section:
    whole = pd.DataFrame(results.ablation)
    changes = [
        columns.estimate(f"Change of {noun}\n({name}) [95% CI]", key, unit, f"{key}_")
        for key, (noun, unit, name) in _MEASURES.items()
    ]
    note = (
        "The heads' outputs are set to zero, and the masked LM scores the candidate only. The margin is the correct "
        "candidate's mean log-probability minus the wrong one's."
    )
    keys = [columns.text("Ablated", "kind", KINDS), columns.text("Heads", "heads")]
    accuracy = columns.estimate("Accuracy (%)\n[95% CI]", "accuracy", PERCENT)
    title = "Ablating the heads"
    pooled = Table("ablation", title, note, where(whole, language=OVERALL), [*keys, accuracy, *changes], whole)
    top = where(whole, kind="top")
    shown = [columns.text("Language", "language"), accuracy, *changes]
    by_language = Table("ablation_top", "Without the top five, by language", "", top, shown)
    panels = []
    for key, (noun, unit, name) in _MEASURES.items():
        series = [
            series_of(KINDS[kind], where(whole, kind=kind), "language", key, unit, f"{key}_")
            for kind in ("top", "random_mean")
        ]
        panels.append(Dots("", Axis("Language", list(top["language"])), f"Change of {noun} ({name})", series))
    figure = Figure("ablation", "The masked LM without five heads", "", panels, "Lines are 95% intervals.")
    return Section("ablation", title, [pooled, by_language, figure])


def _in_words(row: Row, key: str) -> str:
    _, unit, name = _MEASURES[key]
    return unit.in_words(row[key], row[f"{key}_low"], row[f"{key}_high"], f" {name}")
