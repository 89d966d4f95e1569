"""A figure as PDF and PNG, sized for the full width of a paper's page. Uses no pyplot, so it needs no display."""

import math
import textwrap
import warnings
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.figure import Figure as Canvas
from matplotlib.patches import Patch, Rectangle
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from ablation_hooks.report.charts import DISTINCT, NO_VALUE, Dots, Heatmap, Legend, Scale, ink_on
from ablation_hooks.report.document import Figure
from ablation_hooks.report.wording import printable

_WIDTH = 6.9
_MARKERS = "osD^vPX"
_WIDE_FONTS = ("Noto Sans CJK SC", "Noto Sans Thai", "Noto Sans Devanagari", "Arial Unicode MS", "Microsoft YaHei")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # `$x$` is a name, not a formula.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.frameon": False,
}


def draw(figure: Figure, stamps: Sequence[str] = ()) -> dict[str, bytes]:
    """The file's content for each suffix."""
    installed = set(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # A user's matplotlibrc could send names through TeX.
        mpl.rcParams.update({**_STYLE, "font.family": fonts})
        # A character that no font has is drawn as a box, which is plain to see.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = canvas_of(figure, stamps)
        canvas.get_layout_engine().execute(canvas)  # type: ignore[union-attr]
        canvas.set_layout_engine("none")
        bounds = canvas.get_tightbbox().padded(0.04)
        files = {}
        for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
            content = BytesIO()
            canvas.savefig(content, format=suffix, dpi=300, bbox_inches=bounds, metadata=metadata)
            files[suffix] = content.getvalue()
        return files


def canvas_of(figure: Figure, stamps: Sequence[str]) -> Canvas:
    maps = [panel for panel in figure.panels if isinstance(panel, Heatmap)]
    canvas = _heatmaps(maps) if maps else _dot_plots([panel for panel in figure.panels if isinstance(panel, Dots)])
    width = round(canvas.get_figwidth() * 19)
    footer = "\n".join(textwrap.fill(printable(line), width) for line in (figure.key, *stamps) if line)
    canvas.text(0.01, -0.01, footer, va="top", fontsize=6.5, color="#444444")
    return canvas


def _heatmaps(panels: Sequence[Heatmap]) -> Canvas:
    across = len(panels) if len(panels) <= 2 else 3 if len(panels) <= 9 else 4
    down = math.ceil(len(panels) / across)
    rows, columns = panels[0].values.shape
    cell = min(0.3, (_WIDTH - 1.5) / across / columns)
    size = (max(across * columns * cell + 1.7, 3.6), max(down * (rows * cell + 0.25) + 0.55, 2.2))
    canvas = Canvas(figsize=size, layout="compressed")
    grid = canvas.subplots(down, across, squeeze=False).ravel()
    scale = panels[0].scale
    colors = _colors(scale)
    for index, (axes, panel) in enumerate(zip(grid, panels, strict=False)):
        _heatmap(axes, panel, colors, cell * 72, left=index % across == 0, bottom=index + across >= len(panels))
    for axes in grid[len(panels) :]:
        axes.set_axis_off()
    if isinstance(scale, Scale):
        shrink = 0.5 if down > 2 else 1.0
        extend = "neither" if not scale.clipped else "both" if scale.signed else "max"
        bar = canvas.colorbar(colors, ax=grid.tolist(), shrink=shrink, aspect=28, pad=0.02, extend=extend)
        bar.set_label(textwrap.fill(printable(scale.title), round(size[1] * 13)))
    else:
        patches = [Patch(facecolor=color, edgecolor="#999999", linewidth=0.4) for color in scale.colors.values()]
        grid[across - 1].legend(patches, list(map(printable, scale.colors)), loc="upper left", bbox_to_anchor=(1, 1))
    return canvas


def _colors(scale: Scale | Legend) -> ScalarMappable:
    if isinstance(scale, Scale):
        colors = LinearSegmentedColormap.from_list("scale", scale.colors, N=255)
        return ScalarMappable(Normalize(scale.lowest, scale.limit), colors.with_extremes(bad=NO_VALUE))
    kinds = ListedColormap(list(scale.colors.values())).with_extremes(bad=NO_VALUE)
    return ScalarMappable(Normalize(-0.5, len(scale.colors) - 0.5), kinds)


def _heatmap(axes: Axes, chart: Heatmap, colors: ScalarMappable, cell: float, *, left: bool, bottom: bool) -> None:
    """`cell` is a cell's side, in points."""
    rows, columns = chart.values.shape
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    axes.pcolormesh(*edges, chart.values, cmap=colors.cmap, norm=colors.norm, edgecolors="white", linewidth=0.3)
    axes.set(aspect="equal", ylim=(rows - 0.5, -0.5), xticks=[], yticks=[])
    axes.set_title(textwrap.fill(printable(chart.title), max(round(columns * cell / 4.4), 26)), pad=3)
    axes.tick_params(length=0, labelsize=min(7, max(cell * 0.75, 5)))
    axes.spines[:].set_visible(False)
    if left:
        axes.set_yticks(range(rows), list(map(printable, chart.rows.labels)))
        axes.set_ylabel(printable(chart.rows.title))
    if bottom:
        upright = max(map(len, chart.columns.labels)) * 3.4 > cell
        axes.set_xticks(range(columns), list(map(printable, chart.columns.labels)), rotation=90 * upright)
        axes.set_xlabel(printable(chart.columns.title))
    places: dict[str, list[tuple[int, int, str]]] = {}
    for (row, column), value in np.ndenumerate(chart.values):
        if mark := chart.marks[row][column]:
            places.setdefault(mark, []).append((column, row, ink_on(chart.scale.color(value))))
    longest = max(map(len, places), default=1)
    for mark, cells in places.items():
        if longest > 1:
            for x, y, ink in cells:
                size = min(6.5, cell * 1.55 / longest)
                axes.text(x, y, printable(mark), ha="center", va="center", color=ink, size=size, in_layout=False)
        else:
            _scatter_sign(axes, mark, cells, min(7, cell * 0.6))
    if chart.outline_diagonal:
        for index in range(rows):
            corner = (index - 0.5, index - 0.5)
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="black", linewidth=0.8, clip_on=False))


def _scatter_sign(axes: Axes, sign: str, cells: Sequence[tuple[int, int, str]], size: float) -> None:
    """As a marker: thousands of text objects take seconds to draw."""
    outline = TextPath((0, 0), sign, size=size)
    box = outline.get_extents()
    centred = outline.transformed(Affine2D().translate(-(box.x0 + box.x1) / 2, -(box.y0 + box.y1) / 2))
    x, y, inks = zip(*cells, strict=True)
    axes.scatter(x, y, s=max(box.width, box.height) ** 2, c=list(inks), marker=centred, linewidths=0)


def _dot_plots(panels: Sequence[Dots]) -> Canvas:
    room = max(len(panel.categories.labels) * max(0.3, 0.13 * len(panel.series)) for panel in panels)
    canvas = Canvas(figsize=(min(_WIDTH, max(room + 0.8, 4.2)), 2.6 * len(panels)), layout="constrained")
    for axes, chart in zip(canvas.subplots(len(panels), squeeze=False).ravel(), panels, strict=True):
        handles = []
        for index, series in enumerate(chart.series):
            x, color = chart.positions(index), DISTINCT[index % len(DISTINCT)]
            axes.vlines(x, series.low, series.high, color=color, linewidth=1)
            handles += axes.plot(x, series.values, _MARKERS[index % len(_MARKERS)], color=color, markersize=3.5)
        if chart.reference is not None:
            axes.axhline(chart.reference, color="#666666", linewidth=0.6, zorder=0)
        labels = list(map(printable, chart.categories.labels))
        longest = max(len(line) for label in labels for line in label.split("\n"))
        crowded = longest * len(labels) > (canvas.get_figwidth() - 0.8) * 16
        axes.set_xticks(range(len(labels)), labels, rotation=90 * crowded)
        axes.set(xlim=(-0.6, len(labels) - 0.4), xlabel=printable(chart.categories.title), axisbelow=True)
        axes.set_ylabel(textwrap.fill(printable(chart.value_title), 32))
        axes.grid(axis="y", color="#e8e8e8", linewidth=0.5)
        axes.spines[["top", "right"]].set_visible(False)
        title = textwrap.fill(printable(chart.title), round(canvas.get_figwidth() * 14))
        if len(chart.series) > 1:
            names = [printable(series.name) for series in chart.series]
            across = max(1, min(len(names), int(canvas.get_figwidth() * 15 / (max(map(len, names)) + 4))))
            place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0}
            axes.legend(handles, names, ncols=across, title=title or None, handletextpad=0.1, columnspacing=1, **place)
        else:
            axes.set_title(title)
    return canvas
