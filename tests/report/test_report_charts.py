from io import StringIO

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from ablation_hooks.report.charts import Axis, Heatmap, Scale, bars_of
from ablation_hooks.report.document import Figure, Medium, Section
from ablation_hooks.report.render.page_charts import plotly_chart
from ablation_hooks.report.render.print_figures import canvas_of
from ablation_hooks.report.render.terminal import print_section
from ablation_hooks.report.wording import Unit


@pytest.fixture
def bars():
    rows = pd.DataFrame(
        [("L9H10", -0.01, -0.02, -0.01, -0.04), ("<b>L2H7", -0.01, 0.02, -0.005, 0.005), ("L0H0", *[np.nan] * 3, 0.01)],
        columns=["head", "information", "bias", "confidence", "estimate"],
    )
    rows = rows.assign(low=rows["estimate"] - 0.005, high=rows["estimate"] + 0.005)
    parts = {"Information": "information", "Label bias": "bias", "Confidence": "confidence"}
    chart = bars_of("", rows, "head", parts, Unit(3, signed=True), "Change in log-probability (nats)")
    return Figure("causes", "Why the score falls", "", [chart], media=Medium.ALL)


def test_parts_of_opposite_signs_stack_away_from_zero_in_print(bars):
    drawn = [container[1] for container in canvas_of(bars, []).axes[0].containers]
    spans = [sorted([patch.get_x(), patch.get_x() + patch.get_width()]) for patch in drawn]
    np.testing.assert_allclose(spans, [[-0.01, 0], [0, 0.02], [-0.015, -0.01]])


def test_the_page_stacks_parts_by_sign_and_keeps_names_as_text(bars):
    spec = plotly_chart(bars.panels[0])
    assert spec["layout"]["barmode"] == "relative"
    assert [trace["x"][1] for trace in spec["data"][:3]] == [-0.01, 0.02, -0.005]
    assert spec["layout"]["yaxis"]["ticktext"][1] == "&lt;b&gt;L2H7"


def test_bars_in_the_terminal_are_to_scale_without_colour(bars):
    console = Console(file=StringIO(), width=80)
    print_section(Section("why", "Why", [bars]), console)
    lines = console.file.getvalue().splitlines()
    first, second, third = (line for line in lines if "[" in line)
    assert max(map(len, lines)) <= 80
    assert first.index("|") == second.index("|") == third.index("|")
    assert first.count("▒") == pytest.approx(2 * first.count("█"), abs=1)
    assert "░█" in second and "█|▒" in second
    assert first.endswith("-0.0400 [-0.0450, -0.0350]")


def test_faded_rows_are_covered_in_print_and_on_the_page():
    blank = [[""] * 2] * 4
    axes = Axis("", ["en", "th", "sw", "de"]), Axis("", ["0", "1"])
    chart = Heatmap("", *axes, np.ones((4, 2)), Scale("", 1), blank, blank, faded={"th", "sw"})
    assert [(shape["y0"], shape["y1"]) for shape in plotly_chart(chart)["layout"]["shapes"]] == [(0.5, 2.5)]
    (veil,) = canvas_of(Figure("map", "", "", [chart]), []).axes[0].patches
    assert veil.get_height() == pytest.approx(veil.get_width())
