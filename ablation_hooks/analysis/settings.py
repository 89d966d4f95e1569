"""The choices that an analysis is made with."""

from collections.abc import Mapping
from dataclasses import dataclass, field

MEASURES = ("accuracy", "macro_f1", "logprob", "calibrated", "sensitivity")
FROM_LOGPROB = ("logprob", "calibrated", "sensitivity")
"""The other measures move only when a prediction flips."""
MARGINS = {"accuracy": 0.01, "macro_f1": 0.01, "logprob": 0.02, "calibrated": 0.01}
"""That of `calibrated` is half that of `logprob`, since a cause accounts for half of an effect or more."""
OVERALL = "all"

ALPHA = 0.05
SPLITS = 50
BOOTSTRAP_DRAWS = 100
PERMUTATIONS = 9999
FEWEST_CLUSTERS = 6
"""With fewer independent groups of items, nothing gets a verdict and no languages are compared."""


@dataclass(frozen=True)
class AnalysisSettings:
    """`analyze`'s options, with the defaults filled in."""

    measure: str = "logprob"
    margins: Mapping[str, float] = field(default_factory=lambda: dict(MARGINS))
    include_chance: bool = False
    reference: str = "en"
    seed: int = 0
    by: str | None = None
