"""Charts that are too large to read whole, cut into panels and pages. No value is dropped."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ablation_hooks.report.charts import Axis, Chart, Dots, Heatmap, Series

_MOST_CATEGORIES = 40
_DOT_PLOTS_ON_A_PAGE = 4
_MOST_NAMES = 64
_MOST_CELLS = 128
# In points: what a page leaves for cells beside labels and the colour bar, and above the key.
_ROOM_ACROSS, _ROOM_DOWN = 410, 560


def pages(panels: Sequence[Chart]) -> list[Sequence[Chart]]:
    """A figure's panels for print, page by page."""
    if maps := [panel for panel in panels if isinstance(panel, Heatmap)]:
        tiled = [_tiles(chart, matrix=_MOST_CELLS) for chart in maps]
        # The same tile of every panel, since a page's panels share their axes.
        return [alike[part] for alike in zip(*tiled, strict=True) for part in _shares(len(alike), _fitting(alike))]
    pieces = [piece for panel in panels for piece in screen_panels(panel)]
    if len(pieces) == len(panels):
        return [panels]
    return [pieces[part] for part in _shares(len(pieces), _DOT_PLOTS_ON_A_PAGE)]


def screen_panels(chart: Chart) -> Sequence[Chart]:
    """A chart in pieces that each fit the width of a screen."""
    if isinstance(chart, Heatmap):
        return _tiles(chart, matrix=_MOST_NAMES)
    return _stretches(chart) if isinstance(chart, Dots) else [chart]


def maps_across(maps: Sequence[Heatmap]) -> int:
    """How many printed maps stand side by side."""
    most = min(max(int(_ROOM_ACROSS / (maps[0].values.shape[1] * _smallest_cell(maps[0]) + 7)), 1), 8)
    return math.ceil(len(maps) / math.ceil(len(maps) / (min(most, 4) if len(maps) <= 16 else most)))


def _smallest_cell(chart: Heatmap) -> float:
    return 2.9 if chart.crowded else 5.8


def _fitting(maps: Sequence[Heatmap]) -> int:
    down = _ROOM_DOWN / (len(maps[0].values) * _smallest_cell(maps[0]) + 15)
    return maps_across(maps) * max(int(down), 1)


def _shares(count: int, most: int) -> list[slice]:
    """The fewest slices of at most `most`, of about one length."""
    size = math.ceil(count / math.ceil(count / most))
    return [slice(start, start + size) for start in range(0, count, size)]


def _part(axis: Axis, part: slice) -> Axis:
    return replace(axis, labels=axis.labels[part])


def _tiles(chart: Heatmap, matrix: int) -> list[Heatmap]:
    """`matrix` is the longest side for languages by languages, which is read for its blocks and so best kept whole."""
    most = matrix if list(chart.rows.labels) == list(chart.columns.labels) else _MOST_NAMES
    if chart.rows.numbered and chart.columns.numbered:
        most = _MOST_CELLS
    down, across = (_shares(count, most) for count in chart.values.shape)
    return [
        replace(
            chart,
            rows=_part(chart.rows, rows),
            columns=_part(chart.columns, columns),
            values=chart.values[rows, columns],
            marks=[row[columns] for row in chart.marks[rows]],
            details=[row[columns] for row in chart.details[rows]],
        )
        for rows in down
        for columns in across
    ]


def _stretches(chart: Dots) -> list[Dots]:
    """On one range of values. A curve stays whole."""
    count = len(chart.categories.labels)
    if count <= _MOST_CATEGORIES or chart.joined:
        return [chart]
    values = np.concatenate([ends for one in chart.series for ends in (one.values, one.low, one.high)])
    values = np.append(values[np.isfinite(values)], [] if chart.reference is None else chart.reference)
    margin = np.ptp(values) / 20 if len(values) else 0
    limits = (float(values.min() - margin), float(values.max() + margin)) if margin else None
    return [
        replace(
            chart,
            categories=_part(chart.categories, part),
            series=[Series(s.name, s.values[part], s.low[part], s.high[part], s.details[part]) for s in chart.series],
            limits=limits,
        )
        for part in _shares(count, _MOST_CATEGORIES)
    ]
