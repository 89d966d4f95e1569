"""Tables for programs: CSV and JSON, unrounded. A withheld number is an empty cell, or null."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from ablation_hooks.report.document import Table

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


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


def to_json(content: Mapping[str, Any]) -> bytes:
    """In UTF-8. A DataFrame becomes a list of rows, one on a line."""
    # Piece by piece: a large model's numbers would take gigabytes as one string. A path can hold surrogates.
    encoded = BytesIO()
    encoded.writelines(piece.encode("utf-8", "replace") for piece in _json_pieces(dict(content), "\n"))
    encoded.write(b"\n")
    return encoded.getvalue()


def _json_pieces(value: Any, newline: str) -> Iterator[str]:
    """With `indent`, the json module takes several times the time and the memory on a table of a million rows."""
    inner = f"{newline} "
    if isinstance(value, dict) and value:
        for index, (key, item) in enumerate(value.items()):
            yield f"{',' if index else '{'}{inner}{_encode(str(key))}: "
            yield from _json_pieces(item, inner)
        yield newline + "}"
    elif isinstance(value, pd.DataFrame | list) and len(value):
        for index, row in enumerate(_rows(value) if isinstance(value, pd.DataFrame) else map(jsonable, value)):
            yield f"{',' if index else '['}{inner}{_encode(row)}"
        yield newline + "]"
    else:
        yield _encode(jsonable(value))


def _rows(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    names = list(map(str, table.columns))
    for start in range(0, len(table), 10_000):
        columns = [jsonable(values.tolist()) for _, values in table.iloc[start : start + 10_000].items()]
        yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def jsonable(value: Any) -> Any:
    if type(value) in (str, int, bool):  # Most of a large table, so first.
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)) else value


def _inert(cell: object) -> object:
    """A spreadsheet would run a name such as `=1+1`, unless an apostrophe leads it."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
