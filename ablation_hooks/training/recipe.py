"""The options of `ablate finetune`, and the published recipes. Needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ablation_hooks.errors import UserError, unknown
from ablation_hooks.options import DTYPES, Options, flag, names, option, switch

ALL = "all"
_UNCASED, _CASED = "google-bert/bert-base-multilingual-uncased", "google-bert/bert-base-multilingual-cased"
# Where a study searched, its preset is one point of the search. docs/training.md gives the ranges.
PRESETS: dict[str, dict[str, Any]] = {
    "michel": {"model": "google-bert/bert-base-uncased", "learning_rate": 2e-5, "epochs": 3},
    "google": {"model": _UNCASED, "learning_rate": 5e-5, "epochs": 2},
    "wu-dredze": {"model": _CASED, "learning_rate": 2e-5, "epochs": 3, "validate_on": "en"},
    "xtreme": {"model": _CASED, "learning_rate": 2e-5, "epochs": 5},
    "yang": {"model": _UNCASED, "learning_rate": 3e-5, "epochs": 3},
}
_FULL = {"full": True, "learning_rate": 2e-5, "dropout": None}


@dataclass
class Recipe(Options):
    model: str = option(_UNCASED, "NAME_OR_DIR", "the encoder to start from (default: uncased mBERT)")
    task: str = option("xnli", "NAME_OR_FILE", "a task's name (default: xnli) or YAML file")
    data: str | None = option(None, "PATH", "a folder, or one table (default: the task's data, from the hub)")
    languages: Sequence[str] = option(("en",), "en,de|all", "the languages to train on (default: en)")
    validate_on: Sequence[str] = option(
        (), "en,de|all", "the languages whose mean accuracy picks the best checkpoint (default: those trained on)"
    )
    preset: str | None = option(None, "NAME", f"a published recipe, which other options change: {', '.join(PRESETS)}")
    full: bool = switch("train all weights, not a LoRA adapter")
    rank: int = option(16, "N", "of the LoRA adapter (default: 16)", type=int)
    learning_rate: float = option(5e-4, "X", "at its peak (default: 5e-4, or 2e-5 with --full)", type=float)
    batch_size: int = option(32, "N", "examples in a step, over all processes (default: 32)", type=int)
    epochs: float = option(2.0, "X", "passes over the data; may be a fraction (default: 2)", type=float)
    warmup: float = option(0.1, "X", "the share of steps in which the learning rate rises (default: 0.1)", type=float)
    weight_decay: float = option(0.01, "X", "AdamW's (default: 0.01)", type=float)
    dropout: float | None = option(0.0, "X", "default: 0, or the model's own with --full", type=float)
    max_length: int = option(128, "N", "tokens to which an example is cut (default: 128)", type=int)
    limit: int | None = option(None, "N", "training examples in each language (default: all)", type=int)
    validation_limit: int | None = option(None, "N", "validation examples in each language (default: all)", type=int)
    validations: int = option(4, "N", "how often to validate, evenly over the training (default: 4)", type=int)
    seed: int = option(0, "N", "of the new weights, the sample, its order and dropout (default: 0)", type=int)
    dtype: str = option("auto", "auto|fp32|bf16", "auto is mixed precision where the device is fast at it")

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "preset" in given:
            if given["preset"] not in PRESETS:
                raise unknown("preset", given["preset"], PRESETS)
            given = {"full": True} | PRESETS[given["preset"]] | given
        if given.get("full") and "rank" in given:
            raise UserError("--rank is for LoRA, but --full and the presets train all weights. Leave one of them out.")
        return _FULL | given if given.get("full") else given

    def __post_init__(self) -> None:
        self._as_paths("task", "model", "data")
        self.languages, self.validate_on = (
            sorted({code.lower() for code in names(codes)}) for codes in (self.languages, self.validate_on)
        )
        if not self.languages:
            raise UserError("--languages names no language. Write, for example, en,de or all.")
        self._check_choices(dtype=DTYPES)
        self._check_whole(rank=1, batch_size=1, max_length=8, limit=1, validation_limit=1, validations=1, seed=0)
        self._check_positive("learning_rate", "epochs")
        for name in ("warmup", "weight_decay", "dropout"):
            if not 0 <= (getattr(self, name) or 0) < 1:
                raise UserError(f"{flag(name)} is {getattr(self, name)}. Give a number from 0 to below 1.")
