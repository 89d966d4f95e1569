"""A table's columns as names, numbers and flags. A cell that is none of what it should be is named."""

import re
import unicodedata
from collections.abc import Callable
from typing import NoReturn

import numpy as np
import pandas as pd

from ablation_hooks.errors import UserError

_NOTHING = {"", "na", "nan", "n/a", "null", "none", "<na>"}
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_WHOLE = re.compile(r"(-?\d+)\.0+")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?")


def refuse(rows: pd.DataFrame, wrong: np.ndarray, column: str, problem: str) -> NoReturn:
    """Name the first wrong cell: by its line in a text file, else by its language, item and condition."""
    row = rows.iloc[int(np.argmax(wrong))]
    keys = ", ".join(f"{key} {row[key]}" for key in ("language", "item", "condition") if key in row and key != column)
    place = f"on line {row.name}" if rows.index.name == "line" else f"at {keys}"
    value = "is empty" if pd.isna(row[column]) or not str(row[column]).strip() else f"holds {str(row[column])!r}"
    raise UserError(f"The column `{column}` {value} {place}. {problem}")


def names(column: pd.Series, spell: Callable[[str], str] = str, *, fold: bool = True) -> tuple[np.ndarray, list[str]]:
    """Each cell's code (-1 if empty) and the names. Spaces around a name never count, nor does case if `fold`."""
    codes, values = pd.factorize(column)
    found: dict[str, int] = {}
    spelled: list[str] = []
    recoded = np.full(len(values) + 1, -1, np.int32)
    for index, value in enumerate(values):
        text = unicodedata.normalize("NFC", str(value).strip())
        if text := spell(whole[1] if (whole := _WHOLE.fullmatch(text)) else text):
            recoded[index] = found.setdefault(text.casefold() if fold else text, len(found))
            if len(spelled) < len(found):
                spelled.append(text)
    return recoded[codes], spelled


def optional_names(rows: pd.DataFrame, column: str) -> tuple[np.ndarray, list[str]]:
    """No names if the column is missing, or holds nothing but what R and others write for an empty cell."""
    if column in rows:
        codes, spelled = names(rows[column])
        if any(name.casefold() not in _NOTHING for name in spelled):
            return codes, spelled
    return np.full(len(rows), -1, np.int32), []


def required_names(
    rows: pd.DataFrame, column: str, spell: Callable[[str], str] = str, *, fold: bool = True
) -> tuple[np.ndarray, list[str]]:
    codes, spelled = names(rows[column], spell, fold=fold)
    if (codes < 0).any():
        refuse(rows, codes < 0, column, "Every row needs one: fill it in, or delete the row.")
    return codes, spelled


def numbers(rows: pd.DataFrame, column: str) -> np.ndarray | None:
    """Floats, NaN where a cell is empty; None if the column is missing or wholly empty. True and false are 1 and 0."""
    if column not in rows:
        return None
    cells = rows[column]
    if pd.api.types.is_numeric_dtype(cells):
        narrow = cells.dtype == np.float32 or not pd.api.types.is_float_dtype(cells)
        values = cells.to_numpy(np.float32 if narrow else np.float64, na_value=np.nan)
    else:
        codes, texts = pd.factorize(cells)
        parsed = [_number(str(text)) for text in texts]
        if None in parsed:
            refuse(rows, codes == parsed.index(None), column, "Write a plain number, such as -0.25.")
        values = np.array([*parsed, np.nan])[codes]
    return None if np.isnan(values).all() else values


def measurements(rows: pd.DataFrame, column: str) -> np.ndarray:
    """Finite numbers of any size, in 64 bits."""
    if pd.api.types.is_numeric_dtype(rows[column]):
        values = rows[column].to_numpy(np.float64, na_value=np.nan)
    else:
        codes, texts = pd.factorize(rows[column])
        commas = {code: text for code, cell in enumerate(texts) if "," in (text := str(cell).strip())}
        if commas and all(map(_THOUSANDS.fullmatch, commas.values())):
            refuse(rows, codes == min(commas), column, "Its comma may mark decimals or thousands: write it without.")
        parsed = numbers(rows, column)
        values = np.full(len(rows), np.nan) if parsed is None else parsed
    if (wrong := ~np.isfinite(values)).any():
        refuse(rows, wrong, column, "Write a finite number, or delete the row.")
    return values


def _number(text: str) -> float | None:
    text = text.strip().casefold().replace("−", "-")
    if text in _NOTHING:
        return np.nan
    try:
        return _TRUTH[text] if text in _TRUTH else float(text.replace(",", ".", bool(_DECIMAL_COMMA.fullmatch(text))))
    except ValueError:
        return None


def flags(rows: pd.DataFrame, column: str) -> np.ndarray | None:
    values = numbers(rows, column)
    if values is None:
        return None
    if (wrong := (values != 0) & (values != 1)).any():
        refuse(rows, wrong, column, "Write true or false.")
    return values == 1
