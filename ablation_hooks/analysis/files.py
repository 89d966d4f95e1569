"""Tables of scores in Parquet files. `tasks/delimited.py` reads those in text."""

from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from ablation_hooks.data.delimited import column_key
from ablation_hooks.errors import UserError, first_line
from ablation_hooks.runs.run import OWN_GROUPING


def parquet_pieces(path: Path, wanted: Collection[str]) -> Iterator[pd.DataFrame]:
    """One language at a time, since a whole sweep would not fit in memory twice."""
    try:
        schema = ds.dataset(path).schema
        keys = {name: column_key(name) for name in schema.names}
        names = [name for name, key in keys.items() if key in wanted or key.startswith(("logprob_", OWN_GROUPING))]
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
