"""Numbers and lists as text. A number that is withheld becomes a dash, never `nan`."""

import math
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

MISSING = "–"
_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def known(value: float | None) -> bool:
    return value is not None and not pd.isna(value) and math.isfinite(value)


@dataclass(frozen=True)
class Unit:
    """How to show one kind of number: times `factor`, to `digits` decimals."""

    digits: int
    factor: float = 1
    signed: bool = False
    suffix: str = ""

    def __call__(self, value: float | None) -> str:
        if value is None or not known(value):
            return MISSING
        shown = value * self.factor
        sign = "" if round(abs(shown), self.digits) == 0 else "−" if shown < 0 else "+" * self.signed
        return f"{sign}{abs(shown):,.{self.digits}f}{self.suffix}"

    def interval(self, low: float, high: float) -> str:
        """For a table."""
        return f"[{self(low)}, {self(high)}]" if known(low) and known(high) else MISSING

    def with_interval(self, value: float, low: float, high: float) -> str:
        """For a table."""
        return f"{self(value)} {self.interval(low, high)}" if known(value) and known(low) else self(value)

    def in_words(self, value: float, low: float, high: float, after: str = "") -> str:
        """For a sentence. `after` follows the value, as in ` points`."""
        bounds = (
            f"95% CI {self(low)} to {self(high)}" if known(low) and known(high) else "too little data for an interval"
        )
        return f"{self(value)}{after} ({bounds})"


COUNT = Unit(0)
PERCENT = Unit(1, 100)
POINTS = Unit(2, 100, signed=True)
SHARE = Unit(0, 100, suffix="%")
CORRELATION = Unit(2)
CORRELATION_DIFFERENCE = Unit(3, signed=True)


def probability(value: float) -> str:
    if not known(value):
        return MISSING
    if value < 0.001:
        return "<0.001"
    # 0.0496 must not read as 0.050, on the other side of the threshold.
    return f"{math.floor(value * 1e4) / 1e4:.4f}" if 0.0495 <= value < 0.05 else f"{value:.3f}"


def equation(name: str, value: float) -> str:
    """`p = 0.012` or `p < 0.001`."""
    text = probability(value)
    return f"{name} < {text[1:]}" if text.startswith("<") else f"{name} = {text}"


def rate(value: float) -> str:
    """A small fraction as a percentage that is zero only if the fraction is."""
    digits = min(max(1, 1 - math.floor(math.log10(value * 100))), 10) if value > 0 else 0
    return f"{value:.{digits}%}"


def counted(number: float, noun: str) -> str:
    return f"{COUNT(number)} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], at_most: int | None = None) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    items = list(names)
    if at_most is not None and len(items) > at_most + 1:
        items[at_most:] = [f"{len(items) - at_most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def printable(text: str) -> str:
    """Without the control characters by which a name could move a cursor or reorder its neighbours."""
    if text.isprintable():
        return text
    return "".join(
        "?" if char in _REORDERING or (char != "\n" and unicodedata.category(char) in ("Cc", "Cs")) else char
        for char in text
    )
