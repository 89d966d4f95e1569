"""Whether the quotation marks of a TSV file are syntax or text.

Spreadsheets, pandas and R put quotes around cells. XNLI, MultiNLI and GLUE do not, and their sentences may begin with
one. No library can tell which it is given, so the file's own cells decide.
"""

import re
from collections.abc import Callable
from pathlib import Path

from ablation_hooks.data.text import open_text

WRAPPED = re.compile(r'"(?:[^"]|"")*+"')
_NEARLY_ALL = 0.9


def are_quoted(path: Path, skipped: int, width: int, is_label: Callable[[str], bool], warnings: list[str]) -> bool:
    """`skipped` lines come before the rows, which have `width` cells. A close call adds a sentence to `warnings`."""
    # The lines of cells that only a writer of quotes would make, that it might make, and that it would not.
    escaped: list[int] = []
    wrapped: list[int] = []
    bare: list[int] = []
    rows, excel = 0, True
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            cells = line.removesuffix("\n").split("\t")
            if number == skipped and any(map(WRAPPED.fullmatch, cells)):
                return True
            if number <= skipped or not line.strip():
                continue
            rows += 1
            cut = len(cells) < width and not any(is_label(cell.strip('"')) for cell in cells)
            if '"' in line and (cut or "".join(cells[width:]).strip()):
                escaped.append(number)  # A quoted cell that holds a line break or a tab.
                continue
            for cell in cells:
                if '"' not in cell:
                    excel &= "," not in cell
                elif not WRAPPED.fullmatch(cell):
                    bare.append(number)
                elif '"' in cell[1:-1]:
                    escaped.append(number)
                else:
                    wrapped.append(number)
                    excel &= "," in cell  # It quotes the cells with a comma, even between tabs.
    by_rule = wrapped if excel or len(wrapped) >= _NEARLY_ALL * rows else []
    if len(escaped) + len(by_rule) >= max(len(bare), 1):
        return True
    if unclear := escaped or (wrapped if len(bare) < len(wrapped) / 2 else []):
        warnings.append(
            f"{path} has a cell in quotes on line {unclear[0]}, but is no quoted table as a whole, so its quotes count "
            "as text. If they are not, save it as CSV."
        )
    return False
