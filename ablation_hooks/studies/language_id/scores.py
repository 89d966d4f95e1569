"""What a study measured, and its file. Needs no torch."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ablation_hooks.studies.language_id.described import read_described, write_described

FILE_NAME = "scores.safetensors"
_KIND = "language-id scores"

WORDS = ("original", "translation", "random_template", "random_other", "third")
ELSEWHERE = ("translation_elsewhere", "random_other_elsewhere")
"""The same translation in sentences that hide other words, and those sentences' random words.

Translations are commoner words than a dictionary's, and could gain more for that reason alone, in any sentence.
"""


class Treatment(NamedTuple):
    intervention: str
    towards: int | None = None
    """A language's place in the pair."""


CONDITIONS = (
    Treatment("none"),
    Treatment("erase"),
    *(Treatment(name, towards) for name in ("push", "random", "random_same_step") for towards in (0, 1)),
)


@dataclass(frozen=True, eq=False)
class TrialScores:
    """The axes `condition` and `word` follow CONDITIONS and WORDS + ELSEWHERE."""

    description: dict[str, Any]
    """The settings, and an account of the data."""
    accuracy: np.ndarray
    """`[classifier, (accuracy, low, high)]`, on the validation words."""
    template: np.ndarray
    """`[trial]`, like `item` and `cluster`: see `Trial`."""
    item: np.ndarray
    cluster: np.ndarray
    logprob: np.ndarray
    """`[trial, condition, word]`: the mean over a word's subwords, and over the draws. NaN if there is no such word."""
    rank: np.ndarray
    """`[trial, condition]`: of the original word's likeliest subword at the first mask, from 1."""
    divergence: np.ndarray
    """`[trial, condition, language]`: KL(that language's unigrams ‖ the prediction at the first mask), in nats."""

    def save(self, folder: Path) -> None:
        arrays = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "description"}
        write_described(folder / FILE_NAME, _KIND, arrays, self.description)

    @classmethod
    def read(cls, folder: Path) -> "TrialScores":
        arrays, description = read_described(folder / FILE_NAME, _KIND)
        return cls(description, **arrays)
