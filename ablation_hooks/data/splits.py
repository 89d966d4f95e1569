"""One language's examples of a classification task."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import datasets
import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ablation_hooks.data.definition import TaskConfig
from ablation_hooks.data.formats import KEPT
from ablation_hooks.data.gold import NO_GOLD
from ablation_hooks.data.keeping import kept
from ablation_hooks.data.parallel import Items, Pairing, is_patterned, mismatch, pairing
from ablation_hooks.data.rows import Rows
from ablation_hooks.data.sources import Source, chosen_from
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
    """Of what translations share. None where nothing says that the items are any. `pairing_of` has the last word."""
    unlabelled: int
    """The rows that were left out, for want of a gold label."""
    numbered: bool
    """Whether the data gave its labels as bare numbers."""
    warnings: Sequence[str]
    notes: Sequence[str]
    """Which files were read, where that is not plain."""
    kept: pd.DataFrame | None = None
    """The columns that the task keeps, with a row for each item."""
    claim: Items | None = None
    """What says that its items are those of other languages, if anything does."""

    def columns(self, items: Sequence[int]) -> list[list[str]]:
        """The tokenizer's arguments for these items."""
        return list(self.texts[list(items)].values())


def read_split(task: TaskConfig, split: str, language: str, source: Source) -> Split:
    """`source` is what `locate` gave for the language."""
    every = source.rows(language)
    left_out = every.about["label"] == NO_GOLD
    if left_out.all():
        raise UserError(f"{source.data} has no gold label in the {split} split of {language}. Choose another --split.")
    rows, clusters, claim, alignment = _lined_up(source, language, every)
    warnings = (
        _block_warnings(task, rows, clusters, language) if claim and claim.rows and not has_clusters(rows) else []
    )
    if claim and alignment and not source.on_hub and (claim.rows is None or is_patterned(claim.labels)):
        alignment = _against_first(source, language, claim, alignment)
    if left_out.any():
        warnings.append(
            f"{left_out.sum():,} of {len(left_out):,} rows in {language} have no gold label, and are left out. "
            f"{every.place(left_out)} is the first."
        )
    if (empty := rows.about["empty"]).any():
        warnings.append(f"{empty.sum():,} rows in {language} have an empty text. {rows.place(empty)} is the first.")
    labels = rows.about["label"].to_numpy()
    fingerprint = digest(labels.tolist())
    for batch in rows.texts.iter(batch_size=1000):
        fingerprint = digest(fingerprint, [text.encode() for name in task.texts for text in batch[name]])
    numbered = bool(rows.about["numbered"].any())
    warnings = [*source.warnings, *warnings]
    unlabelled, columns = int(left_out.sum()), _kept(task, rows)
    return Split(
        rows.texts,
        labels,
        clusters,
        fingerprint,
        alignment,
        unlabelled,
        numbered,
        warnings,
        source.notes,
        columns,
        claim,
    )


def read_languages(source: Source, languages: Sequence[str]) -> dict[str, Split]:
    """With no language named, all that the data has."""
    return {code: read_split(source.task, source.split, code, source) for code in chosen_from(source, languages)}


def _lined_up(source: Source, language: str, every: Rows) -> tuple[Rows, np.ndarray, Items | None, str | None]:
    """The labelled rows in the order of their items, their clusters, and what they claim to share with others."""
    task, rows = source.task, labelled(every)
    # The data's own columns go before the task's word.
    has_ids = "id" in rows.about and rows.about["id"].ne("").any() and len(source.languages) > 1
    if has_ids and (joined := source.alignment):
        order = np.argsort(joined.items[language])
        rows, places = rows.take(order), joined.items[language][order]
        clusters, size, by_row = joined.clusters[places], len(joined.clusters), False
    elif source.is_parallel_by_row(language):
        places, size, by_row = np.flatnonzero(every.about["label"] != NO_GOLD), len(every.about), True
        clusters = own_clusters(task, rows) if has_clusters(rows) else places // task.cluster_size
        if has_ids:
            return rows, clusters, None, None
    else:
        return rows, own_clusters(task, rows), None, None
    labels = rows.about["label"].to_numpy()
    is_declared = source.split in task.parallel_splits and (source.on_hub or not task.parallel_files)
    of_labels = digest(labels.tolist())
    alignment = of_labels if len(places) == size else digest(of_labels, places.tolist())
    return rows, clusters, Items(places, labels, _lengths(rows.texts), is_declared, size if by_row else None), alignment


def _against_first(source: Source, language: str, claim: Items, alignment: str) -> str:
    """A run may gain its languages one at a time, so each is compared with the data's first, asked for or not."""
    first = source.languages[0]
    if language == first:
        return alignment
    with suppress(UserError):
        _, _, theirs, shared = _lined_up(source, first, source.rows(first))
        if theirs and shared and np.array_equal(theirs.keys, claim.keys) and not mismatch(theirs, claim):
            return shared
    return digest(alignment, language)


def pairing_of(splits: Mapping[str, Split]) -> Pairing:
    alignments = {code: split.alignment or digest(split.labels.tolist()) for code, split in splits.items()}
    return pairing({code: split.claim for code, split in splits.items()}, alignments)


def are_parallel(splits: Mapping[str, Split]) -> bool:
    return pairing_of(splits).parallel


def data_warnings(splits: Mapping[str, Split]) -> list[str]:
    """What the user should know of these languages' rows, and of how they line up."""
    warnings = list(dict.fromkeys(warning for split in splits.values() for warning in split.warnings))
    (name, first), *others = splits.items()
    if warning := pairing_of(splits).warning:
        warnings.append(warning)
    alike = [code for code, split in others if not first.claim and not split.claim and _look_alike(first, split)]
    # Where ids could not join the rows, that has been said with its cause.
    if alike and not any("as translations" in warning for warning in warnings):
        warnings.append(
            f"The labels of {name}, {', '.join(alike)} are alike row by row, but nothing says that the rows are "
            "translations. If they are, give them an id column that they share."
        )
    return warnings


def data_notes(splits: Iterable[Split]) -> list[str]:
    return list(dict.fromkeys(note for split in splits for note in split.notes))


def _lengths(texts: datasets.Dataset) -> np.ndarray:
    return np.column_stack([pc.utf8_length(column).to_numpy() for column in texts.with_format("arrow")[:].columns])


def _look_alike(first: Split, second: Split) -> bool:
    if len(first.labels) < _LONG_ENOUGH_TO_TELL or not np.array_equal(first.labels, second.labels):
        return False
    return not mismatch(
        *(Items(np.arange(len(each.labels)), each.labels, _lengths(each.texts)) for each in (first, second))
    )


def _kept(task: TaskConfig, rows: Rows) -> pd.DataFrame | None:
    if not task.keep:
        return None
    texts = [" ".join(row) for row in zip(*rows.texts.to_dict().values(), strict=True)]
    return pd.DataFrame(kept({name: rows.about[KEPT + name].tolist() for name in task.keep}, texts))


def _block_warnings(task: TaskConfig, rows: Rows, clusters: np.ndarray, language: str) -> list[str]:
    if task.cluster_size == 1:
        return []
    strays = pd.Series(clusters).groupby(first_texts(task, rows)).transform("first") != clusters
    if strays.mean() <= _MOST_STRAYS:
        return []
    return [
        f"{task.task} takes {task.cluster_size} rows in a row for a cluster, but in {language} {strays.sum():,} rows "
        f"share their {task.texts[0]} with another, so intervals may be too narrow. Add a "
        f"`{task.cluster}` column, or restore the order of the rows."
    ]
