"""Tables for programs: CSV and JSON, unrounded. A withheld number is an empty cell, or null."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ablation_hooks.report.document import Table

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(table: Table, stamps: Sequence[str] = ()) -> str:
    """`stamps` fill a last column, `caveat`, since CSV has no comments."""
    data = table.shown if table.data is None else table.data
    if stamps:
        data = data.assign(caveat=" ".join(stamps))
    columns = {
        _inert(name): values if pd.api.types.is_numeric_dtype(values) else values.astype(object).map(_inert)
        for name, values in data.items()
    }
    return pd.DataFrame(columns).to_csv(index=False, lineterminator="\n")


def to_json(content: Mapping[str, Any]) -> str:
    """A DataFrame becomes a list of rows."""
    return json.dumps(jsonable(content), indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def jsonable(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value


def _inert(cell: object) -> object:
    """A spreadsheet would run a name such as `=1+1`, unless an apostrophe leads it."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
