"""The paper's findings as tests. Each is about the push away from a sentence's language, paired by sentence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ablation_hooks.analysis.estimates import mean_of
from ablation_hooks.studies.language_id.scores import CONDITIONS, ELSEWHERE, WORDS, Treatment, TrialScores

HOLDS, FAILS, UNDECIDED = "holds", "fails", "undecided"
MARGIN = 0.1
"""In nats: a gain below it, a tenth of a word's probability, counts as none."""
NO_GAIN = 0


class Claim(NamedTuple):
    """It is about the changes in the measures of `plus`, less those of `minus`."""

    text: str
    sign: int
    """The side of zero on which it holds, or NO_GAIN."""
    plus: Sequence[str]
    minus: Sequence[str] = ()
    against: str = "push"
    """The intervention for `minus`."""


CLAIMS = {
    "original_falls": Claim("The original word falls", -1, ["original"]),
    "template_falls": Claim("Random words of its language fall", -1, ["random_template"]),
    "translation_rises": Claim("The translation rises", 1, ["translation"]),
    "other_rises": Claim("Random words of the other language rise", 1, ["random_other"]),
    "no_translation": Claim("The translation gains no more than they", NO_GAIN, ["translation"], ["random_other"]),
    "no_translation_in_context": Claim(
        "Its lead is no larger than elsewhere",
        NO_GAIN,
        ["translation", "random_other_elsewhere"],
        ["random_other", "translation_elsewhere"],
    ),
    "third_stays": Claim("Words of third languages do not rise", NO_GAIN, ["third"]),
    "other_beats_third": Claim("The other language beats third ones", 1, ["random_other"], ["third"]),
    "beats_random": Claim(
        "It gains more than from a random step", 1, ["random_other"], ["random_other"], "random_same_step"
    ),
    "prior_nearer": Claim("The divergence from its unigrams falls", -1, ["divergence"]),
    "prior_beats_random": Claim(
        "That falls more than after a random step", -1, ["divergence"], ["divergence"], "random_same_step"
    ),
}


def claims_of(scores: TrialScores, languages: Sequence[str]) -> pd.DataFrame:
    rows = []
    for name, claim in CLAIMS.items():
        for side in (0, 1):
            terms = [_change(scores, side, measure, "push") for measure in claim.plus]
            terms += [-_change(scores, side, measure, claim.against) for measure in claim.minus]
            found = mean_of(np.sum(terms, axis=0), scores.cluster[scores.template == side])
            rows.append(
                {"claim": name, "template": languages[side], "push": languages[1 - side], "n": found.n}
                | {"estimate": found.value, "low": found.low, "high": found.high, "p": found.p}
                | {"verdict": verdict(claim, found.low, found.high)}
            )
    return pd.DataFrame(rows)


def verdict(claim: Claim, low: float, high: float) -> str:
    """No evidence of a gain is not evidence of none: that takes an interval below the margin."""
    if claim.sign == NO_GAIN and high < MARGIN:
        return HOLDS
    side = 1 if low > 0 else -1 if high < 0 else 0
    return UNDECIDED if not side else HOLDS if side == claim.sign else FAILS


def _change(scores: TrialScores, template: int, measure: str, intervention: str) -> np.ndarray:
    other = 1 - template
    if measure == "divergence":
        values = scores.divergence[:, :, other]
    else:
        values = scores.logprob[:, :, (WORDS + ELSEWHERE).index(measure)]
    values = values[scores.template == template].astype(float)
    return values[:, CONDITIONS.index(Treatment(intervention, other))] - values[:, 0]
