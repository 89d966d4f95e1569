"""One language's examples of a classification task, read through `datasets`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd

from ablation_hooks.hooks.digests import digest
from ablation_hooks.hooks.errors import UserError, first_line
from ablation_hooks.tasks.registry import Task


@dataclass(frozen=True)
class Split:
    texts: datasets.Dataset
    """The task's text columns, left on disk."""
    labels: np.ndarray
    """Indices into the task's labels."""
    clusters: np.ndarray
    digest: str

    def columns(self, items: Sequence[int]) -> list[list[str]]:
        """The tokenizer's arguments for these items."""
        return list(self.texts[list(items)].values())


def read_split(task: Task, split: str, language: str, files: Sequence[Path]) -> Split:
    """From `files`, or with none from the hub."""
    where = str(files[0]) if files else f"{task.data} ({language}, {split})"
    try:
        if files:
            paths = [path.name for path in files]
            rows = datasets.load_dataset(str(files[0].parent.resolve()), data_files={split: paths}, split=split)
        else:
            rows = datasets.load_dataset(task.data, language, split=split)
    except Exception as error:
        cure = "Mend or replace the file" if files else "Check the network, or give --data a copy of its folder"
        raise UserError(f"Cannot read {where}: {first_line(error.__cause__ or error)}. {cure}.") from error
    if missing := [name for name in [*task.texts, task.label] if name not in rows.column_names]:
        raise UserError(f"{where} has no column {missing[0]!r}. It needs {', '.join([*task.texts, task.label])}.")
    labels = _labels(task, rows, where)
    texts = rows.select_columns(task.texts)
    fingerprint = digest(labels.tolist())
    first_texts: list[int] = []
    for batch in texts.iter(batch_size=1000):
        for offset, example in enumerate(zip(*batch.values(), strict=True)):
            if not all(isinstance(text, str) for text in example):
                raise UserError(f"Item {len(first_texts) + offset} of {where} lacks a text. Mend or remove the row.")
        fingerprint = digest(fingerprint, [text.encode() for name in task.texts for text in batch[name]])
        first_texts += map(hash, batch[task.texts[0]])
    if split in task.parallel_splits:
        return Split(texts, labels, np.arange(len(labels)) // task.cluster_size, fingerprint)
    return Split(texts, labels, pd.factorize(np.array(first_texts))[0], fingerprint)


def _labels(task: Task, rows: datasets.Dataset, where: str) -> np.ndarray:
    """A number means what the file's own class names say, or without those the task's order."""
    names = dict(enumerate(getattr(rows.features[task.label], "names", task.labels)))
    values: list[Any] = [value if isinstance(value, Hashable) else str(value) for value in rows[task.label][:]]
    known = {value: task.canonical_label(str(names.get(value, value))) for value in set(values)}
    for item, value in enumerate(values):
        if known[value] is None:
            raise UserError(
                f"Item {item} of {where} has the label {value!r}. "
                f"Every row needs one of {', '.join(task.labels)}, or its number from 0."
            )
    return np.array([task.labels.index(str(known[value])) for value in values])
