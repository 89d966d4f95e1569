"""A pruning as a document, and as report.json."""

from typing import Any

import pandas as pd

from ablation_hooks.pruning.report import across, chosen, curves, scores
from ablation_hooks.pruning.report.words import order_in_words
from ablation_hooks.pruning.results import Pruning
from ablation_hooks.report.document import Document, Section
from ablation_hooks.report.provenance import settings_section
from ablation_hooks.report.wording import counted


def document(result: Pruning) -> Document:
    settings, tested = result.settings, result.examples["test"]
    parts = {
        "model": ("The exported model", chosen),
        "curves": ("Accuracy as heads go", curves),
        "languages": ("Across languages", across),
        "scores": ("Scores", scores),
    }
    sections = [Section(name, title, part.blocks(result)) for name, (title, part) in parts.items()]
    return Document(
        f"Pruning {settings['model']}",
        f"Heads go by {order_in_words(result)}, on the validation split of {settings['task']}. Tested on "
        f"{counted(sum(tested.values()), 'example')} of its test split, in {counted(len(tested), 'language')}.",
        result.warnings,
        [finding for _, part in parts.values() for finding in part.findings(result)],
        [*(section for section in sections if section.blocks), settings_section({"pruning": settings})],
        result.warnings,
    )


def numbers(result: Pruning) -> dict[str, Any]:
    values = {name: value for name, value in vars(result).items() if name != "path"}
    tables = {name: values.pop(name) for name in list(values) if isinstance(values[name], pd.DataFrame)}
    return values | {"tables": tables}
