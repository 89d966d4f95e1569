"""Files with two columns and no header: a word and its language, or a word and its translation."""

import csv
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ablation_hooks.data.quotes import WRAPPED
from ablation_hooks.data.text import read_lines
from ablation_hooks.errors import UserError

_SEPARATORS = "\t;, "
_TITLE_LINES = 5


def read_word_list(path: Path, expected: str, fits: Callable[[str], bool] = bool) -> Iterator[list[str]]:
    """Each line's two cells, or none for an empty line. `expected` describes them; `fits` judges the second."""
    lines = read_lines(path)
    separator = max(_SEPARATORS, key=lambda each: sum(each in line.strip() for line in lines))
    # The published files quote nothing, and a quotation mark is a word in them. A spreadsheet writes it as four.
    cells = (cell.strip() for line in lines if '"' in line for cell in line.split(separator))
    is_quoted = separator in ";," or all(WRAPPED.fullmatch(cell) for cell in cells if '"' in cell)
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    has_begun = False
    for number, line in enumerate(lines, 1):
        try:
            row = next(csv.reader([line], delimiter=separator, quoting=quoting, skipinitialspace=True), [])
        except csv.Error as error:
            raise UserError(f"{path}, line {number}: {error}. Fix or remove that line.") from error
        row = [cell.strip() for cell in row if cell.strip()]
        if len(row) == 1 and separator == "\t" and has_begun:
            row = row[0].split()
        if not row or (len(row) == 2 and fits(row[1])):
            has_begun |= bool(row)
            yield row
        elif has_begun or number > _TITLE_LINES:
            raise UserError(f"{path}, line {number}: expected {expected}, but found {line[:60]!r}. Fix or remove it.")
        else:
            warnings.warn(f"{path}, line {number}: {line[:60]!r} is taken for a title, and left out.", stacklevel=2)
