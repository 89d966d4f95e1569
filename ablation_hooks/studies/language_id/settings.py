"""The options of `ablate language-id`. Needs no torch."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ablation_hooks.errors import UserError
from ablation_hooks.options import DTYPES, Options, option, switch

COMMAND = "language-id"
ALPHA = 3.0
WHERE = (
    "The data is in github.com/venkatasg/multilingual-counterfactual-probing, and the dictionaries in "
    "github.com/facebookresearch/MUSE; docs/language-id.md gives the layout."
)
_MBERT = "google-bert/bert-base-multilingual-cased"


@dataclass
class LanguageIdSettings(Options):
    model: str = option(_MBERT, "NAME_OR_DIR", "a masked language model (default: cased mBERT)")
    data: str = option("", "FOLDER", f"holds monolingual/ or code-mixed/, masked/ and dictionaries/. {WHERE}")
    pair: str = option("", "en-es", "the two languages")
    code_mixed: bool = switch("train the classifiers on sentences that mix the two languages")
    templates: str | None = option(None, "FOLDER", "test on mLAMA's templates (mlama1.1), not on masked/")
    layer: int | None = option(None, "N", "whose output is pushed, counted from 0 (default: the last)", type=int)
    fit_layer: int | None = option(
        None, "N", "whose output trains the classifiers (default: --layer; the paper's code takes one less)", type=int
    )
    alpha: float = option(ALPHA, "X", "the strength of the push; 0 only erases (default: 3)", type=float)
    directions: int | None = option(None, "N", "how many to push along (default: 4, or 16 if code-mixed)", type=int)
    sentence: Sequence[str] = option(
        (),
        "TEXT",
        "show the top predictions for its [MASK], before and after the push; repeatable. "
        "With only --out beside it, takes that folder's directions",
        action="append",
    )
    limit: int | None = option(None, "N", "test sentences in each language (default: all)", type=int)
    train_limit: int | None = option(None, "N", "sentences to train and to validate on (default: all)", type=int)
    max_length: int = option(128, "N", "tokens to which a sentence is cut (default: 128)", type=int)
    seed: int = option(0, "N", "of the samples, the masking, the random words and directions (default: 0)", type=int)
    dtype: str = option("auto", "auto|fp32|bf16", "of the encoder's products; auto is bf16 where that is fast")

    def __post_init__(self) -> None:
        if not self.data or not self.pair:
            raise UserError(f"Give --data a folder, and --pair two of its languages, such as en-es. {WHERE}")
        self._as_paths("model", "data", "templates")
        self.sentence = [self.sentence] if isinstance(self.sentence, str) else list(self.sentence)
        codes = re.split(r"\s*[-_,]\s*", self.pair.strip().lower())
        if len(codes) != 2 or codes[0] == codes[1] or not all(re.fullmatch("[a-z]{2,3}", code) for code in codes):
            raise UserError(f"--pair is {self.pair!r}. Give the codes of two different languages, such as en-es.")
        self.pair = "-".join(codes)
        self.alpha = checked_alpha(self.alpha)
        self._check_choices(dtype=DTYPES)
        self._check_whole(directions=1, layer=0, fit_layer=0, limit=1, train_limit=2, max_length=8, seed=0)

    @property
    def languages(self) -> tuple[str, str]:
        first, second = self.pair.split("-")
        return first, second

    @property
    def direction_count(self) -> int:
        return self.directions or (16 if self.code_mixed else 4)


def checked_alpha(alpha: Any) -> float:
    if not isinstance(alpha, Real) or not 0 <= float(alpha) < math.inf:
        raise UserError(f"--alpha is {alpha!r}. Give a number, 0 or more: the language pushed towards sets the sign.")
    return float(alpha)
