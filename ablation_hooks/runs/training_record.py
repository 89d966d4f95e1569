"""`training.json`: what a fine-tuned model was trained on, and how."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ablation_hooks.runs.files import read_versioned, require_keys, write_atomically

if TYPE_CHECKING:
    from ablation_hooks.data.splits import Split

FORMAT = 1
FILE_NAME = "training.json"

Record = dict[str, Any]
"""
format         FORMAT
finished       whether the folder holds the model yet
task           its name
label_order    the task's labels, in the order of the model's outputs
new_classifier false if the base was a classifier already, and may have seen anything
trained_on     {language: {split, examples}}
validated_on   {language: examples}
premises       {trained, validated}: the clusters of the validation split that were used, in any language
recipe         the options of `ablate finetune`
fingerprints   weights (of the base), data {language/split: ...}
precision      "fp32", "bf16" or "fp16", as last used
history        [{step, loss, accuracy {language: ...}}], one for each validation
best_step      the step whose weights the folder holds
versions       {library: version}

An adapter trained by other means may have only the first eight.
"""

_WHAT = "a record of training"
_KEYS = {
    "finished": bool,
    "task": str,
    "label_order": list,
    "new_classifier": bool,
    "trained_on": dict,
    "validated_on": dict,
    "premises": {"trained": list, "validated": list},
}


def read_record(path: Path) -> Record:
    return read_versioned(path, FORMAT, _WHAT, _KEYS)


def read_to_resume(path: Path) -> Record:
    """With the keys that only `ablate finetune` needs, if it made the record."""
    record = read_record(path)
    if "recipe" in record:
        parts = {code: {"split": str, "examples": int} for code in record["trained_on"]}
        keys = {"recipe": dict, "fingerprints": {"weights": str, "data": dict}, "trained_on": parts}
        require_keys(path, _WHAT, record, keys | ({"history": list, "best_step": int} if record["finished"] else {}))
    return record


def write_record(folder: Path, record: Record) -> None:
    write_atomically(folder / FILE_NAME, json.dumps(record, ensure_ascii=False).encode() + b"\n")


def languages_seen(record: Record | None) -> list[str] | None:
    """Those that trained the model or picked its checkpoint; None where that is unknown."""
    if record is None or not record["new_classifier"]:
        return None
    return sorted({*record["trained_on"], *record["validated_on"]})


def reuse_warning(record: Record | None, task: str, split: str, data: Mapping[str, "Split"]) -> str | None:
    """A warning if scores on this data, which is by language, would flatter the model."""
    if record is None:
        return None
    digests = record.get("fingerprints", {}).get("data", {})
    if record["task"] == task and (warning := _split_warning(record, split, digests, data)):
        return f"{warning} Use --split test."
    # One file may serve as any split.
    if seen := [code for code, own in data.items() if own.digest in digests.values()]:
        return f"The model was fine-tuned with this very data in {', '.join(seen)}, so its scores here are too good."
    return None


def _split_warning(record: Record, split: str, digests: Mapping[str, str], data: Mapping[str, "Split"]) -> str | None:
    same = [digests[key] == own.digest for code, own in data.items() if (key := f"{code}/{split}") in digests]
    if split not in ("train", "validation") or (same and not any(same)):
        return None
    trained, validated = (record["premises"][use] for use in ("trained", "validated"))
    if split == "train" and not same:
        return "If this is the model's training data or a translation of it, its scores here are too good."
    if split == "train":
        use = "was trained on this split"
    elif not same and not any(_drawn_from(own.clusters, {*trained, *validated}) for own in data.values()):
        return None
    elif trained:
        use = f"was trained on {len(trained):,} premises of this split, in some language"
    elif validated:
        use = f"was picked for its accuracy on {len(validated):,} premises of this split"
    else:
        return None
    return f"The model {use}, so its scores here are too good."


def _drawn_from(clusters: Iterable[int], premises: set[int]) -> bool:
    """No fingerprint shows a translation. But the premises were drawn at random, so they reach near its end."""
    every = set(map(int, clusters))
    if not premises or not premises <= every:
        return False
    last = max(premises)
    return (sum(cluster <= last for cluster in every) / len(every)) ** len(premises) > 1e-3
