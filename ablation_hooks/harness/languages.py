"""Which items the harness's tasks share, as languages of one sweep, and which depend on each other."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from ablation_hooks.data.harness_names import Pool
from ablation_hooks.data.harness_tasks import ID_FIELDS, PASSAGE_FIELDS, are_translations, cluster_size, id_of
from ablation_hooks.data.parallel import Items, Pairing, pairing
from ablation_hooks.digests import digest
from ablation_hooks.harness.documents import Document


def split_of(task: Any) -> str:
    return task.config.test_split or task.config.validation_split


def parts(pool: Pool, documents: Sequence[Document]) -> list[str]:
    """Each document's subject or prompt."""
    return [place.part for place, own in zip(pool.tasks.values(), _by_task(documents), strict=True) for _ in own]


def pairing_of(pools: Mapping[str, Pool], documents: Mapping[str, Sequence[Document]]) -> Pairing:
    """By the documents' ids if they have any, since a task may drop other rows in each language, as PAWS-X's do."""
    alignments = {key: digest([each.gold for each in own]) for key, own in documents.items()}
    configs = [vars(own[0].task.config) for every in documents.values() for own in _by_task(every)]
    subjects = [{place.subject for place in pool.tasks.values()} for pool in pools.values()]
    if not are_translations(configs) or not set.intersection(*subjects):
        return pairing(dict.fromkeys(pools), alignments)
    is_pooled = any(len(pool.tasks) > 1 for pool in pools.values())
    prefixes = {key: [f"{part}/" * is_pooled for part in parts(pools[key], own)] for key, own in documents.items()}
    ids = _shared_ids(documents, prefixes)
    claims = {}
    for key, own in documents.items():
        rows = np.array([each.instances[0].doc_id for each in own])
        claims[key] = Items(
            np.array(ids[key]) if ids else np.char.add(prefixes[key], rows.astype(str)) if is_pooled else rows,
            np.array([str(each.gold) for each in own]),
            np.array([[sum(map(len, each.texts))] for each in own]),
            is_declared=True,
            rows=None if ids else len(own),
        )
    return pairing(claims, alignments)


def clusters(pool: Pool, documents: Sequence[Document]) -> np.ndarray:
    """Questions about one passage or premise are a cluster, and so is one item under several prompts."""
    starts: dict[str, int] = {}
    found: list[np.ndarray] = []
    for place, own in zip(pool.tasks.values(), _by_task(documents), strict=True):
        numbers = np.arange(len(own)) // cluster_size(vars(own[0].task.config))
        if (field := PASSAGE_FIELDS.get(place.benchmark)) and field in own[0].fields:
            # Links are the same in every language, and the order of Belebele's rows need not be.
            numbers = pd.factorize(pd.Series([each.fields[field] for each in own]), sort=field == "link")[0]
        after = max((int(each.max()) + 1 for each in found), default=0)
        found.append(numbers + starts.setdefault(place.subject, after))
    return np.concatenate(found)


def _by_task(documents: Sequence[Document]) -> list[list[Document]]:
    return [list(own) for _, own in groupby(documents, lambda each: id(each.task))]


def _shared_ids(
    documents: Mapping[str, Sequence[Document]], prefixes: Mapping[str, Sequence[str]]
) -> dict[str, list[str]] | None:
    for field in ID_FIELDS:
        plain = {key: [id_of(each.fields, field) for each in own] for key, own in documents.items()}
        ids = {key: list(map(str.__add__, prefixes[key], own)) for key, own in plain.items()}
        is_whole = all(all(plain[key]) and len(set(own)) == len(own) for key, own in ids.items())
        if is_whole and set.intersection(*map(set, ids.values())):
            return ids
    return None
