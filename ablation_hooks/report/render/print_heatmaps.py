"""Heat maps for print, laid out in points on one set of axes.

With axes and ticks for each panel, and a text for each cell, a sheet of fifteen languages takes several times as long.
"""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.figure import Figure as Canvas
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import TextPath, text_to_path
from matplotlib.transforms import Affine2D

from ablation_hooks.report.charts import FADING, NO_VALUE, Heatmap, Legend, Scale, ink_on
from ablation_hooks.report.wording import printable

_LARGEST_CELL = 19
_GAP = 7
_LINE = 10
_BAR_ROOM = 62

_Marks = dict[str, list[tuple[float, float, str]]]


def heatmap_canvas(panels: Sequence[Heatmap], width: float, footer: Sequence[str]) -> Canvas:
    """At most `width` points wide, unless the cells would be too small to read. All panels have the same axes."""
    first, scale = panels[0], panels[0].scale
    rows, columns = first.values.shape
    down = math.ceil(len(panels) / 4)
    across = math.ceil(len(panels) / down)
    left = _widest(first.rows.labels, 7) + 6 + (_LINE + 2) * bool(first.rows.title)
    right = _BAR_ROOM if isinstance(scale, Scale) else _widest(list(scale.colors), 7) + 26
    cell = min(_LARGEST_CELL, max((width - left - right - _GAP * (across - 1)) / across / columns, 5))
    size = min(7, max(cell * 0.62, 4.5))
    upright = _widest(first.columns.labels, size) > cell - 1
    titles = [textwrap.wrap(printable(panel.title), max(round(columns * cell / 4.4), 20)) for panel in panels]
    top = _LINE * max(map(len, titles)) + 5
    below = (_widest(first.columns.labels, size) if upright else size) + 5

    step_x, step_y = columns * cell + _GAP, rows * cell + top
    inner = max(down * step_y - top, 110)
    whole_width = max(left + across * step_x - _GAP + right, 260)
    lines = [line for text in footer for line in textwrap.wrap(text, round(whole_width / 3.7))]
    footer_top = top + max(down * step_y - top + below + (_LINE + 2) * bool(first.columns.title), inner + 4) + 4
    height = footer_top + 8 * len(lines) + 2

    canvas = Canvas(figsize=(whole_width / 72, height / 72))
    axes = canvas.add_axes((0, 0, 1, 1), xlim=(0, whole_width), ylim=(height, 0))
    axes.set_axis_off()
    colors, marks = _colors(scale), _Marks()
    for index, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        x, y = left + index % across * step_x, top + index // across * step_y
        _cells(axes, panel, colors, x, y, cell, marks)
        _write(axes, x + columns * cell / 2, y - 2, "\n".join(title), 8, "center", "bottom")
        if index % across == 0:
            for row, label in enumerate(panel.rows.labels):
                _write(axes, x - 3, y + (row + 0.5) * cell, label, size, "right", "center_baseline")
            _write(axes, 2, y + rows * cell / 2, panel.rows.title, 7.5, "left", "center", rotation=90)
        if index + across >= len(panels):
            y += rows * cell
            for column, label in enumerate(panel.columns.labels):
                _write(axes, x + (column + 0.5) * cell, y + 3, label, size, "center", "top", rotation=90 * upright)
            _write(axes, x + columns * cell / 2, y + below + 1, panel.columns.title, 7.5, "center", "top")
    _draw_marks(axes, marks, cell)
    _write(axes, 2, footer_top, "\n".join(lines), 6.5, "left", "top", color="#444444")

    x = left + across * step_x
    if isinstance(scale, Scale):
        length = min(inner, 220)
        place = (x / whole_width, 1 - (top + (inner + length) / 2) / height, 7 / whole_width, length / height)
        extend = "neither" if not scale.clipped else "both" if scale.signed else "max"
        bar = canvas.colorbar(colors, cax=canvas.add_axes(place), extend=extend)
        label = textwrap.fill(printable(scale.title), round(inner / 4))
        _write(axes, x + _BAR_ROOM - _GAP - 2, top + inner / 2, label, 7, "right", "center", rotation=90, ma="center")
        bar.ax.tick_params(labelsize=6, length=2, pad=1.5)
        bar.ax.ticklabel_format(scilimits=(-4, 5))
    else:
        for index, (name, color) in enumerate(scale.colors.items()):
            axes.add_artist(Rectangle((x, top + 12 * index), 9, 9, facecolor=color, edgecolor="#999999", lw=0.4))
            _write(axes, x + 13, top + 12 * index + 4.5, name, 7, "left", "center_baseline")
    return canvas


def _widest(labels: Sequence[str], size: float) -> float:
    font = FontProperties(size=size)
    return max(text_to_path.get_text_width_height_descent(printable(text), font, ismath=False)[0] for text in labels)


def _write(axes: Axes, x: float, y: float, text: str, size: float, ha: str, va: str, **style: Any) -> None:
    axes.text(x, y, printable(text), size=size, ha=ha, va=va, **style)


def _colors(scale: Scale | Legend) -> ScalarMappable:
    if isinstance(scale, Scale):
        colors = LinearSegmentedColormap.from_list("scale", scale.colors, N=255)
        return ScalarMappable(Normalize(scale.lowest, scale.limit), colors.with_extremes(bad=NO_VALUE))
    kinds = ListedColormap(list(scale.colors.values())).with_extremes(bad=NO_VALUE)
    return ScalarMappable(Normalize(-0.5, len(scale.colors) - 0.5), kinds)


def _cells(axes: Axes, chart: Heatmap, colors: ScalarMappable, x: float, y: float, cell: float, marks: _Marks) -> None:
    """From the top left corner. `marks` gains the place and ink of each mark."""
    rows, columns = chart.values.shape
    edges = x + cell * np.arange(columns + 1), y + cell * np.arange(rows + 1)
    axes.pcolormesh(*edges, chart.values, cmap=colors.cmap, edgecolors="white", linewidth=0.3).set_norm(colors.norm)
    for (row, column), value in np.ndenumerate(chart.values):
        if mark := chart.marks[row][column]:
            place = x + (column + 0.5) * cell, y + (row + 0.5) * cell
            marks.setdefault(printable(mark), []).append((*place, ink_on(chart.scale.color(value))))
    for start, stop in chart.faded_spans():
        corner, height = (x, y + start * cell), (stop - start) * cell
        axes.add_artist(Rectangle(corner, columns * cell, height, facecolor="white", alpha=FADING, lw=0, zorder=4))
    for index in range(rows if chart.outline_diagonal else 0):
        axes.add_artist(Rectangle((x + index * cell, y + index * cell), cell, cell, fill=False, lw=0.8, zorder=2))


def _draw_marks(axes: Axes, marks: _Marks, cell: float) -> None:
    size = min(6.5, cell * min(0.6, 1.45 / max(map(len, marks), default=1)))
    for mark, cells in marks.items():
        # An asterisk is the smallest of glyphs, and here the one that counts.
        outline = TextPath((0, 0), mark, size=size * (1.9 if mark == "*" else 1))
        box = outline.get_extents()
        centred = outline.transformed(Affine2D().translate(-(box.x0 + box.x1) / 2, -(box.y0 + box.y1) / 2))
        places, inks = [place[:2] for place in cells], [place[2] for place in cells]
        signs = PathCollection([centred], [1], offsets=places, offset_transform=axes.transData, zorder=3)
        signs.set(facecolor=inks, linewidth=0, transform=Affine2D())
        axes.add_collection(signs, autolim=False)
