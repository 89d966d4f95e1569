"""A corpus's examples by language: from tables, and with what makes them parallel or dependent."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ablation_hooks.data.definition import is_language
from ablation_hooks.data.delimited import Sentences, read_text_table
from ablation_hooks.data.formats import LANGUAGE_COLUMNS, read_arrow
from ablation_hooks.data.gold import plain
from ablation_hooks.data.keeping import check_names
from ablation_hooks.data.language_files import (
    LanguageFiles,
    canonical_split,
    chosen_languages,
    chosen_split,
    unnamed_language,
)
from ablation_hooks.data.language_names import are_languages, same_language
from ablation_hooks.data.records import JSON_SUFFIXES, read_records
from ablation_hooks.data.saved import PARQUET_SUFFIXES
from ablation_hooks.data.text import column_key, read_lines, suffix_of
from ablation_hooks.errors import UserError

DELIMITED_SUFFIXES = (".csv", ".tsv", ".xlsx")
_CLUSTER_COLUMNS = ("cluster", "document", "document_id", "doc_id", "url")


@dataclass(frozen=True, slots=True)
class Entry:
    """One example, as its file has it."""

    content: Any
    """Empty for an empty line."""
    path: Path
    line: int | None
    cells: Mapping[str, Any] = field(default_factory=dict)
    """A table's other columns."""
    cluster: str | None = None

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}" if self.line else str(self.path)


@dataclass(frozen=True)
class Corpus:
    entries: dict[str, list[Entry]]
    split: str
    notes: list[str]
    shared_lines: Sequence[tuple[int, str]] = ()
    """Of parallel languages: each item's place and id in the first."""


def is_structured(path: Path) -> bool:
    """Whether its cells have types, and may be lists."""
    return path.is_dir() or suffix_of(path) in (*PARQUET_SUFFIXES, *JSON_SUFFIXES)


def table_rows(path: Path, header: Collection[str], notes: list[str]) -> Iterator[Entry]:
    """Rows without content, whose cells are by `column_key`. Class labels come as their names."""
    rows: Any
    if suffix_of(path) in JSON_SUFFIXES:
        rows = read_records(path)
    elif is_structured(path):
        dataset = read_arrow(path)
        labels = {key: getattr(getattr(own, "feature", own), "names", None) for key, own in dataset.features.items()}
        rows = ((None, {key: _named(value, labels[key]) for key, value in row.items()}) for row in dataset)
    else:
        sentences = Sentences(["text"], lambda _: False, notes, keeps_empty_rows=True)
        frame = read_text_table(path, [*header, *LANGUAGE_COLUMNS], sentences)
        # An empty row holds a place, unless a column says where each row belongs.
        keys = {"id", "split", *LANGUAGE_COLUMNS}
        if any(column_key(name) in keys or are_languages(cells) for name, cells in frame.items()):
            frame = frame[frame.ne("").any(axis=1)]
        rows = zip(frame.index, frame.astype(object).to_dict("records"), strict=True)
    for line, row in rows:
        if not isinstance(row, dict):
            raise UserError(f"{Entry(None, path, line).place}: a row is no JSON object. Write one on each line.")
        cells = {column_key(key): value for key, value in row.items()}
        cluster = next((plain(cells[key]) for key in _CLUSTER_COLUMNS if key in cells), None)
        yield Entry(None, path, line, cells, cluster)


def read_corpus(found: LanguageFiles, asked: Sequence[str], read: Callable[[Path], list[Entry]]) -> Corpus:
    """A table's columns may give the split and the languages. Files of other languages are not opened."""
    if None in found.files:
        entries, split = _of_split([each for path in found.of(None) for each in read(path)], found.split)
        by_language = _by_language(entries)
        if set(by_language) <= {""}:
            return Corpus({unnamed_language(found.of(None)[0], asked): entries}, split, found.notes)
        for code in (code for code in by_language if not is_language(code)):
            raise UserError(f"{by_language[code][0].place}: {code!r} cannot name a language. Give a code such as en.")
        return Corpus({code: by_language[code] for code in chosen_languages(asked, by_language)}, split, found.notes)
    chosen, split = {}, found.split
    for code in chosen_languages(asked, [str(code) for code in found.files]):
        chosen[code], split = _of_split([each for path in found.of(code) for each in read(path)], split)
        said = _by_language(chosen[code])
        if len(said) > 1 and (other := next((own for own in said if not same_language(own, code)), None)):
            raise UserError(
                f"{said[other][0].place}: a row is in {other}, though the file is named for {code}. Take the language "
                "out of its name, and give it alone to --data."
            )
    return Corpus(chosen, split, found.notes)


def with_clusters(corpus: Corpus, names: Sequence[str], path: Path) -> Corpus:
    """`names` has one for each line, the empty ones too."""
    names, entries = list(names), {}
    while names and not names[-1]:
        names.pop()
    for code, own in corpus.entries.items():
        if not len(_trimmed(own)) <= len(names) <= len(own):
            raise UserError(f"{path} has {len(names):,} lines, but {own[0].path} has {len(own):,}. Give one for each.")
        entries[code] = [replace(each, cluster=name) for each, name in zip(own, names, strict=False)]
    return replace(corpus, entries=entries)


def cluster_names(path: Path) -> list[str]:
    return [line.strip() for line in read_lines(path)]


def without_empty(corpus: Corpus, parallel: bool) -> Corpus:
    """Of parallel languages, a line that is empty in one is left out of all."""
    entries, notes = _aligned(corpus.entries) if parallel else corpus.entries, list(corpus.notes)
    if parallel:
        lines = list(zip(*entries.values(), strict=True))
        whole = {place: line for place, line in enumerate(lines) if all(each.content for each in line)}
        corpus = replace(
            corpus, shared_lines=[(place, plain(line[0].cells.get("id"))) for place, line in whole.items()]
        )
        if gaps := [line for line in lines if 0 < sum(bool(each.content) for each in line) < len(line)]:
            first = next(each for each in gaps[0] if not each.content)
            notes.append(f"Left out of every language, as one has nothing there: {len(gaps):,}, first {first.place}.")
        entries = {code: [line[column] for line in whole.values()] for column, code in enumerate(entries)}
    entries = {code: [each for each in own if each.content] for code, own in entries.items()}
    if empty := [code for code, own in entries.items() if not own]:
        raise UserError(f"{empty[0]} has no examples. Check its file, or leave it out with --languages.")
    return replace(corpus, entries=entries, notes=notes)


def kept_cells(entries: Sequence[Entry], names: Sequence[str], own: Collection[str]) -> dict[str, list[str]]:
    """The columns that `--keep` names. `own` are those that the task reads or writes."""
    check_names(names, ())
    for key in map(column_key, names):
        if key in own or key not in entries[0].cells:
            others = ", ".join(name for name in entries[0].cells if name not in own) or "none"
            raise UserError(f"{entries[0].path} has no column {key!r} that a run could keep. It has {others}.")
    return {name: [plain(each.cells.get(column_key(name))) for each in entries] for name in names}


def _named(value: Any, names: Sequence[str] | None) -> Any:
    if names and isinstance(value, list):
        return [_named(each, names) for each in value]
    return names[value] if names and isinstance(value, int) and 0 <= value < len(names) else value


def _of_split(entries: list[Entry], wanted: str) -> tuple[list[Entry], str]:
    splits = [canonical_split(plain(each.cells.get("split"))) for each in entries]
    if not any(splits):
        return entries, wanted
    split = chosen_split(set(splits), wanted, entries[0].path)
    return [each for each, own in zip(entries, splits, strict=True) if own == split], split


def _by_language(entries: list[Entry]) -> dict[str, list[Entry]]:
    keys = list(entries[0].cells) if entries else []
    column = next((key for key in keys if key in LANGUAGE_COLUMNS), None) or next(
        (key for key in keys if are_languages(each.cells.get(key) for each in entries)), None
    )
    by_language = defaultdict(list)
    for each in entries:
        by_language[plain(each.cells.get(column)) if column else ""].append(each)
    return by_language


def _trimmed(entries: list[Entry]) -> list[Entry]:
    return entries[: max((place + 1 for place, each in enumerate(entries) if each.content), default=0)]


def _aligned(entries: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    """By order; or by a table's column `id`, if the languages share its values."""
    if len(set(map(len, entries.values()))) > 1:
        entries = {code: _trimmed(own) for code, own in entries.items()}
    (name, first), *others = entries.items()
    for code, own in others:
        if len(own) != len(first):
            sides = [
                f"{key} has {len(each):,}" + (f" in {each[0].path}" if each else "")
                for key, each in ((name, first), (code, own))
            ]
            raise UserError(f"Parallel languages need equally many lines, empty ones too, but {' and '.join(sides)}.")
    ids = {code: pd.Index([plain(each.cells.get("id")) for each in own]) for code, own in entries.items()}
    for code, own in others:
        shared = ids[code].isin(ids[name])
        if ids[code].equals(ids[name]) or not (shared & (ids[code] != "")).any():
            continue
        if not shared.all():
            raise UserError(f"{own[int(shared.argmin())].place}: {name} has no row with this id. Give both the same.")
        if not ids[code].is_unique:
            repeated = own[int(ids[code].duplicated().argmax())]
            raise UserError(f"{repeated.place}: an earlier row of {code} has this id too. Give each its own.")
        entries = entries | {code: [own[place] for place in ids[code].get_indexer(ids[name])]}
    return entries
