"""Which of the harness's tasks stand for languages, and which of those share their items."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from ablation_hooks.data.gold import plain
from ablation_hooks.data.parallel import Items, Pairing, pairing
from ablation_hooks.data.registry import get_task
from ablation_hooks.digests import digest
from ablation_hooks.harness.questions import Question

_XNLI = get_task("xnli")
# Those of XCOPA, XStoryCloze, XWinograd and PAWS-X that XNLI lacks.
_OTHERS = {
    "et": ("Estonian", "Uralic", "Finnic", "Latin"),
    "eu": ("Basque", "Basque", "Basque", "Latin"),
    "ht": ("Haitian Creole", "Creole", "French-based", "Latin"),
    "id": ("Indonesian", "Austronesian", "Malayo-Polynesian", "Latin"),
    "it": ("Italian", "Indo-European", "Romance", "Latin"),
    "ja": ("Japanese", "Japonic", "Japanese", "Japanese"),
    "ko": ("Korean", "Koreanic", "Korean", "Hangul"),
    "my": ("Burmese", "Sino-Tibetan", "Lolo-Burmese", "Myanmar"),
    "pt": ("Portuguese", "Indo-European", "Romance", "Latin"),
    "qu": ("Quechua", "Quechuan", "Southern Quechua", "Latin"),
    "ta": ("Tamil", "Dravidian", "South Dravidian", "Tamil"),
    "te": ("Telugu", "Dravidian", "South-Central Dravidian", "Telugu"),
}
LANGUAGES = _XNLI.languages | {
    code: dict(zip(("name", "family", "branch", "script"), groups, strict=True)) for code, groups in _OTHERS.items()
}
ALIASES = {"jp": "ja"}

# By the stem of a task's name, or its data set's. XWinograd is absent: each language has sentences of its own.
_TRANSLATED = {"xnli", "xcopa", "xstorycloze", "xstory_cloze", "paws", "paws-x"}
_ID_FIELDS = ("id", "idx", "story_id")


def stem(name: str) -> str:
    return name.rpartition("::")[2].rpartition("_")[0]


def language_keys(names: Sequence[str]) -> dict[str, str]:
    """Each task's key in the run: `de` for `xnli_de` unless another task is German too, or else the task's name."""
    endings = {name: name.rpartition("_")[2] if stem(name) else "" for name in names}
    codes = {name: ALIASES.get(ending, ending) for name, ending in endings.items()}
    claims = Counter(codes.values())
    return {name: code if code in LANGUAGES and claims[code] == 1 else _own_key(name) for name, code in codes.items()}


def _own_key(name: str) -> str:
    # Reports keep `all` for the languages pooled.
    return f"task_{name}" if name.casefold() == "all" else re.sub(r"[^\w.-]+", "_", name)


def split_of(task: Any) -> str:
    return task.config.test_split or task.config.validation_split


def _translated_as(task: Any) -> set[str]:
    # XNLI's and PAWS-X's training splits are no translations row by row that anyone vouches for.
    if split_of(task) == "train":
        return set()
    return {stem(task.config.task), PurePath(str(task.config.dataset_path)).name} & _TRANSLATED


def _are_translations(tasks: Sequence[Any]) -> bool:
    """Whether row i is meant to be one item in all."""
    declared = [(task.config.metadata or {}).get("parallel") for task in tasks]
    if any(each is not None for each in declared):
        return all(each is True for each in declared)
    return bool(set.intersection(*map(_translated_as, tasks)))


def pairing_of(tasks: Mapping[str, Any], questions: Mapping[str, Sequence[Question]]) -> Pairing:
    """By the documents' ids if they have any, since a task may drop other rows in each language, as PAWS-X's do."""
    alignments = {key: digest([question.gold for question in own]) for key, own in questions.items()}
    if not _are_translations(list(tasks.values())):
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
    for field in _ID_FIELDS:
        ids = {key: [plain(each.instances[0].doc.get(field)) for each in own] for key, own in questions.items()}
        if all(len(set(own) - {""}) == len(own) for own in ids.values()) and set.intersection(*map(set, ids.values())):
            return ids
    return None


def clusters(task: Any, size: int) -> np.ndarray:
    """XNLI's rows come in threes that share a premise; other tasks' items count as independent."""
    return np.arange(size) // (_XNLI.cluster_size if "xnli" in _translated_as(task) else 1)
