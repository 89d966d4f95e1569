"""CSV, TSV and Excel tables, as people and spreadsheets save them: examples, scores and groups. Needs no torch."""

import csv
import io
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa

from ablation_hooks.data.quotes import are_quoted
from ablation_hooks.data.text import column_key as column_key
from ablation_hooks.data.text import open_text
from ablation_hooks.errors import UserError, one_line

LONGEST_CELL = 100_000
"""Characters. A classifier reads some 2,000 of them."""

_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Sentences:
    """Marks a table of labelled sentences, in which a quotation mark may be part of the text."""

    columns: Sequence[str]
    """Those of a file without a header. The last is the label."""
    is_label: Callable[[str], bool]
    warnings: list[str] = field(default_factory=list)
    """Gains a sentence where the file could be read another way."""
    keeps_empty_rows: bool = False
    """Where a row's place says which it is."""


@dataclass(frozen=True)
class _Form:
    names: Sequence[str]
    separator: str
    skipped: int
    """The lines before the first row."""
    padded: bool
    quoted: bool = True


def read_text_table(path: Path, header: Collection[str], sentences: Sentences | None = None) -> pd.DataFrame:
    """Every cell as categorical text, so that a language named NA stays one. The index holds line numbers.

    The header is the first line with the most of the names in `header`, under any of the usual separators. A cell past
    the end of a short row is missing.
    """
    with _opened(path, header) as file:
        top = list(islice(file, _LINES_BEFORE_HEADER))
        form = (sentences and _without_header(top, header, sentences)) or _with_header(path, top, header, sentences)
        if sentences and form.separator == "\t":
            quoted = are_quoted(path, form.skipped, len(form.names), sentences.is_label, sentences.warnings)
            form = replace(form, quoted=quoted)
        file.seek(0)
        return _frame(_rows(path, file, form, sentences), form.names)


def _opened(path: Path, header: Collection[str]) -> AbstractContextManager[TextIO]:
    """A workbook is read as the CSV file that its table would be saved as."""
    if path.suffix.lower() != ".xlsx":
        return open_text(path)
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except Exception as error:
        raise UserError(f"Cannot read {path} as a workbook: {one_line(error)}. Save it again, or as CSV.") from error
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty} or sheets
    fits = {
        name: len(set(map(column_key, sheet[:_LINES_BEFORE_HEADER].values.flat)) & set(header))
        for name, sheet in filled.items()
    }
    best, *rivals = [name for name in fits if fits[name] >= min(2, max(fits.values()))]
    if rivals:
        raise UserError(f"{path} has a table on both sheets {best!r} and {rivals[0]!r}. Give each a file of its own.")
    return io.StringIO(filled[best].to_csv(header=False, index=False), newline=None)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:LONGEST_CELL]], delimiter=separator, skipinitialspace=separator != "\t"), [])


def _without_header(top: Sequence[str], header: Collection[str], sentences: Sentences) -> _Form | None:
    first = next((line for line in top if line.strip(_SEPARATORS + " \n")), "")
    for separator in sorted(_SEPARATORS, key="\t".__ne__):
        for cells in (_cells(first, separator), first.split(separator)):
            filled = [cell for cell in cells if cell.strip()]
            # A label's column may be named like a label: text,spam.
            is_header = set(map(column_key, filled)) <= set(header)
            if len(filled) == len(sentences.columns) and sentences.is_label(filled[-1]) and not is_header:
                return _Form(sentences.columns, separator, 0, filled[-1].startswith(" "))
    return None


def _with_header(path: Path, top: Sequence[str], header: Collection[str], sentences: Sentences | None) -> _Form:
    lines = {(number, each): _cells(line, each) for number, line in enumerate(top) for each in _SEPARATORS}
    fits = {key: (len(set(map(column_key, cells)) & set(header)), len(cells) > 1) for key, cells in lines.items()}
    if not fits or max(fits.values())[0] == 0:
        names = ", ".join(sentences.columns if sentences else header)
        first = next((line.strip() for line in top if line.strip()), "")
        found = f", but it reads {first[:60]!r}" if first else ""
        raise UserError(f"{path} has no header that fits. Its first line should name the columns {names}{found}.")
    number, separator = max(fits, key=fits.__getitem__)
    padded = not sentences or f"{separator} " in top[number]
    form = _Form(lines[number, separator], separator, number + 1, padded)
    for above in range(number):
        if sentences and _is_whole_row(top[above], form, sentences):
            raise UserError(f"{path} has an example on line {above + 1}, above its header. Move the header to the top.")
    return form


def _is_whole_row(line: str, form: _Form, sentences: Sentences | None) -> bool:
    cells = line.split(form.separator)
    if sentences:
        return len(cells) >= len(form.names) and any(sentences.is_label(cell.strip().strip('"')) for cell in cells)
    return len(cells) == len(form.names)


def _rows(path: Path, file: TextIO, form: _Form, sentences: Sentences | None) -> Iterator[list[object]]:
    """Each row's cells, and then its line. Empty rows are left out, unless `sentences` keeps them."""
    width, line, first = len(form.names), form.skipped + 1, None
    cure = 'Put quotes around the whole cell, and double each quote in it: "He said ""no""."'
    reader = csv.reader(
        islice(file, form.skipped, None),
        delimiter=form.separator,
        quoting=csv.QUOTE_MINIMAL if form.quoted else csv.QUOTE_NONE,
        skipinitialspace=form.padded and form.separator != "\t",
        strict=sentences is not None,
    )
    try:
        for cells in reader:
            end = form.skipped + reader.line_num
            if end > line:
                spanned = form.separator.join(cells).split("\n")
                if sum(_is_whole_row(each, form, sentences) for each in spanned) > 1:
                    raise UserError(
                        f"{path} has an unmatched quote on line {line}, which would merge the rows up to line "
                        f"{end}. {cure}"
                    )
            if len(cells) > width and "".join(cells[width:]).strip():
                raise UserError(
                    f"{path} has {len(cells)} cells on line {line}, but {width} columns. Remove the extra "
                    f"{form.separator!r}, or put quotes around the cell that holds it."
                )
            if "".join(cells).strip():
                first = first or (len(cells), line)
                # Among sentences, a cell more or less moves a text into another column and may still look right.
                if sentences and len(cells) != first[0]:
                    raise UserError(
                        f"{path} has {len(cells)} cells on line {line}, but {first[0]} on line {first[1]}. Give "
                        f"every row as many, and quote a text that holds a {form.separator!r} or a line break."
                    )
                yield [*cells[:width], *[None] * (width - len(cells)), line]
            elif sentences and sentences.keeps_empty_rows:
                yield [*[""] * width, line]
            line = end + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise UserError(
                f"{path} has a cell on line {line} that is longer than the limit of {LONGEST_CELL:,} characters. "
                "Shorten it, or close the quote that it opens."
            ) from error
        raise UserError(f"{path} has an unmatched quote on line {line}. {cure}") from error


def _frame(rows: Iterator[list[object]], names: Sequence[str]) -> pd.DataFrame:
    """Piece by piece, since a sweep's scores would not fit in memory as Python's strings."""
    types = [pa.dictionary(pa.int32(), pa.large_string())] * len(names) + [pa.int64()]
    schema = pa.schema([(str(place), kind) for place, kind in enumerate(types)])
    pieces = []
    while piece := list(islice(rows, _ROWS_AT_ONCE)):
        *texts, lines = zip(*piece, strict=True)
        columns = [pa.array(each, pa.large_string()).dictionary_encode() for each in texts]
        pieces.append(pa.record_batch([*columns, pa.array(lines, pa.int64())], schema=schema))
    frame = pa.Table.from_batches(pieces, schema).to_pandas()
    return frame.set_index(str(len(names))).rename_axis("line").set_axis(list(names), axis=1)
