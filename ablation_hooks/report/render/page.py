"""A document as one HTML file that holds its own styles, scripts and data."""

import json
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from ablation_hooks.report.charts import ink_on
from ablation_hooks.report.document import Document, Explorer, Figure, Medium, Table
from ablation_hooks.report.render.data import jsonable
from ablation_hooks.report.render.page_charts import plotly_chart
from ablation_hooks.report.wording import printable

_FOLDED_ABOVE_ROWS = 20


def to_html(document: Document) -> str:
    sections = [(section, blocks) for section in document.sections if (blocks := section.shown_in(Medium.PAGE))]
    figures = {
        block.name: _views(block) for _, blocks in sections for block in blocks if isinstance(block, Figure | Explorer)
    }
    templates = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.tests |= {
        kind.__name__.lower(): lambda block, kind=kind: isinstance(block, kind) for kind in (Table, Figure, Explorer)
    }
    assets = files(__package__) / "assets"
    return templates.get_template("page.html").render(
        document=document,
        sections=sections,
        # No `<` may stand in a script element: `</script>` would end it.
        figures=json.dumps(jsonable(figures), ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"),
        style=(assets / "page.css").read_text("utf-8"),
        script=(assets / "page.js").read_text("utf-8"),
        plotly=get_plotlyjs(),
        folded_above=_FOLDED_ABOVE_ROWS,
        ink_on=ink_on,
        zip=zip,
    )


def _views(block: Figure | Explorer) -> dict[str, Any]:
    """Keyed by the positions of the chosen options, joined by commas."""
    if isinstance(block, Figure):
        return {"": _view(block)}
    options = list(block.options().values())
    return {
        ",".join(str(choices.index(choice)) for choices, choice in zip(options, key, strict=True)): _view(figure)
        for key, figure in block.views.items()
    }


def _view(figure: Figure) -> dict[str, Any]:
    return {
        "title": printable(figure.title),
        "caption": printable(f"{figure.caption} {figure.key}".strip()),
        "panels": [plotly_chart(panel) for panel in figure.panels],
    }
