"""What the harness's tasks are known to be, by their names and configs: their languages, and which are translations."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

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
ID_FIELDS = ("id", "idx", "story_id")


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


def _translated_as(config: Mapping[str, Any]) -> set[str]:
    # XNLI's and PAWS-X's training splits are no translations row by row that anyone vouches for.
    if (config.get("test_split") or config.get("validation_split")) == "train":
        return set()
    return {stem(config["task"]), PurePath(str(config.get("dataset_path"))).name} & _TRANSLATED


def are_translations(configs: Sequence[Mapping[str, Any]]) -> bool:
    """Whether row i is meant to be one item in all."""
    declared = [(config.get("metadata") or {}).get("parallel") for config in configs]
    if any(each is not None for each in declared):
        return all(each is True for each in declared)
    return bool(set.intersection(*map(_translated_as, configs)))


def cluster_size(config: Mapping[str, Any]) -> int:
    """XNLI's rows come in threes that share a premise; other tasks' items count as independent."""
    return _XNLI.cluster_size if "xnli" in _translated_as(config) else 1
