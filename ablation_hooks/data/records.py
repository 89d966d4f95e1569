"""The rows of a JSON file: JSON Lines, a list of objects, or a table as pandas writes it."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from ablation_hooks.data.text import open_text
from ablation_hooks.errors import UserError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_ROWS_AT_ONCE = 20_000


def read_records(path: Path) -> Iterator[tuple[int | None, Any]]:
    """Each row with its line, if it has one to itself."""
    with open_text(path) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        top = list(islice(lines, 2))
        if top and (len(top) == 1 or top[0][1].lstrip().startswith("[") or not top[0][1].rstrip().endswith("}")):
            file.seek(0)
            yield from ((None, row) for row in _rows(_parsed(file.read(), path, 1), path))
        else:
            yield from ((number, _parsed(line.rstrip(), path, number)) for number, line in chain(top, lines))


def read_json_table(path: Path) -> pd.DataFrame:
    """The index holds line numbers, if the rows have any."""
    records, pieces = read_records(path), []
    while piece := list(islice(records, _ROWS_AT_ONCE)):
        lines, rows = zip(*piece, strict=True)
        if not all(isinstance(row, dict) for row in rows):
            raise UserError(f"{path} has a row that is no JSON object. Write one object on each line.")
        pieces.append(pd.DataFrame(list(rows), pd.Index(lines, name="line") if lines[0] else None))
    return pd.concat(pieces, ignore_index=not pieces[0].index.name) if pieces else pd.DataFrame()


def _parsed(text: str, path: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path} is not JSON on line {line + error.lineno - 1}: {error.msg}. Write one object on each line."
        ) from error


def _rows(content: Any, path: Path) -> list[Any]:
    """Of a whole document, in any of pandas' orientations that names the columns."""
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    data = content.get("data")
    if isinstance(data, list) and all(isinstance(row, dict) for row in data):
        return data
    if not content or not all(isinstance(value, dict | list) for value in content.values()):
        return [content]
    if all(key.isdecimal() for key in content):
        return list(content.values())
    try:
        parts = (data, None, content["columns"]) if {"columns", "data"} <= content.keys() else (content,)
        return pd.DataFrame(*parts, dtype=object).to_dict("records")
    except ValueError as error:
        raise UserError(f"{path} is no table: {error}. Write one object on each line.") from error
