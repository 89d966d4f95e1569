"""What a chart shows, free of any plotting library, so that the page and the paper cannot disagree."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ablation_hooks.report.wording import Unit, known

# ColorBrewer's RdBu, and Okabe and Ito's palette: both stay distinct under the common kinds of colour blindness.
DIVERGING = ("#b2182b", "#d6604d", "#f4a582", "#fddbc7", "#f7f7f7", "#d1e5f0", "#92c5de", "#4393c3", "#2166ac")
DISTINCT = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
PARTS = ("#0072b2", "#e69f00", "#b8b8b8", "#009e73", "#cc79a7")
"""For a bar's parts. They differ in lightness too, for print in greyscale."""
NO_VALUE = "#bdbdbd"
INK = "#1c1c1c"
UNDECIDED_INK = "#909090"
"""For the `?` of a crowded map, where thousands in black would hide the other marks."""
CROWDED = 32
"""The most columns of a map that leave room for text in its cells, where two share a printed page."""
FADING = 0.72
"""The opacity of the white that covers a faded row."""

Texts = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Axis:
    title: str
    labels: Sequence[str]

    @property
    def numbered(self) -> bool:
        """Whether the labels count up, as layers and heads do, so that a reader can tell those that are left out."""
        if not all(re.fullmatch(r"(\w+:)?L\d+|\d+", label) for label in self.labels):
            return False
        steps = np.diff([int(label.rpartition("L")[2]) for label in self.labels])
        return len(set(steps[steps > 0])) <= 1  # A decoder's layers start again from 0.

    def ticks(self, room: float) -> range:
        """The positions to label where `room` labels fit. Names are never left out."""
        steps = (step for step in (1, 2, 4, 5, 10, 20, 50) if len(self.labels) / step <= room)
        return range(0, len(self.labels), next(steps, 100) if self.numbered else 1)


@dataclass(frozen=True)
class Scale:
    """Colours from -limit to +limit, or from 0 for a size without a sign. Values beyond take the last colour."""

    title: str
    limit: float
    factor: float = 1
    """What the data were multiplied by, to be shown."""
    signed: bool = True
    clipped: bool = False
    red_above_zero: bool = False
    """For a number of which less is better, so that red still means worse."""

    @property
    def lowest(self) -> float:
        return -self.limit if self.signed else 0.0

    @property
    def colors(self) -> tuple[str, ...]:
        if not self.signed:
            return DIVERGING[len(DIVERGING) // 2 :: -1]
        return DIVERGING[::-1] if self.red_above_zero else DIVERGING

    @property
    def caveat(self) -> str:
        return " A few values lie beyond the scale, and take its last colour." if self.clipped else ""

    def color(self, value: float) -> str:
        if np.isnan(value):
            return NO_VALUE
        place = min(max((value - self.lowest) / (self.limit - self.lowest), 0), 1) * (len(self.colors) - 1)
        index = min(int(place), len(self.colors) - 2)
        ends = zip(*(bytes.fromhex(color[1:]) for color in self.colors[index : index + 2]), strict=True)
        return "#" + bytes(round(start + (end - start) * (place - index)) for start, end in ends).hex()


@dataclass(frozen=True)
class Legend:
    """A colour for each kind of cell. A heat map's values are then positions in `colors`."""

    colors: Mapping[str, str]

    def color(self, value: float) -> str:
        return NO_VALUE if np.isnan(value) else list(self.colors.values())[int(value)]


@dataclass(frozen=True)
class Heatmap:
    """`values`, `marks` (written in the cells) and `details` (shown on hover) are [row][column]. NaN is no value."""

    title: str
    rows: Axis
    columns: Axis
    values: np.ndarray
    scale: Scale | Legend
    marks: Texts
    details: Texts
    outline_diagonal: bool = False
    faded: Collection[str] = ()
    """The labels of the rows that had no part in setting the scale. They are drawn pale, so as not to dominate."""

    @property
    def crowded(self) -> bool:
        return len(self.columns.labels) > CROWDED

    def subdued(self, row: int, column: int) -> bool:
        """Whether a cell's mark is in `UNDECIDED_INK`, which would not show on a darker cell."""
        undecided = self.crowded and self.marks[row][column] == "?"
        return undecided and _lightness(self.scale.color(self.values[row, column])) > 205

    def outlined(self) -> list[tuple[int, int]]:
        """The row and column of each cell of the diagonal."""
        columns = {label: column for column, label in enumerate(self.columns.labels) if self.outline_diagonal}
        return [(row, columns[label]) for row, label in enumerate(self.rows.labels) if label in columns]

    def faded_spans(self) -> list[tuple[int, int]]:
        """The start and stop of each run of faded rows."""
        edges = np.flatnonzero(np.diff([0, *(label in self.faded for label in self.rows.labels), 0])).tolist()
        return list(zip(edges[::2], edges[1::2], strict=True))


@dataclass(frozen=True)
class Series:
    """One value for each category, with its interval. NaN is no value, or no interval."""

    name: str
    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    details: Sequence[str]


@dataclass(frozen=True)
class Dots:
    """Estimates with intervals, side by side in each category, and a line at `reference`."""

    title: str
    categories: Axis
    value_title: str
    series: Sequence[Series]
    reference: float | None = 0.0
    joined: bool = False
    """Whether the categories are steps in order, so that a line joins each series into a curve."""
    limits: tuple[float, float] | None = None
    """The range of values to show; by default, that of the data."""

    def positions(self, index: int) -> np.ndarray:
        step = min(0.2, 0.7 / len(self.series)) / (2 if self.joined else 1)
        return np.arange(len(self.categories.labels)) + (index - (len(self.series) - 1) / 2) * step


@dataclass(frozen=True)
class Bars:
    """A horizontal bar for each category, split into `parts`, whose intervals are not drawn. A dot marks the `total`.

    Negative parts stack leftwards from zero and positive ones rightwards, so that parts which cancel both show.
    """

    title: str
    categories: Axis
    value_title: str
    parts: Sequence[Series]
    total: Series

    def starts(self) -> np.ndarray:
        """[part][category]: where each part begins. It ends its own value further on."""
        values = np.nan_to_num([part.values for part in self.parts])
        left, right = np.minimum(values, 0), np.maximum(values, 0)
        return np.where(values < 0, left.cumsum(0) - left, right.cumsum(0) - right)

    def extent(self) -> tuple[float, float]:
        """The range that holds zero, every part and every interval."""
        ends = self.starts() + [part.values for part in self.parts]
        points = np.concatenate([[0], ends.ravel(), self.total.values, self.total.low, self.total.high])
        low, high = float(np.nanmin(points)), float(np.nanmax(points))
        return (low, high) if low < high else (-1.0, 1.0)


Chart = Heatmap | Dots | Bars


def scale_for(title: str, values: np.ndarray, factor: float = 1, *, signed: bool = True, at_least: float = 0) -> Scale:
    """It reaches the largest value, unless a few outliers would leave every other cell white."""
    sizes = np.abs(values[np.isfinite(values)]) * factor
    if not sizes.any():
        return Scale(title, at_least * factor or 1.0, factor, signed)
    limit = max(float(min(sizes.max(), 1.5 * np.quantile(sizes[sizes > 0], 0.99))), at_least * factor)
    return Scale(title, limit, factor, signed, clipped=bool(sizes.max() > limit))


def heatmap_of(
    title: str,
    rows: Axis,
    columns: Axis,
    cells: Mapping[tuple[str, str], tuple[float, str, str]],
    scale: Scale | Legend,
) -> Heatmap:
    """`cells` gives a value, a mark and details by the labels of a row and a column. The others have no value."""
    grid = [[cells.get((row, column), (np.nan, "", "")) for column in columns.labels] for row in rows.labels]
    values = np.array([[cell[0] for cell in row] for row in grid], float)
    marks, details = [[cell[1] for cell in row] for row in grid], [[cell[2] for cell in row] for row in grid]
    return Heatmap(title, rows, columns, values, scale, marks, details)


def series_of(name: str, rows: pd.DataFrame, label: str, key: str, unit: Unit, prefix: str | None = "") -> Series:
    """A row for each category. The interval's ends are under `prefix` + `low` and `high`; None is no interval."""
    values = rows[key].to_numpy(float)
    low, high = (
        np.full(len(rows), np.nan) if prefix is None else rows[prefix + end].to_numpy(float) for end in ("low", "high")
    )
    details = [
        f"{category}\n{name}: {unit.in_words(value, *ends) if known(ends[0]) else unit(value)}"
        for category, value, *ends in zip(rows[label], values, low, high, strict=True)
    ]
    return Series(name, values * unit.factor, low * unit.factor, high * unit.factor, details)


def bars_of(title: str, rows: pd.DataFrame, label: str, parts: Mapping[str, str], unit: Unit, value_title: str) -> Bars:
    """A row for each bar, with the total in `estimate`, `low` and `high`. `parts` gives each part's column by name.

    A part's interval, for the page's hover text, is read from `COLUMN_low` and `COLUMN_high` if the rows have them.
    """
    series = [
        series_of(name, rows, label, key, unit, f"{key}_" if f"{key}_low" in rows else None)
        for name, key in parts.items()
    ]
    total = series_of("Total", rows, label, "estimate", unit)
    return Bars(title, Axis("", list(rows[label])), value_title, series, total)


def ink_on(background: str) -> str:
    """The text colour that can be read on `background`."""
    return INK if _lightness(background) > 125 else "#ffffff"


def _lightness(color: str) -> float:
    red, green, blue = bytes.fromhex(color[1:])
    return 0.299 * red + 0.587 * green + 0.114 * blue
