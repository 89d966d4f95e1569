"""The Winograd study as a document, and as report.json."""

from typing import Any

import pandas as pd

from ablation_hooks.report import columns
from ablation_hooks.report.document import Block, Document, Section, Table
from ablation_hooks.report.provenance import settings_section
from ablation_hooks.report.wording import COUNT, counted, listed
from ablation_hooks.studies.winograd.report import ablation, answer, baselines, heads, probes
from ablation_hooks.studies.winograd.results import WinogradResults

_FEW_ROWS = 100


def document(results: WinogradResults) -> Document:
    languages = results.languages
    parts: list[Any] = [heads, probes, baselines]
    parts += [ablation] * (results.ablation is not None) + [answer] * (results.answer is not None)
    study = {key: results.manifest[key] for key in ("settings", "identity", "versions")}
    return Document(
        f"Winograd heads of {results.model}",
        f"{COUNT(languages['used'].sum())} of {counted(languages['rows'].sum(), 'row')} used, in "
        f"{listed(languages['language'])}. After Tikhonov and Ryabinin (2021).",
        _warnings(results),
        [sentence for part in parts for sentence in part.findings(results)],
        [
            _data(results),
            *(part.section(results) for part in parts),
            settings_section({"study": study | {"masked-LM precision": results.precision}}),
        ],
        _warnings(results),
    )


def numbers(results: WinogradResults) -> dict[str, Any]:
    tables = {name: value for name, value in vars(results).items() if isinstance(value, pd.DataFrame)}
    about = {name: getattr(results, name) for name in ("model", "source", "precision", "manifest")}
    return about | {"tables": {"ablation": None, **tables}}


def _warnings(results: WinogradResults) -> list[str]:
    languages, warnings = results.languages, []
    if lost := languages["rows"].sum() - languages["used"].sum():
        warnings.append(f"Counted out: {counted(lost, 'row')}. tables/counted_out.csv has each one's line and reason.")
    small = languages[languages["used"].between(1, _FEW_ROWS - 1)]
    if len(small):
        sizes = listed(f"{code} ({count})" for code, count in zip(small["language"], small["used"], strict=True))
        warnings.append(f"Few rows in {sizes}: read their intervals, not their accuracies.")
    trained = results.transfer["train"].unique()
    if untrained := [code for code in small["language"] if code not in trained]:
        warnings.append(f"Too few rows to train on in {listed(untrained)}: they are only tested, and choose no heads.")
    if len(trained) == 1:
        warnings.append(f"Only {trained[0]} chooses heads, so the strict protocol has no top heads to test on it.")
    return warnings


def _data(results: WinogradResults) -> Section:
    shown = [
        columns.text("Language", "language"),
        *(columns.number(key.capitalize(), key, COUNT) for key in ("rows", "used", "groups")),
    ]
    note = (
        "A group is a schema's twins and their known translations. Intervals (95%) are clustered by group. They cover "
        "the drawing of test rows, and not that of training rows or random heads."
    )
    blocks: list[Block] = [Table("languages", "Data", note, results.languages, shown)]
    if len(results.counted_out):
        reasons = results.counted_out.groupby("reason", as_index=False)["line"].agg(["size", "min"])
        shown = [
            columns.text("Because", "reason"),
            columns.number("Lines", "size", COUNT),
            columns.number("First", "min", COUNT),
        ]
        blocks.append(Table("counted_out", "Counted out", "", reasons, shown, results.counted_out))
    return Section("data", "Data", blocks)
