"""`training.json`: what a fine-tuned model was trained on, and how."""

import json
from pathlib import Path
from typing import Any

from ablation_hooks.runs.files import read_versioned, write_atomically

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


def read_record(path: Path) -> Record:
    return read_versioned(path, FORMAT, "a record of training")


def write_record(folder: Path, record: Record) -> None:
    write_atomically(folder / FILE_NAME, json.dumps(record, ensure_ascii=False).encode() + b"\n")


def languages_seen(record: Record | None) -> list[str] | None:
    """Those that trained the model or picked its checkpoint; None where that is unknown."""
    if record is None or not record["new_classifier"]:
        return None
    return sorted({*record["trained_on"], *record["validated_on"]})


def reuse_warning(record: Record | None, task: str, split: str) -> str | None:
    """A warning if scores on this split would flatter the model."""
    if record is None or record["task"] != task or split not in ("train", "validation"):
        return None
    trained, validated = (len(record["premises"][use]) for use in ("trained", "validated"))
    if split == "train":
        use = "was trained on this split"
    elif trained:
        use = f"was trained on {trained:,} premises of this split, in some language"
    elif validated:
        use = f"was picked for its accuracy on {validated:,} premises of this split"
    else:
        return None
    return f"The model {use}, so its scores here are too good. Use --split test."
