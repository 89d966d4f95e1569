"""What the reports' builders share: a page from its template, and figures through the package's own drawing."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jinja2
import pandas as pd
from restore import require

from ablation_hooks.report.document import Figure
from ablation_hooks.report.render.print_figures import draw
from ablation_hooks.report.rows import records, where
from ablation_hooks.report.wording import COUNT, PERCENT, SHARE, Unit, listed

REPORTS = Path(__file__).parent


def numbers_of(run: Path) -> SimpleNamespace:
    """A run's report.json, with each table as a DataFrame under its own name."""
    require(run / "report.json")
    numbers = json.loads((run / "report.json").read_bytes())
    return SimpleNamespace(**numbers | {name: pd.DataFrame(rows) for name, rows in numbers["tables"].items()})


def filled(folder: Path, **values: Any) -> str:
    """The folder's README.md.j2. There, `claim(...)` stops the build if the runs no longer bear a sentence out."""
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"count": COUNT, "percent": PERCENT, "listed": listed, "interval": _interval}
    shared: dict[str, Any] = {"row": row, "records": records, "where": where, "claim": _claim}
    shared |= {"PERCENT": PERCENT, "SHARE": SHARE, "POINTS": Unit(1, 100, signed=True), "NATS": Unit(2, signed=True)}
    return environment.from_string((folder / "README.md.j2").read_text("utf-8")).render(shared | values)


def write_page(folder: Path, page: str) -> None:
    (folder / "README.md").write_text(page, "utf-8")


def write_figures(folder: Path, figures: list[Figure]) -> None:
    for figure in figures:
        (folder / f"{figure.name}.png").write_bytes(draw(figure)["png"])


def copy_from_runs(folder: Path, files: dict[str, str]) -> None:
    """Git ignores runs/, so what a page shows or links of it is kept beside the page."""
    for name, source in files.items():
        shutil.copyfile(folder / "runs" / source, folder / name)


def row(table: Any, **keys: Any) -> Any:
    (only,) = records(table, **keys)
    return only


def _interval(record: Any, unit: Unit = PERCENT, key: str = "accuracy", prefix: str = "") -> str:
    prefix = f"{key}_" if f"{key}_low" in record else prefix
    return unit.with_interval(record[key], record[f"{prefix}low"], record[f"{prefix}high"])


def _claim(holds: bool) -> str:
    if not holds:
        raise ValueError("The runs no longer bear out the sentence at this line of the template. Rewrite it.")
    return ""
