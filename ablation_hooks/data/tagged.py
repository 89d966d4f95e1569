"""Sentences with a tag for each word: CoNLL columns, CoNLL-U, or the hub's lists of tokens and tags."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ablation_hooks.data.corpus import Corpus, Entry, is_structured, read_corpus, table_rows
from ablation_hooks.data.language_files import find_files
from ablation_hooks.data.records import JSON_SUFFIXES
from ablation_hooks.data.saved import PARQUET_SUFFIXES
from ablation_hooks.data.text import read_lines, suffix_of
from ablation_hooks.errors import UserError

_SUFFIXES = (".conll", ".conllu", ".tsv", ".txt", ".bio", ".iob", ".iob2", *JSON_SUFFIXES, *PARQUET_SUFFIXES)
_CONLLU_WIDTH, _CONLLU_TAGS = 10, {"UPOS": 3, "XPOS": 4}
_WORD_COLUMNS = ("tokens", "words")
_HEADER = {"token", "tokens", "word", "words"}
_NO_WORD = re.compile(r"\d+[-.]\d+")
_WIKIANN_PREFIX = re.compile(r"[a-z-]{2,12}:(?=.)")


class Tagged(NamedTuple):
    words: list[str]
    tags: dict[str, list[object]]
    """By column, the likeliest to be meant first."""
    lines: list[int] | None = None


class _Line(NamedTuple):
    number: int
    text: str
    cells: list[str]


def read_tagged(data: str | None, split: str, asked: list[str]) -> Corpus:
    return read_corpus(find_files(data, _SUFFIXES, split, asked), asked, _entries)


def _entries(path: Path) -> list[Entry]:
    return [_of_row(row) for row in table_rows(path, (), [])] if is_structured(path) else list(_of_columns(path))


def _of_row(row: Entry) -> Entry:
    lists = {key: value for key, value in row.cells.items() if isinstance(value, list)}
    words = lists.pop(next((key for key in _WORD_COLUMNS if key in lists), ""), None)
    if words is None or not all(isinstance(word, str) for word in words):
        raise UserError(f"{row.place}: a row has no list of words in `tokens`. Give that, and a list of their tags.")
    tags = {key: own for key, own in lists.items() if re.search("tag|label|pos|ner", key)}
    if not tags:
        raise UserError(f"{row.place}: a row has no list of tags. Give one, in a column such as `ner_tags`.")
    for key, own in tags.items():
        if len(own) != len(words):
            raise UserError(f"{row.place}: a row has {len(words)} words, but {len(own)} in `{key}`. Tag each once.")
    cells = {key: value for key, value in row.cells.items() if not isinstance(value, list)}
    return replace(row, content=Tagged(words, tags) if words else None, cells=cells)


def _of_columns(path: Path) -> Iterator[Entry]:
    lines = [_Line(number, text, _cells(text)) for number, text in enumerate(read_lines(path), 1)]
    plain = [line for line in lines if line.cells and not line.text.startswith(("#", "-DOCSTART-"))]
    if not plain:
        return
    width = Counter(len(line.cells) for line in plain).most_common(1)[0][0]
    is_numbered = width > 2 and sum(line.cells[0][:1].isdecimal() for line in plain) > 0.9 * len(plain)
    columns = {f"column {place + 1}": place for place in range(width - 1, int(is_numbered), -1)}
    if suffix_of(path) == ".conllu" or (is_numbered and width == _CONLLU_WIDTH):
        width, is_numbered, columns = _CONLLU_WIDTH, True, _CONLLU_TAGS
    if width < 2:
        raise UserError(f"{path}, line {plain[0].number}: a word has no tag. Put a tab and its tag after each word.")
    if plain[0].cells[0].lower() in _HEADER and re.search("tag|label", plain[0].cells[-1].lower()):
        lines.remove(plain.pop(0))
    # WikiANN's own files put the language before every word.
    prefix = _WIKIANN_PREFIX.match(plain[0].text) if len(plain) > 1 else None
    prefix_length = len(prefix[0]) if prefix and all(line.text.startswith(prefix[0]) for line in plain) else 0
    document = None
    for _, block in groupby(lines, lambda line: bool(line.cells)):
        rows: list[_Line] = []
        for line in (line for line in block if line.cells):
            if line.text.startswith(("-DOCSTART-", "# newdoc")):
                document = f"{path.name}:{line.number}"
            elif line.text.startswith("#") and (is_numbered or (not rows and _is_comment(line, width))):
                continue
            elif len(line.cells) != width:
                raise UserError(
                    f"{path}, line {line.number}: there are {len(line.cells)} cells, where {width} are expected. "
                    "Give each word a line with all its columns, and leave a line empty between sentences."
                )
            elif not (is_numbered and _NO_WORD.fullmatch(line.cells[0])):
                if is_numbered and rows and line.cells[0] == rows[0].cells[0]:
                    raise UserError(f"{path}, line {line.number}: a new sentence begins. Put an empty line before it.")
                rows.append(line)
        if rows:
            words = [line.cells[is_numbered][prefix_length:] for line in rows]
            tags: dict[str, list[object]] = {
                key: [line.cells[place] for line in rows] for key, place in columns.items()
            }
            yield Entry(Tagged(words, tags, [line.number for line in rows]), path, rows[0].number, cluster=document)


def _cells(text: str) -> list[str]:
    if not (text := text.rstrip(" \t")):
        return []
    return [cell.strip(" ") for cell in text.split("\t")] if "\t" in text else re.split(" +", text.lstrip(" "))


def _is_comment(line: _Line, width: int) -> bool:
    """`#` is also a word, and so is a hashtag."""
    return line.text.startswith("# ") and (len(line.cells) != width or "=" in line.text)
