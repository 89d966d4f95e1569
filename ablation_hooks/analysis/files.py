"""Tables on disk, as people and spreadsheets save them."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from ablation_hooks.hooks.errors import UserError, first_line

_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 50


def column_key(name: object) -> str:
    return "_".join(str(name).casefold().split())


def read_text_table(path: Path, header: Collection[str]) -> pd.DataFrame:
    """Every cell as categorical text, so that a language named NA stays one. The index holds line numbers.

    The header is the first line with the most of the names in `header`, under any of the usual separators.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            top = list(islice(file, _LINES_BEFORE_HEADER))
            matches = {
                (number, separator): _header_fit(line, separator, header)
                for number, line in enumerate(top)
                for separator in _SEPARATORS
            }
            if not matches or max(matches.values())[0] == 0:
                raise UserError(f"{path} has no header. Its first line should name the columns: {', '.join(header)}.")
            number, separator = max(matches, key=matches.__getitem__)
        # The header is read as a row, so that pandas neither renames a repeated name nor takes a column for an index.
        with path.open(encoding="utf-8-sig", newline="") as file:
            for _ in range(number):
                file.readline()
            rows = pd.read_csv(
                file,
                sep=separator,
                header=None,
                dtype="category",
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=separator != "\t",
            )
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8, or as a .parquet file.") from error
    except (OSError, csv.Error, pd.errors.ParserError) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}") from error
    rows = rows.iloc[1:].set_axis([str(name) for name in rows.iloc[0]], axis=1)
    rows.index = pd.RangeIndex(number + 2, number + 2 + len(rows), name="line")
    blank = pd.Series(True, index=rows.index)
    for _, cells in rows.items():
        blank &= cells.isna() | cells.isin([text for text in cells.cat.categories if not text.strip()])
    return rows[~blank]


def _header_fit(line: str, separator: str, header: Collection[str]) -> tuple[int, bool]:
    cells = next(csv.reader(io.StringIO(line, newline=""), delimiter=separator, skipinitialspace=True), [])
    return len({column_key(cell) for cell in cells} & set(header)), len(cells) > 1


def parquet_pieces(path: Path, wanted: Collection[str]) -> Iterator[pd.DataFrame]:
    """One language at a time, since a whole sweep would not fit in memory twice."""
    try:
        schema = ds.dataset(path).schema
        names = [name for name in schema.names if column_key(name) in wanted or column_key(name).startswith("logprob_")]
        data = ds.dataset(path, format=ds.ParquetFileFormat(dictionary_columns=names))
        column = next((name for name in names if column_key(name) == "language"), None)
        values = [] if column is None else pc.unique(data.to_table([column])[column]).to_pylist()
        if not values or None in values:
            yield data.to_table().to_pandas(ignore_metadata=True)  # Whoever checks it will name the fault.
            return
        spellings: dict[str, list[object]] = {}
        for value in values:
            spellings.setdefault(str(value).strip().casefold(), []).append(value)
        for same in spellings.values():
            rows = data.to_table(names, filter=ds.field(column).isin(same), use_threads=False, batch_readahead=1)
            yield rows.to_pandas(ignore_metadata=True)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot read {path} as Parquet: {first_line(error)}") from error
