"""A benchmark as its authors lay it out: a folder or a file for each language, and no data card."""

import re
from glob import escape
from pathlib import Path

import datasets
import pandas as pd

from ablation_hooks.data.delimited import read_text_table
from ablation_hooks.data.language_names import parsed
from ablation_hooks.data.records import read_records
from ablation_hooks.data.text import column_key, folded, open_text, suffix_of
from ablation_hooks.errors import UserError

# Of the copies of one split in several formats, the first is read.
_SUFFIXES = (".parquet", ".jsonl", ".json", ".tsv", ".csv")
_SPLITS = {"test": "test", "train": "train", "training": "train", "devtest": "devtest"}
_SPLITS |= dict.fromkeys(("validation", "valid", "val", "dev"), "validation")


def split_files(top: Path, subset: str, splits: set[str], evaluated: str) -> dict[str, list[Path]]:
    """Of those of `splits` that the subset has. A lone file that names no split is the evaluated one."""
    paths = sorted(path for path in top.rglob("[!.]*") if suffix_of(path) in _SUFFIXES and path.is_file())
    paths = [path for path in paths if not any(part.startswith((".", "__")) for part in path.relative_to(top).parts)]
    if not (own := _of_subset(top, paths, subset)):
        return {}
    words = {path: re.split(r"[\W_]+", path.relative_to(top).as_posix().lower()) for path in own}
    found = {}
    for split in splits:
        usual = _SPLITS.get(split, split)
        exact = [path for path in own if f" {split.replace('_', ' ').lower()} " in f" {' '.join(words[path])} "]
        found[split] = exact or [path for path in own if usual in map(_SPLITS.get, words[path])]
    found[evaluated] = found[evaluated] or [path for path in own if not _SPLITS.keys() & set(words[path])]
    if not found[evaluated]:
        raise UserError(f"{top} has no file of the {evaluated} split of {subset}, only {own[0].name}. Give --split.")
    return {split: _one_copy(files, top) for split, files in found.items() if files}


def read_files(paths: tuple[Path, ...]) -> datasets.Dataset:
    if suffix_of(paths[0]) == ".parquet":
        return datasets.Dataset.from_parquet([escape(str(path)) for path in paths])
    if suffix_of(paths[0]) in (".tsv", ".csv"):
        return datasets.Dataset.from_dict(_with_numbers(pd.concat(map(_table, paths), ignore_index=True)))
    rows = []
    for path in paths:
        for line, row in read_records(path):
            if not isinstance(row, dict):
                raise UserError(f"{path} has no JSON object on line {line or 1}. Write one object on each line.")
            rows.append(row)
    names = dict.fromkeys(name for row in rows for name in row)
    return datasets.Dataset.from_dict({name: [row.get(name) for row in rows] for name in names})


def _of_subset(top: Path, paths: list[Path], subset: str) -> list[Path]:
    """By the name of a folder, or of a file. Failing that, by another code of its language: `deu` for `de`."""

    def names(path: Path) -> list[str]:
        *folders, file = path.relative_to(top).parts
        pieces = file.split(".")[:-1]
        words = [word for piece in pieces for word in re.split("[-_]", piece)]
        unsplit = "_".join(word for word in words if word.lower() not in _SPLITS)
        return [folded(name).replace("-", "_") for name in (*folders, *pieces, unsplit)]

    wanted, language = folded(subset).replace("-", "_"), parsed(subset)
    if exact := [path for path in paths if wanted in names(path)]:
        return exact

    def is_alike(name: str) -> bool:
        other = parsed(name)
        return bool(language and other and other.code == language.code and not (other.tags and language.tags))

    alike = {name for path in paths for name in names(path) if is_alike(name)}
    return [path for path in paths if alike & set(names(path))] if len(alike) == 1 else []


def _one_copy(paths: list[Path], top: Path) -> list[Path]:
    first = min(map(suffix_of, paths), key=_SUFFIXES.index)
    paths = [path for path in paths if suffix_of(path) == first]
    # Numbered shards make one split. XCOPA's data/ and data-gmt/ do not, nor data_v1 and data_v2.
    if len({path.with_name(re.sub(r"-\d+-of-\d+[^.]*|(?<![^\W_])0\d+", "", path.name)) for path in paths}) > 1:
        one, other = (path.relative_to(top) for path in (paths[0], paths[-1]))
        raise UserError(f"{top} holds both {one} and {other}. Give --data a folder with one file for each split.")
    return paths


def _table(path: Path) -> pd.DataFrame:
    with open_text(path) as file:
        first = next((line for line in file if line.strip()), "")
    return read_text_table(path, {column_key(name.strip('" ')) for name in re.split("[\t,;]", first)}).astype(object)


def _with_numbers(table: pd.DataFrame) -> dict[str, list[object]]:
    """A task takes a label that is a whole number as a choice's place."""
    columns = {str(name): table[name].fillna("").tolist() for name in table}
    whole = re.compile(r"0|-?[1-9]\d{0,17}")
    return {name: list(map(int, own)) if all(map(whole.fullmatch, own)) else own for name, own in columns.items()}
