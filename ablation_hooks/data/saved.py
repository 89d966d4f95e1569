"""Folders that hold one table: what `datasets` saves to disk, and Parquet in parts."""

import re
from pathlib import Path
from typing import Any

PARQUET_SUFFIXES = (".parquet", ".pq")
_SPLIT_WORD = re.compile(r"(?<![^\W_])(train|training|dev|val|valid|validation|test)(?![^\W_])", re.IGNORECASE)


def is_saved_dataset(path: Path) -> bool:
    return (path / "state.json").is_file() and (path / "dataset_info.json").is_file()


def is_partitioned(path: Path) -> bool:
    """Whether it has `language=en/` folders or `part-0` files, as pandas, Arrow and Spark write them."""
    entries = list(path.glob("[!._]*"))
    if path.suffix.lower() not in PARQUET_SUFFIXES and not all(
        "=" in entry.name or entry.name.startswith(("part-", "part.")) for entry in entries
    ):
        return False
    files = [file for file in path.rglob("[!._]*") if file.is_file()] if entries else []
    return bool(files) and all(file.suffix in PARQUET_SUFFIXES and not _SPLIT_WORD.search(file.stem) for file in files)


def is_table(path: Path) -> bool:
    """A file, or a folder that stands for one."""
    return path.is_file() or is_saved_dataset(path) or is_partitioned(path)


def arrow_dataset(path: Path, **options: Any) -> Any:
    """Of a Parquet file or folder. The names of a folder's partitions become columns."""
    import pyarrow.dataset as ds  # Slow to import, and choosing a split must not wait for it.

    return ds.dataset(path, format=ds.ParquetFileFormat(**options), partitioning="hive" if path.is_dir() else None)
