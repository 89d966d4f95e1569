"""`training.json`: what a fine-tuned model was trained on, and how."""

import json
from pathlib import Path
from typing import Any

from ablation_hooks.runs.files import read_versioned, require_keys, write_atomically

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
