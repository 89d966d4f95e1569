"""A table as booktabs LaTeX, ready for `\\input`."""

import re
from collections.abc import Sequence

from ablation_hooks.report.document import Table
from ablation_hooks.report.wording import printable

_ROWS_ON_A_PAGE = 40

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
    return "-{}".join(part.translate(_ESCAPES) for part in re.split(r"-(?=-)", printable(text)))


def to_latex(table: Table, stamps: Sequence[str] = ()) -> str:
    """A float, or a `longtable` where the rows would not fit a page. `stamps` go into the caption."""
    columns = "".join("r" if column.numeric else "l" for column in table.columns)
    caption = escape(" ".join(part for part in (f"{table.title}.", table.note, *stamps) if part))
    caption = rf"\caption{{{caption}}}\label{{tab:{table.name}}}"
    head = [r"\toprule", _row([column.header for column in table.columns]), r"\midrule"]
    body = [_row(cells) for cells in table.rows()]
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


def _row(cells: Sequence[str]) -> str:
    row = " & ".join(map(escape, cells)) + r" \\"
    # booktabs' rules take an argument in parentheses too.
    return "{}" + row if row.startswith("(") else row
