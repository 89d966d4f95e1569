"""The keywords of `prune`, the flags of `ablate prune`, and their help. Needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from ablation_hooks.errors import UserError, unknown
from ablation_hooks.options import DTYPES, Options, flag, option, switch

METHODS = ("gradient", "ablation", "shapley", "random")
MEASURES = ("probability", "logprob", "accuracy")
NONE = "none"


@dataclass
class PruneSettings(Options):
    """A list may also be given as one string with commas."""

    out: str = option(
        "", "DIR", "the folder for the model and the report; the same command again resumes", required=True
    )
    task: str = option("xnli", "NAME_OR_FILE", "a task's name (default: xnli) or YAML file")
    data: str | None = option(None, "PATH", "the task's validation and test splits (default: from the hub)")
    languages: Sequence[str] = option((), "en,de", "the languages to test on (default: all that the data has)")
    choose_on: Sequence[str] = option((), "en,de", "the languages that choose the heads (default: --languages)")
    method: str = option("gradient", "|".join(METHODS), "how heads are scored (default: gradient)")
    keep: float | None = option(None, "X", "the share of heads to keep, such as 0.6", type=float)
    max_drop: float | None = option(
        None, "POINTS", "or the smallest model that loses no more in any choosing language (default: 1)", type=float
    )
    steps: int = option(10, "N", "equal steps from all heads to none (default: 10)", type=int)
    rescore: bool = switch("score the remaining heads again after each step")
    limit: int = option(500, "N", "test examples in each language (default: 500)", type=int)
    validation_limit: int | None = option(
        None, "N", "examples in each language that decide where to stop (default: --limit)", type=int
    )
    score_limit: int = option(96, "N", "examples in each language that score the heads (default: 96)", type=int)
    random_orders: int = option(5, "N", "random orders to compare the curves with (default: 5)", type=int)
    matrix_keep: float | None = option(
        None, "X", "the share of heads kept in the cross-language matrix; 1 skips it (default: as exported)", type=float
    )
    compare: Sequence[str] = option((), "METHODS", "more methods to score and to draw curves for, in --compare-on")
    compare_on: Sequence[str] = option(
        (), f"en,de|{NONE}", "where methods are set against exact ablation (default: en, or the first to choose)"
    )
    measure: str = option(
        "probability", "|".join(MEASURES), "of the gold label, for ablation and shapley (default: probability)"
    )
    run: str | None = option(None, "DIR", "an `ablate run --split validation` to take the ablation scores from")
    shapley_orders: int = option(20, "N", "sampled orders of removal (default: 20)", type=int)
    truncation: float = option(0.5, "X", "the share of heads at which such an order stops (default: 0.5)", type=float)
    timings: int = option(5, "N", "rounds of timing before and after; 0 skips them (default: 5)", type=int)
    seed: int = option(0, "N", "of the samples and the orders (default: 0)", type=int)
    max_length: int = option(128, "N", "tokens to which an example is cut (default: 128)", type=int)
    label_order: Sequence[str] = option((), "A,B,C", "the model's outputs (default: as its config names them)")
    dtype: str = option("auto", "auto|fp32|bf16", "auto takes the device's fast arithmetic, and fp32 for close calls")

    @property
    def tolerance(self) -> float:
        """The accuracy that may be lost, as a fraction. Under `--keep` it only informs the report."""
        return (1.0 if self.max_drop is None else self.max_drop) / 100

    def __post_init__(self) -> None:
        if not self.out:
            raise UserError("Name a folder for the pruned model with --out.")
        self._as_paths("task", "out", "data", "run")
        self._as_lists("languages", "choose_on", "compare", "compare_on", "label_order")
        self._check_choices(method=METHODS, measure=MEASURES, dtype=DTYPES)
        if others := [name for name in self.compare if name not in METHODS]:
            raise unknown("method", others[0], METHODS)
        self.validation_limit = self.limit if self.validation_limit is None else self.validation_limit
        self._check_whole(limit=1, validation_limit=1, score_limit=1, steps=1, max_length=8)
        self._check_whole(random_orders=0, shapley_orders=2, timings=0, seed=0)
        for name, (low, high, wanted) in {
            "keep": (0, 1, "a share from 0 to 1, such as 0.6"),
            "matrix_keep": (0, 1, "a share from 0 to 1, such as 0.6"),
            "max_drop": (0, 100, "points of accuracy, from 0 to 100"),
            "truncation": (0.5, 1, "a share from 0.5 to 1"),
        }.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and low <= float(value) <= high):
                raise UserError(f"{flag(name)} is {value!r}. Give {wanted}.")
        if self.keep is not None and self.max_drop is not None:
            raise UserError("--keep and --max-drop both decide the model's size. Give one of them.")
        if self.compare and self.compare_on == [NONE]:
            raise UserError(f"--compare needs a language, but --compare-on is {NONE}. Name one, or leave both out.")


def count_to_remove(keep: float, heads: int) -> int:
    """Rounded down, as Michel et al. do."""
    return math.floor((1 - keep) * heads + 1e-9)
