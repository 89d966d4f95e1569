"""Which items the harness's tasks share, as languages of one sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ablation_hooks.data.gold import plain
from ablation_hooks.data.harness_tasks import ID_FIELDS, are_translations, cluster_size
from ablation_hooks.data.parallel import Items, Pairing, pairing
from ablation_hooks.digests import digest
from ablation_hooks.harness.questions import Question


def split_of(task: Any) -> str:
    return task.config.test_split or task.config.validation_split


def pairing_of(tasks: Mapping[str, Any], questions: Mapping[str, Sequence[Question]]) -> Pairing:
    """By the documents' ids if they have any, since a task may drop other rows in each language, as PAWS-X's do."""
    alignments = {key: digest([question.gold for question in own]) for key, own in questions.items()}
    if not are_translations([vars(task.config) for task in tasks.values()]):
        return pairing(dict.fromkeys(tasks), alignments)
    ids = _shared_ids(questions)
    claims = {
        key: Items(
            np.array(ids[key]) if ids else np.arange(len(own)),
            np.array([str(question.gold) for question in own]),
            np.array([[sum(len(text) for each in question.instances for text in each.args)] for question in own]),
            is_declared=True,
            rows=None if ids else len(own),
        )
        for key, own in questions.items()
    }
    return pairing(claims, alignments)


def _shared_ids(questions: Mapping[str, Sequence[Question]]) -> dict[str, list[str]] | None:
    for field in ID_FIELDS:
        ids = {key: [plain(each.instances[0].doc.get(field)) for each in own] for key, own in questions.items()}
        if all(len(set(own) - {""}) == len(own) for own in ids.values()) and set.intersection(*map(set, ids.values())):
            return ids
    return None


def clusters(task: Any, size: int) -> np.ndarray:
    return np.arange(size) // cluster_size(vars(task.config))
