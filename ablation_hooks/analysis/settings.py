"""The choices that an analysis is made with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ablation_hooks.runs.metrics import MARGINS as MARGINS


@dataclass(frozen=True)
class Measure:
    """What the statistics must know of a number: one of a classifier's, or a task's own metric."""

    name: str
    higher_is_better: bool = True
    unit: str = ""
    weight: str | None = None
    moves: Literal["smoothly", "steps", "flips"] = "smoothly"
    """Under an ablation: in most rows; in few, so that a sample can miss them; or between its only two values."""
    scale: float = 1.0
    """The size of a flip, of a usual step, or of the baseline's spread. Tolerances are in this unit."""
    lowest: float = 0.0
    """The lower of the two values that it flips between."""
    margin: float | None = None
    margin_basis: str = ""
    """How a metric's default margin was found."""
    is_metric: bool = False

    @property
    def builtin(self) -> str:
        """The name of a classifier's measure. A metric can have the same name and mean something else."""
        return "" if self.is_metric else self.name

    @property
    def harm(self) -> int:
        """The sign of a change for the worse."""
        return -1 if self.higher_is_better else 1


MEASURES = {
    measure.name: measure
    for measure in (
        Measure("accuracy", moves="flips"),
        Measure("macro_f1", moves="steps"),
        Measure("logprob"),
        Measure("calibrated"),
        Measure("sensitivity", higher_is_better=False),
    )
}
"""A classifier's."""
FROM_LOGPROB = ("logprob", "calibrated", "sensitivity")
SHARE_OF_SPREAD = 0.02
"""A metric's default margin, in standard deviations: about what the margins above are to a classifier's."""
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
