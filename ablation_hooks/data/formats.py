"""The columns that a task needs from one file of any format, or from the hub, not yet checked."""

import glob
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa

from ablation_hooks.data.definition import TaskConfig
from ablation_hooks.data.delimited import Sentences, column_key, read_text_table
from ablation_hooks.data.gold import is_label, plain
from ablation_hooks.data.hub import Repository
from ablation_hooks.data.language_names import are_languages
from ablation_hooks.data.records import JSON_SUFFIXES, read_records
from ablation_hooks.data.saved import PARQUET_SUFFIXES, arrow_dataset, is_saved_dataset
from ablation_hooks.data.text import suffix_of
from ablation_hooks.digests import digest
from ablation_hooks.errors import UserError, one_line

SPLIT = "split"
KEPT = "kept "
"""Begins the name of a column that a run keeps, which may be the id column too."""
LANGUAGE_COLUMNS = {"language", "lang", "locale", "language_code", "lang_code", "language_id", "lang_id", "iso_code"}
_UNREAD = dict.fromkeys([".xls", ".ods"], "Save it as .xlsx or CSV") | dict.fromkeys(
    [".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst"], "Unpack it"
)


@dataclass(frozen=True, eq=False)
class RawTable:
    rows: datasets.Dataset
    """Its columns have the task's names."""
    name: str
    lines: np.ndarray | None = None
    is_delimited: bool = False
    warnings: Sequence[str] = ()
    languages: pd.Series | None = None
    """Where the task's language column is missing, another that seems to hold them."""

    def place(self, row: int) -> str:
        """A row, as the subject of a message."""
        if self.lines is None:
            return f"Item {row} of {self.name}"
        line = self.lines[row]
        return (
            f"The row on line {line} of {self.name}"
            if self.is_delimited
            else f"Item {row} of {self.name} (line {line})"
        )


def read_table(task: TaskConfig, path: Path) -> RawTable:
    if path.is_dir() or suffix_of(path) in PARQUET_SUFFIXES:
        return _from_dataset(task, read_arrow(path), str(path))
    if suffix_of(path) in _UNREAD:
        raise UserError(f"{path} is in a format that is not read. {_UNREAD[suffix_of(path)]}.")
    return (_json if suffix_of(path) in JSON_SUFFIXES else _delimited)(task, path)


def read_from_hub(task: TaskConfig, repository: Repository, split: str, language: str | None) -> RawTable:
    subset = task.subset.replace("{language}", language or "") or (language if len(task.languages) > 1 else None)
    name = f"{task.data} ({', '.join(filter(None, [subset, split]))})"
    return _from_dataset(task, repository.read(subset, split), name)


def read_arrow(path: Path) -> datasets.Dataset:
    """Parquet, or a folder that `datasets` saved."""
    try:
        return _arrow(path)
    except Exception as error:
        raise UserError(f"Cannot read {path}: {one_line(error.__cause__ or error)}. Fix or replace it.") from error


def _arrow(path: Path) -> datasets.Dataset:
    if is_saved_dataset(path):
        return datasets.Dataset.load_from_disk(str(path.absolute()))
    if path.is_file():
        # Through the cache of `datasets`, which leaves the texts on disk.
        return datasets.Dataset.from_parquet(glob.escape(str(path.absolute())))
    table = arrow_dataset(path).to_table()
    types = [
        each.with_type(each.type.value_type) if pa.types.is_dictionary(each.type) else each for each in table.schema
    ]
    return datasets.Dataset(table.cast(pa.schema(types, table.schema.metadata)), fingerprint=digest(path))


def _language_column(
    task: TaskConfig, chosen: Mapping[str, str], names: Iterable[str], cells: Callable[[str], Iterable[Any]]
) -> pd.Series | None:
    """One that the task does not name, but that holds languages by its name or by its cells."""
    used = [theirs for own, theirs in chosen.items() if not own.startswith(KEPT)]
    others = [name for name in names if name not in used] if task.language not in chosen else []
    found = [name for name in others if column_key(name) in LANGUAGE_COLUMNS or are_languages(cells(name))]
    columns = [pd.Series([plain(cell) for cell in cells(name)], name=name) for name in found]
    # Of `src_lang` and `tgt_lang`, the one that varies is the one that could be mixed up.
    return min(columns, key=lambda own: (column_key(own.name) not in LANGUAGE_COLUMNS, own.nunique() < 2), default=None)


def _spellings(task: TaskConfig) -> dict[str, str]:
    """The task's name for each name that a column may have, the task's own first."""
    own = [*task.texts, task.label, task.language, task.id, task.cluster, SPLIT]
    spellings = {column_key(name): name for name in reversed(own)}
    return spellings | {column_key(alias): name for alias, name in task.column_aliases.items() if alias not in own}


def _chosen(task: TaskConfig, names: Sequence[str], where: str, warnings: list[str]) -> dict[str, str]:
    """The file's column for each of the task's that it has."""
    chosen: dict[str, str] = {}
    needed = [*task.texts, task.label]
    for key, own in _spellings(task).items():
        found = [name for name in names if column_key(name) == key]
        if len(found) > 1:
            raise UserError(f"{where} has two columns named {found[0].strip()!r}. Keep one.")
        if found and chosen.setdefault(own, found[0]) != found[0] and own in needed:
            warnings.append(f"{where} has both {chosen[own]!r} and {found[0]!r}. The first is read.")
    if missing := [name for name in needed if name not in chosen]:
        raise UserError(
            f"{where} has no column {missing[0]!r}. The task {task.task} needs {', '.join(needed)}; it has "
            f"{', '.join(name.strip() for name in names[:20]) or 'none'}. Rename them, or give --task one that fits."
        )
    for key in task.keep:
        found = [name for name in names if column_key(name) == key]
        if len(found) != 1:
            others = ", ".join(name.strip() for name in names[:20] if name not in [chosen[own] for own in needed])
            count = "two columns" if found else "no column"
            raise UserError(f"{where} has {count} {key!r} to keep. Besides texts and labels it has {others or 'none'}.")
        chosen[KEPT + key] = found[0]
    return chosen


def _from_dataset(task: TaskConfig, rows: datasets.Dataset, name: str) -> RawTable:
    warnings: list[str] = []
    chosen = _chosen(task, rows.column_names, name, warnings)
    own_names = {theirs: own for own, theirs in reversed(chosen.items())}
    own_rows = rows.select_columns(list(dict.fromkeys(chosen.values())))
    if renamed := {theirs: own for theirs, own in own_names.items() if theirs != own}:
        own_rows = own_rows.rename_columns(renamed)
    for own, theirs in chosen.items():
        if own_names[theirs] != own:
            own_rows = own_rows.add_column(own, rows.data.column(theirs))

    def cells(column: str) -> Iterable[Any]:
        names = dict(enumerate(getattr(rows.features[column], "names", ())))
        values = (cell.as_py() for cell in rows.data.column(column))
        return map(names.get, values) if names else values

    return RawTable(
        own_rows, name, warnings=warnings, languages=_language_column(task, chosen, rows.column_names, cells)
    )


def _in_memory(columns: dict[str, Any], path: Path) -> datasets.Dataset:
    table = pa.table({name: pa.array(values).cast(pa.large_string()) for name, values in columns.items()})
    # Without a fingerprint, `datasets` would pickle the table to make one. Nothing in memory is cached by it.
    return datasets.Dataset(table, fingerprint=digest(path))


def _delimited(task: TaskConfig, path: Path) -> RawTable:
    sentences = Sentences([*task.texts, task.label], cache(partial(is_label, task)))
    frame = read_text_table(path, _spellings(task), sentences)
    chosen = _chosen(task, list(frame.columns), str(path), sentences.warnings)
    if (short := frame[list(set(chosen.values()))].isna().any(axis=1)).any():
        raise UserError(
            f"{path} has only {frame.loc[short.idxmax()].count()} of its {frame.shape[1]} cells on line "
            f"{short.idxmax()}. Complete the row, or put quotes around a text that runs over several lines."
        )
    rows = _in_memory({own: frame[theirs] for own, theirs in chosen.items()}, path)
    languages = _language_column(task, chosen, frame.columns.drop_duplicates(keep=False), frame.get)
    return RawTable(rows, str(path), frame.index.to_numpy(), True, sentences.warnings, languages)


def _json(task: TaskConfig, path: Path) -> RawTable:
    numbered = list(read_records(path))
    lines, records = [line for line, _ in numbered], [record for _, record in numbered]
    warnings: list[str] = []
    table = RawTable(None, str(path), np.array(lines) if all(lines) else None)
    columns: dict[str, list[str | None]] = {}
    by_keys: dict[tuple[str, ...], dict[str, str]] = {}
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise UserError(f'{table.place(row)} is no JSON object. Write {{"{task.texts[0]}": ...}} for each example.')
        if (keys := tuple(record)) not in by_keys:
            by_keys[keys] = _chosen(task, keys, table.place(row), warnings)
        for own, theirs in by_keys[keys].items():
            if own not in columns:
                columns[own] = [None] * len(records)
            value = record[theirs]
            # Labels and ids may be numbers in one row and text in the next.
            if isinstance(value, str) or (value is not None and own not in task.texts):
                columns[own][row] = str(value)
    chosen = {own: theirs for each in by_keys.values() for own, theirs in each.items()}
    names = dict.fromkeys(name for keys in by_keys for name in keys)
    languages = _language_column(task, chosen, names, lambda name: (record.get(name) for record in records))
    try:
        return RawTable(_in_memory(columns, path), table.name, table.lines, warnings=warnings, languages=languages)
    except UnicodeEncodeError as error:
        raise UserError(f"{path} has half of a surrogate pair in {error.object[:40]!r}. Fix that text.") from error
