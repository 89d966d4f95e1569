"""Which of the harness's tasks stand for languages, and which of those share their items."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from ablation_hooks.data.registry import get_task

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


def are_translations(tasks: Sequence[Any]) -> bool:
    """Whether row i is meant to be one item in all. The run also asks that the rows' gold answers agree."""
    declared = [(task.config.metadata or {}).get("parallel") for task in tasks]
    if any(each is not None for each in declared):
        return all(each is True for each in declared)
    return bool(set.intersection(*map(_translated_as, tasks)))


def clusters(task: Any, size: int) -> np.ndarray:
    """XNLI's rows come in threes that share a premise; other tasks' items count as independent."""
    return np.arange(size) // (_XNLI.cluster_size if "xnli" in _translated_as(task) else 1)
