"""Plain text: an example on each line of a language's file, or in each row of a table."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ablation_hooks.data.bitext import read_sentences
from ablation_hooks.data.corpus import (
    DELIMITED_SUFFIXES,
    Corpus,
    Entry,
    cluster_names,
    is_structured,
    read_corpus,
    table_rows,
    with_clusters,
)
from ablation_hooks.data.language_files import DOCUMENT_IDS, find_files
from ablation_hooks.data.records import JSON_SUFFIXES
from ablation_hooks.data.saved import PARQUET_SUFFIXES
from ablation_hooks.data.text import suffix_of
from ablation_hooks.errors import UserError

_TEXT_COLUMNS = ("text", "sentence", "content")
_SUFFIXES = (".txt", *DELIMITED_SUFFIXES, *JSON_SUFFIXES, *PARQUET_SUFFIXES)


def read_plain_text(data: str | None, split: str, asked: list[str], finds_clusters: bool) -> Corpus:
    """With `finds_clusters`, the documents are read from the file that NTREX or FLORES has for them."""
    found = find_files(data, _SUFFIXES, split, asked)
    corpus = read_corpus(found, asked, partial(_entries, notes=found.notes))
    paths = {own[0].path.absolute() for own in corpus.entries.values() if own and not own[0].cells}
    if not finds_clusters or len(paths) < len(corpus.entries) or len({path.parent for path in paths}) > 1:
        return corpus
    folder = min(paths).parent
    for path in (folder / DOCUMENT_IDS, folder.parent / DOCUMENT_IDS, folder.parent / f"metadata_{folder.name}.tsv"):
        if path.is_file() and (path.parent == folder or folder.name.startswith(("NTREX", "dev"))):
            names = cluster_names(path)
            return with_clusters(corpus, names if path.name == DOCUMENT_IDS else _urls(names), path)
    return corpus


def _urls(metadata: list[str]) -> list[str]:
    return [line.partition("\t")[0] for line in metadata[1:]]


def _entries(path: Path, notes: list[str]) -> list[Entry]:
    if not is_structured(path) and suffix_of(path) not in DELIMITED_SUFFIXES:
        return [Entry(_visible(text), path, line) for line, text in enumerate(read_sentences(path), 1)]
    return [_with_text(row) for row in table_rows(path, _TEXT_COLUMNS, notes)]


def _with_text(row: Entry) -> Entry:
    if (column := next((key for key in _TEXT_COLUMNS if key in row.cells), None)) is None:
        raise UserError(f"{row.place}: there is no column `text`, only {', '.join(row.cells)}. Rename the right one.")
    cells = dict(row.cells)
    if not isinstance(text := cells.pop(column), str | None):
        raise UserError(f"{row.place}: `{column}` is {text!r:.40}, which is no text. Give a string in each row.")
    return replace(row, content=_visible((text or "").strip()), cells=cells)


def _visible(text: str) -> str:
    """A line of control characters alone is empty."""
    return text if any(character.isprintable() and not character.isspace() for character in text) else ""
