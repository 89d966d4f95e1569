"""`columns/LANGUAGE.parquet`: the data's columns that `--keep` named, and `shared_item`, for each item.

They lie beside the units, so that a finished run can gain one. A file's metadata has its format and the digest of the
data that it describes.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ablation_hooks.errors import UserError, one_line
from ablation_hooks.runs.files import write_atomically
from ablation_hooks.runs.manifest import Manifest

FORMAT = 1
FOLDER = "columns"
SHARED_ITEM = "shared_item"
"""Names translations alike, where some language lacks a few items and `item` has shifted."""
_KEY = b"ablation_hooks"


def read_columns(folder: Path, manifest: Manifest, language: str) -> pd.DataFrame:
    """Text, indexed by item. No columns if none were kept."""
    path = _path(folder, language)
    if not path.exists():
        return pd.DataFrame()
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read(use_threads=False)
        about = json.loads((table.schema.metadata or {})[_KEY])
    except (pa.ArrowException, OSError, KeyError) as error:
        raise UserError(
            f"{path} is damaged ({one_line(error)}). Delete it, and run the same `ablate run` again with --keep."
        ) from error
    if about["format"] > FORMAT:
        raise UserError(f"{path} has format {about['format']}; this release reads up to {FORMAT}. Upgrade it.")
    # A folder without results may be begun again on other data.
    return table.to_pandas() if about["data"] == manifest["fingerprints"]["data"][language] else pd.DataFrame()


def write_columns(folder: Path, manifest: Manifest, columns: Mapping[str, pd.DataFrame | None]) -> None:
    """Adds to those that each language has. Call it under the lock."""
    for language, new in columns.items():
        if new is None or new.empty:
            continue
        both = {**read_columns(folder, manifest, language), **new}
        about = {"format": FORMAT, "data": manifest["fingerprints"]["data"][language]}
        table = pa.table({name: pa.array(values).cast(pa.string()) for name, values in both.items()})
        sink = pa.BufferOutputStream()
        table = table.replace_schema_metadata({_KEY: json.dumps(about)})
        pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
        write_atomically(_path(folder, language), sink.getvalue().to_pybytes())


def _path(folder: Path, language: str) -> Path:
    return folder / FOLDER / f"{language}.parquet"
