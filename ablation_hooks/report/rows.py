"""Choosing a table's rows by their values, and setting them side by side."""

import pandas as pd

from ablation_hooks.report.document import Row


def where(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    for column, value in values.items():
        table = table[table[column] == value]
    return table


def records(table: pd.DataFrame, **values: object) -> list[Row]:
    return list(where(table, **values).to_dict("records"))


def side_by_side(rows: pd.DataFrame, index: str, by: str, value: str) -> pd.DataFrame:
    """A row for each value of `index`. For each value X of `by`, the columns `X_estimate`, `X_low` and `X_high`."""
    wide = pd.DataFrame({index: rows[index].unique()})
    for name, own in rows.groupby(by, sort=False):
        ends = own.set_index(index)[[value, "low", "high"]].rename(columns={value: "estimate"})
        wide = wide.join(ends.add_prefix(f"{name}_"), on=index)
    return wide
