"""The top predictions for the user's own sentences."""

from functools import partial

import pandas as pd

from ablation_hooks.report import columns
from ablation_hooks.report.document import Column, Row, Section, Table
from ablation_hooks.report.wording import COUNT, PERCENT


def typed_section(predictions: pd.DataFrame) -> Section:
    tables = []
    for number, (sentence, rows) in enumerate(predictions.groupby("sentence", sort=False), 1):
        wide = rows.pivot(index=["mask", "rank"], columns="push", values=["token", "probability"])
        wide.columns = [f"{kind} {push}" for kind, push in wide.columns]
        shown = [columns.number("Mask", "mask", COUNT)] * bool(rows["mask"].max() > 1)
        shown.append(columns.number("Rank", "rank", COUNT))
        keys = len(shown)
        for push in rows["push"].unique():
            header = "Untouched" if push == "none" else f"Towards {push}"
            shown.append(Column(header, partial(_cell, push), numeric=False))
        tables.append(Table(f"sentence-{number}", str(sentence), "", wide.reset_index(), shown, rows, keys))
    return Section("sentences", "Your sentences", tables)


def _cell(push: str, row: Row) -> str:
    return f"{row[f'token {push}']} ({PERCENT(row[f'probability {push}'])}%)"
