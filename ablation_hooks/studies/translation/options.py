"""The options of `ablate translation probe` and `depth`: their keywords, flags and help. Needs no torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ablation_hooks.errors import UserError, unknown
from ablation_hooks.options import DTYPES, Options, flag, names, option

ARCHITECTURES = ("m2m_100", "t5", "marian", "bart")
SCHEDULES = ("linear", "inverse-sqrt")
PRESETS: dict[str, dict[str, Any]] = {
    "small": {},
    "base": {
        "width": 512,
        "attention_heads": 8,
        "vocabulary": 32_000,
        "batch_tokens": 25_000,
        "updates": 100_000,
        "warmup": 8_000,
        "learning_rate": (512 * 8_000) ** -0.5,
        "schedule": "inverse-sqrt",
        "max_length": 256,
    },
}
# The default rate is for pre-norm models, which bear a higher one.
_POST_NORM = {"marian": {"learning_rate": 5e-4}, "bart": {"learning_rate": 5e-4}}
_SHAPE = re.compile(r"([1-9]\d{0,2})[-–]([1-9]\d{0,2})", re.ASCII)
# Every byte and three special tokens.
_SMALLEST_VOCABULARY = 259


class Shape(NamedTuple):
    encoder: int
    decoder: int

    def __str__(self) -> str:
        return f"{self.encoder}-{self.decoder}"


@dataclass
class PairOptions(Options):
    """What both commands take."""

    source: str = option("", "FILE", "training text, one sentence a line", required=True)
    target: str = option("", "FILE", "its translation, line by line", required=True)
    out: str = option("", "DIR", "the study's folder; the same command again resumes", required=True)
    test_source: str | None = option(None, "FILE", "held-out text (default: a seeded fifth of the pairs, up to 3,000)")
    test_target: str | None = option(None, "FILE", "its translation, line by line")
    limit: int | None = option(None, "N", "pairs from each pair of files, drawn by the seed (default: all)", type=int)
    seed: int = option(0, "N", "of the sample, the split, the new weights and their training (default: 0)", type=int)
    max_length: int = option(128, "N", "tokens to which a sentence is cut (default: 128)", type=int)
    dtype: str = option("auto", "auto|fp32|bf16", "of the training; auto is bf16 where that is fast. Tests use fp32")

    def __post_init__(self) -> None:
        self._as_paths("source", "target", "out", "test_source", "test_target")
        for name in ("source", "target", "out"):
            if not getattr(self, name):
                raise UserError(f"{flag(name)} is missing. Give --source FILE --target FILE --out DIR.")
        if bool(self.test_source) != bool(self.test_target):
            raise UserError("--test-source and --test-target go together. Give both, or neither for a seeded split.")
        self._check_whole(seed=0, limit=1, max_length=8)
        self._check_choices(dtype=DTYPES)


@dataclass
class ProbeOptions(PairOptions):
    languages: Sequence[str] = option((), "en-de", "the direction, for T5 and M2M100 (default: the files' endings)")
    prefix: str | None = option(None, "TEXT", "put before each source (default: T5's own for the direction, or none)")
    epochs: float = option(3.0, "X", "passes over the training text; may be a fraction (default: 3)", type=float)
    learning_rate: float = option(1.5e-3, "X", "of the probes' matrices, at its peak (default: 1.5e-3)", type=float)
    batch_tokens: int = option(512, "N", "target tokens in an update, over all processes (default: 512)", type=int)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._as_lists("languages")
        self._check_whole(batch_tokens=1)
        self._check_positive("epochs", "learning_rate")


@dataclass
class DepthOptions(PairOptions):
    shapes: Sequence[str] = option(
        ("6-6", "10-2", "11-1"),
        "6-6,10-2",
        "encoder-decoder layers; the first is the baseline, and more may join later (default: 6-6,10-2,11-1)",
    )
    preset: str = option("small", "small|base", "base is the paper's model, which other options change; needs GPUs")
    architecture: str = option("m2m_100", "|".join(ARCHITECTURES), "transformers' model class (default: m2m_100)")
    width: int = option(128, "N", "of the model; its feed-forward layers have 4 times that (default: 128)", type=int)
    attention_heads: int = option(4, "N", "in each attention (default: 4)", type=int)
    vocabulary: int = option(6_000, "N", "subwords that both languages share (default: 6,000)", type=int)
    updates: int = option(3_500, "N", "of every shape (default: 3,500)", type=int)
    batch_tokens: int = option(1_024, "N", "target tokens in an update, over all processes (default: 1,024)", type=int)
    learning_rate: float = option(2e-3, "X", "at its peak (default: 2e-3; 5e-4 for marian and bart)", type=float)
    warmup: int | None = option(None, "N", "updates in which the rate rises (default: a sixth of them)", type=int)
    schedule: str = option("linear", "|".join(SCHEDULES), "how the rate then falls (default: linear, to zero)")
    dropout: float = option(0.1, "X", "of the embeddings and of each sub-layer's output (default: 0.1)", type=float)
    decoding_batch: int = option(32, "N", "sentences that are translated at once (default: 32)", type=int)
    timed: int = option(512, "N", "test sentences on which the speed is measured (default: 512)", type=int)

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        if (preset := given.get("preset", "small")) not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        return _POST_NORM.get(given.get("architecture", ""), {}) | PRESETS[preset] | given

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shapes = list(dict.fromkeys(str(shape_of(name)) for name in names(self.shapes) or [""]))
        self._check_choices(architecture=ARCHITECTURES, schedule=SCHEDULES)
        self._check_whole(width=4, attention_heads=1, vocabulary=_SMALLEST_VOCABULARY, updates=1, batch_tokens=1)
        self.warmup = self.updates // 6 if self.warmup is None else self.warmup
        self._check_whole(warmup=0, decoding_batch=1, timed=1)
        self._check_positive("learning_rate")
        if self.warmup >= self.updates:
            raise UserError(f"--warmup is {self.warmup:,} of {self.updates:,} updates. Give a smaller --warmup.")
        if self.width % self.attention_heads:
            raise UserError(f"--width {self.width} does not divide among {self.attention_heads} --attention-heads.")
        if not 0 <= self.dropout < 1:
            raise UserError(f"--dropout is {self.dropout}. Give a number from 0 to below 1.")


def shape_of(name: str) -> Shape:
    if not (match := _SHAPE.fullmatch(name)):
        raise UserError(f"Cannot read the shape {name!r}. Write encoder-decoder layers, from 1 to 999, as in 10-2.")
    return Shape(*map(int, match.groups()))
