"""A metric: a number for each example, and what analysis and reports must know of it."""

from dataclasses import dataclass

MARGINS = {"accuracy": 0.01, "macro_f1": 0.01, "logprob": 0.02, "calibrated": 0.01}
"""A classifier's. That of `calibrated` is half that of `logprob`, since a cause is half of an effect or more."""


@dataclass(frozen=True)
class Metric:
    name: str
    """Its key among a task's scores, and its column."""
    higher_is_better: bool = True
    unit: str = ""
    margin: float | None = None
    """An effect below it is negligible. By default it is taken from the spread of the baseline's values."""
    weight: str | None = None
    """Another score, such as `tokens`, by which examples are weighted."""
    summed: bool = False
    """Whether the value is a sum over `weight`, as a text's log-probability is, and not a mean."""
    weight_varies: bool = False
    """Whether the weight may depend on the ablation, as the number of predicted entities in F1 does."""
