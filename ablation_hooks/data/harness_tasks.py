"""What the harness's tasks are known to be: which are translations, which items belong together, and their metrics."""

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from ablation_hooks.data.gold import plain
from ablation_hooks.data.harness_names import place_of, stem
from ablation_hooks.data.registry import get_task

# By a task's benchmark, or its data set. XWinograd, MultiBLiMP and INCLUDE have other items in each language.
_TRANSLATED = {"xnli", "xcopa", "xstorycloze", "xstory_cloze", "paws", "paws-x", "belebele", "sib", "xquad", "mgsm"}
_TRANSLATED |= {"afrixnli", "afrimmlu", "afrimgsm", "global_mmlu", "global_mmlu_full", "mmmlu", "openai_mmlu", "m_mmlu"}
_TRANSLATED |= {"mmlu_prox", "mmlu_prox_lite", "arc", "arc_challenge_mt", "hellaswag", "truthfulqa-multi"}
_TRANSLATED |= {"global-piqa-parallel", "lambada_openai_mt", "lambada_openai_mt_stablelm"}
ID_FIELDS = ("id", "idx", "story_id", "sample_id", "link")
PASSAGE_FIELDS = {"belebele": "link", "xquad": "context"}
"""By benchmark: the field that the questions about one passage share."""

PER_UNIT = {
    "perplexity": ("log_perplexity", "nats", 1),
    "word_perplexity": ("log_word_perplexity", "nats per word", 1),
    "byte_perplexity": ("log_byte_perplexity", "nats per byte", 1),
    "bits_per_byte": ("bits_per_byte", "", math.log(2)),
}
"""By the harness's metric: the mean that it is a function of, its unit, and what divides a negative log-likelihood."""


def id_of(document: Mapping[str, Any], field: str) -> str:
    """Belebele numbers the questions about each passage."""
    value = plain(document.get(field))
    return f"{value}#{plain(document.get('question_number'))}" if field == "link" and value else value


def _translated_as(config: Mapping[str, Any]) -> set[str]:
    # XNLI's and PAWS-X's training splits are no translations row by row that anyone vouches for.
    if (config.get("test_split") or config.get("validation_split")) == "train":
        return set()
    place = place_of(config["task"])
    # English ARC and HellaSwag are no translations of their other subsets.
    named = {place.benchmark} if place.code else {stem(config["task"])} - {"arc", "hellaswag"}
    return {*named, *{PurePath(str(config.get("dataset_path"))).name} - {"arc", "hellaswag"}} & _TRANSLATED


def are_translations(configs: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the languages are meant to hold the same items."""
    declared = [(config.get("metadata") or {}).get("parallel") for config in configs]
    if any(each is not None for each in declared):
        return all(each is True for each in declared)
    return bool(set.intersection(*map(_translated_as, configs)))


def cluster_size(config: Mapping[str, Any], among: Sequence[str] = ("xnli", "afrixnli")) -> int:
    """XNLI's rows come in threes that share a premise."""
    return get_task("xnli").cluster_size if _translated_as(config) & set(among) else 1
