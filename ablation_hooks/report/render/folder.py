"""A document as files: report.html, report.json, figures/ and tables/."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ablation_hooks.errors import UserError
from ablation_hooks.report.document import Document, Table
from ablation_hooks.report.render.data import to_csv, to_json
from ablation_hooks.report.render.latex import to_latex
from ablation_hooks.report.render.page import to_html
from ablation_hooks.report.render.print_figures import draw

PAGE = "report.html"
NUMBERS = "report.json"
_OWN_FILE = re.compile(r"figures/[\w-]+\.(pdf|png)|tables/[\w-]+\.(csv|tex)")


def write_folder(document: Document, numbers: Mapping[str, Any], folder: Path) -> None:
    """Replaces an earlier report whole, so that no stale figure lies among fresh ones. Other files stay."""
    files = {PAGE: _encoded(to_html(document))}
    for part in document.files():
        if isinstance(part, Table):
            files[f"tables/{part.name}.csv"] = _encoded(to_csv(part, document.stamps))
            files[f"tables/{part.name}.tex"] = _encoded(to_latex(part, document.stamps))
        else:
            files |= {f"figures/{part.name}.{suffix}": data for suffix, data in draw(part, document.stamps).items()}
    # First, so that its list of files is there to clean up by if the writing is cut short.
    files = {NUMBERS: _encoded(to_json({**numbers, "files": sorted(files)}))} | files
    try:
        for name in _earlier_files(folder):
            (folder / name).unlink(missing_ok=True)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot write {error.filename or folder}: {error.strerror}. Choose another --out.") from error


def _earlier_files(folder: Path) -> list[str]:
    try:
        return [name for name in json.loads((folder / NUMBERS).read_bytes())["files"] if _OWN_FILE.fullmatch(name)]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _encoded(text: str) -> bytes:
    # A path that is not valid UTF-8 reaches us with surrogates in it.
    return text.encode("utf-8", "replace")
