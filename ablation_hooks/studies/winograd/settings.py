"""The study's options: the keywords of `winograd_heads`, the flags of `ablate winograd`, and their help."""

from collections.abc import Sequence
from dataclasses import dataclass

from ablation_hooks.errors import UserError
from ablation_hooks.options import DTYPES, Options, option, switch

DEFAULT_MODEL = "google-bert/bert-base-multilingual-uncased"
SOURCE = "XWINO's dataset.tsv is at https://github.com/yandex-research/crosslingual_winograd"
TOP = 5
"""How many common heads are kept."""


@dataclass
class WinogradSettings(Options):
    attention_only: bool = switch("skip all that needs the masked-LM head")
    pll_limit: int = option(
        300,
        "N",
        "rows in each language for pseudo-log-likelihood, which is costly; 0 skips it (default: 300)",
        type=int,
    )
    random_sets: int = option(5, "N", "sets of five random heads to ablate beside the top five (default: 5)", type=int)
    seed: int = option(0, "N", "of the splits, the random heads and those rows (default: 0, the paper's)", type=int)
    dtype: str = option(
        "auto", "auto|fp32|bf16", "of the masked-LM scores; auto is bf16 where it is fast. Attention is always fp32"
    )
    sentence: str | None = option(None, "TEXT", "a sentence of your own, to be drawn and answered")
    pronoun: str | None = option(None, "WORD", "its pronoun; if it recurs, the masked LM fills in the last")
    candidates: Sequence[str] = option((), "TEXT", "the two phrases in it that the pronoun may refer to", nargs=2)

    def __post_init__(self) -> None:
        self._check_whole(pll_limit=0, random_sets=1, seed=0)
        self._check_choices(dtype=DTYPES)
        typed = self.sentence, self.pronoun, self.candidates
        if any(typed) and not (all(typed) and len(self.candidates) == 2):
            raise UserError(
                "A sentence of your own needs all three of --sentence, --pronoun and --candidates, as in "
                '--sentence "Ann thanked Eva, for she had helped." --pronoun she --candidates Ann Eva.'
            )
