"""A metric: a number for each example, and what analysis and reports must know of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    name: str
    """Its key among a task's scores, and its column."""
    higher_is_better: bool = True
    unit: str = ""
    margin: float | None = None
    """An effect below it is negligible. By default it is taken from the spread of the baseline's values."""
    weight: str | None = None
    """Another score, such as `tokens`, by which examples are weighted. It must not depend on the ablation."""
    summed: bool = False
    """Whether the value is a sum over `weight`, as a text's log-probability is, and not a mean."""
