"""Writes reports/language-id from its runs."""

from pathlib import Path

import pandas as pd
from pages import REPORTS, filled, write_figures, write_page
from restore import require

from ablation_hooks import load_language_id
from ablation_hooks.report.charts import Axis, Dots, series_of
from ablation_hooks.report.document import Figure
from ablation_hooks.report.rows import where
from ablation_hooks.report.wording import Unit
from ablation_hooks.studies.language_id.claims import CLAIMS

FOLDER = REPORTS / "language-id"
MODELS = {"mbert": "mBERT", "xlmr": "XLM-R"}
KINDS = ("monolingual", "code-mixed")
_WORDS = {
    "original": "Original",
    "random_template": "Random, same language",
    "translation": "Translation",
    "random_other": "Random, other language",
    "third": "Third language",
}


def tables() -> dict[str, pd.DataFrame]:
    """Each table of all runs, with the columns `model`, `kind` and `pair`."""
    require(FOLDER / "runs")
    runs = [_tables_of(folder) for folder in sorted((FOLDER / "runs").iterdir())]
    return {name: pd.concat([run[name] for run in runs], ignore_index=True) for name in runs[0]}


def page(every: dict[str, pd.DataFrame]) -> str:
    return filled(FOLDER, MODELS=MODELS, KINDS=KINDS, CLAIMS=CLAIMS, **every)


def figure(changes: pd.DataFrame, kind: str) -> Figure:
    panels = []
    for model, name in MODELS.items():
        rows = where(changes, model=model, kind=kind, intervention="push", way="away")
        rows = rows.assign(label=rows["template"] + "→" + rows["push"])
        series = [
            series_of(title, where(rows, word=word), "label", "delta_logprob", Unit(2))
            for word, title in _WORDS.items()
        ]
        axis = Axis("The sentence's language → the one pushed towards", list(rows["label"].unique()))
        panels.append(Dots(name, axis, "Change in log-probability (nats)", series))
    return Figure(kind, "", "", panels, f"{kind.capitalize()} classifiers. Lines are 95% intervals.")


def _tables_of(folder: Path) -> dict[str, pd.DataFrame]:
    require(folder / "scores.safetensors")
    results, model = load_language_id(folder), folder.name.partition("-")[0]
    settings = results.scores.description["settings"]
    keys = {"model": model, "kind": KINDS[settings["code_mixed"]], "pair": settings["pair"]}
    own = {name: getattr(results, name).assign(**keys) for name in ("classifiers", "changes", "top100", "claims")}
    for table in (own["changes"], own["top100"]):
        table["way"] = (table["push"] == table["template"]).map({True: "home", False: "away"})
    return own


if __name__ == "__main__":
    found = tables()
    write_page(FOLDER, page(found))
    write_figures(FOLDER, [figure(found["changes"], kind) for kind in KINDS])
