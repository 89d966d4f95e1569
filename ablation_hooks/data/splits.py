"""One language's examples of a classification task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import datasets
import numpy as np
import pandas as pd

from ablation_hooks.data.definition import TaskConfig
from ablation_hooks.data.formats import KEPT
from ablation_hooks.data.gold import NO_GOLD
from ablation_hooks.data.keeping import kept
from ablation_hooks.data.rows import Rows
from ablation_hooks.data.sources import Source
from ablation_hooks.data.translations import first_texts, has_clusters, labelled, own_clusters
from ablation_hooks.digests import digest
from ablation_hooks.errors import UserError

_MOST_STRAYS = 0.1
_LONG_ENOUGH_TO_TELL = 20


@dataclass(frozen=True)
class Split:
    texts: datasets.Dataset
    """The task's text columns. Those of Parquet files and of the hub are left on disk."""
    labels: np.ndarray
    """Indices into the task's labels."""
    clusters: np.ndarray
    digest: str
    """Of the texts and labels, whatever file they came from."""
    alignment: str | None
    """Equal in languages whose items are translations of each other. None where nothing says that they are."""
    unlabelled: int
    """The rows that were left out, for want of a gold label."""
    numbered: bool
    """Whether the data gave its labels as bare numbers."""
    doubts: Sequence[str]
    notes: Sequence[str]
    """Which files were read, where that is not plain."""
    kept: pd.DataFrame | None = None
    """The columns that the task keeps, with a row for each item."""

    def columns(self, items: Sequence[int]) -> list[list[str]]:
        """The tokenizer's arguments for these items."""
        return list(self.texts[list(items)].values())


def read_split(task: TaskConfig, split: str, language: str, source: Source) -> Split:
    """`source` is what `locate` gave for the language."""
    every = source.rows(language)
    rows, left_out = labelled(every), every.about["label"] == NO_GOLD
    if not len(rows.about):
        raise UserError(f"{source.data} has no gold label in the {split} split of {language}. Choose another --split.")
    doubts, places, complete = [], None, True
    # The data's own columns go before the task's word.
    has_ids = "id" in rows.about and rows.about["id"].ne("").any() and len(source.languages) > 1
    if has_ids and (alignment := source.alignment):
        order = np.argsort(alignment.items[language])
        rows, places = rows.take(order), alignment.items[language][order]
        clusters, complete = alignment.clusters[places], len(places) == len(alignment.clusters)
    elif source.is_parallel_by_row(language):
        places, complete = None if has_ids else np.flatnonzero(~left_out), not left_out.any()
        if has_clusters(rows):
            clusters = own_clusters(task, rows)
        else:
            clusters = np.flatnonzero(~left_out) // task.cluster_size
            doubts += _block_doubts(task, rows, clusters, language)
    else:
        clusters = own_clusters(task, rows)
    if left_out.any():
        doubts.append(
            f"{left_out.sum():,} of {len(left_out):,} rows in {language} have no gold label, and are left out. "
            f"{every.place(left_out)} is the first."
        )
    if (empty := rows.about["empty"]).any():
        doubts.append(f"{empty.sum():,} rows in {language} have an empty text. {rows.place(empty)} is the first.")
    labels = rows.about["label"].to_numpy()
    fingerprint = digest(labels.tolist())
    shared = None if places is None else fingerprint if complete else digest(fingerprint, places.tolist())
    for batch in rows.texts.iter(batch_size=1000):
        fingerprint = digest(fingerprint, [text.encode() for name in task.texts for text in batch[name]])
    numbered = bool(rows.about["numbered"].any())
    doubts = [*source.doubts, *doubts]
    unlabelled, columns = int(left_out.sum()), _kept(task, rows)
    return Split(rows.texts, labels, clusters, fingerprint, shared, unlabelled, numbered, doubts, source.notes, columns)


def are_parallel(splits: Mapping[str, Split]) -> bool:
    alignments = {split.alignment for split in splits.values()}
    return len(alignments) == 1 and None not in alignments


def data_warnings(splits: Mapping[str, Split]) -> list[str]:
    """What the user should know of these languages' rows, and of how they line up."""
    doubts = list(dict.fromkeys(doubt for split in splits.values() for doubt in split.doubts))
    (name, first), *others = splits.items()
    if first.alignment and (apart := [code for code, split in others if split.alignment != first.alignment]):
        doubts.append(
            f"The items or labels of {', '.join(apart)} do not line up with those of {name}, so the languages do not "
            "count as parallel."
        )
    alike = [code for code, split in others if not split.alignment and np.array_equal(split.labels, first.labels)]
    if alike and not first.alignment and len(first.labels) >= _LONG_ENOUGH_TO_TELL:
        doubts.append(
            f"The labels of {name}, {', '.join(alike)} are alike row by row, but nothing says that the rows are "
            "translations. If they are, give them an id column that they share."
        )
    return doubts


def data_notes(splits: Iterable[Split]) -> list[str]:
    return list(dict.fromkeys(note for split in splits for note in split.notes))


def _kept(task: TaskConfig, rows: Rows) -> pd.DataFrame | None:
    if not task.keep:
        return None
    texts = [" ".join(row) for row in zip(*rows.texts.to_dict().values(), strict=True)]
    return pd.DataFrame(kept({name: rows.about[KEPT + name].tolist() for name in task.keep}, texts))


def _block_doubts(task: TaskConfig, rows: Rows, clusters: np.ndarray, language: str) -> list[str]:
    if task.cluster_size == 1:
        return []
    strays = pd.Series(clusters).groupby(first_texts(task, rows)).transform("first") != clusters
    if strays.mean() <= _MOST_STRAYS:
        return []
    return [
        f"{task.task} takes {task.cluster_size} rows in a row for a cluster, but in {language} {strays.sum():,} rows "
        f"share their {task.texts[0]} with another, so intervals may be too narrow. Give --data one table instead."
    ]
