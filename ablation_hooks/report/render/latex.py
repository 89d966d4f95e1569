"""A table as booktabs LaTeX, ready for `\\input`."""

import re
import unicodedata
from collections.abc import Sequence

from ablation_hooks.report.document import Column, Table
from ablation_hooks.report.wording import printable

_ROWS_ON_A_PAGE = 40
_LONGEST_LINE = 48

# The accented letters that pdfLaTeX has in its default font encoding.
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]|[ßæÆøØœŒłŁı]")
_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\texttt{\char18}",
        # At the start of a row these would be read as arguments of the preceding `\\` or rule.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\n": " ",
        "−": "$-$",
        "×": r"$\times$",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        "–": "--",
        "Δ": r"$\Delta$",
        "η": r"$\eta$",
        "ρ": r"$\rho$",
        "τ": r"$\tau$",
        "²": "$^2$",
    }
)


def escape(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    return "-{}".join("".join(map(_character, part)) for part in re.split(r"-(?=-)", printable(text)))


def _character(character: str) -> str:
    code = ord(character)
    if (
        code < 128
        or code in _ESCAPES
        or (code < 0x180 and _ACCENTED.fullmatch(unicodedata.normalize("NFD", character)))
    ):
        return character.translate(_ESCAPES)
    # pdfLaTeX would stop at it. XeLaTeX and LuaLaTeX, which have \Umathchar, print it.
    return rf"\ifdefined\Umathchar {character}\else{{[U+{code:04X}]}}\fi{{}}"


def to_latex(table: Table, stamps: Sequence[str] = ()) -> str:
    """A float, or a `longtable` where the rows would not fit a page. `stamps` go into the caption."""
    rows = table.rows()
    columns = "".join(_alignment(column, [row[i] for row in rows]) for i, column in enumerate(table.columns))
    caption = escape(" ".join(part for part in (f"{table.title}.", table.note, *stamps) if part))
    caption = rf"\caption{{{caption}}}\label{{tab:{table.name}}}"
    head = [r"\toprule", _row([_header(column) for column in table.columns]), r"\midrule"]
    body = [_row(list(map(_cell, cells, table.columns))) for cells in rows]
    if len(body) > _ROWS_ON_A_PAGE:
        lines = [
            r"% Needs \usepackage{booktabs,longtable}, and a page of one column.",
            r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}\setlength{\LTcapwidth}{\linewidth}",
            rf"\begin{{longtable}}{{{columns}}}",
            *(caption + r"\\", *head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"),
            *body,
            r"\end{longtable}",
            r"\endgroup",
        ]
    else:
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table}[htbp]\centering\small",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(*head, *body, r"\bottomrule"),
            r"\end{tabular}}",
            caption,
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _alignment(column: Column, cells: Sequence[str]) -> str:
    if column.numeric:
        return "r"
    return r"p{0.45\linewidth}" if max(map(len, cells), default=0) > _LONGEST_LINE else "l"


def _header(column: Column) -> str:
    lines = [escape(line.strip()) for line in column.header.split("\n")]
    stacked = r"\\".join(rf"\strut {line}" for line in lines)
    return rf"\shortstack[{'r' if column.numeric else 'l'}]{{{stacked}}}" if len(lines) > 1 else lines[0]


def _cell(text: str, column: Column) -> str:
    """A number's mark hangs to its right, so that the digits of marked and unmarked numbers line up."""
    if column.marked:
        return rf"{escape(text[:-1])}\makebox[0.5em][l]{{{escape(text[-1].strip())}}}"
    if len(text) > _LONGEST_LINE:  # A path or a fingerprint has no space to break at.
        return r"\hspace{0pt plus 1pt}".join(escape(text[start : start + 4]) for start in range(0, len(text), 4))
    return escape(text)


def _row(cells: Sequence[str]) -> str:
    row = " & ".join(cells) + r" \\"
    # booktabs' rules take an argument in parentheses too.
    return "{}" + row if row.startswith("(") else row
