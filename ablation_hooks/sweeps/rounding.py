"""A run in rounded arithmetic: how much noise that adds to its deltas, and whether it could change a conclusion."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ablation_hooks.conditions import BASELINE, NO_HEADS
from ablation_hooks.engine.examples import Example
from ablation_hooks.engine.intervention import Intervention
from ablation_hooks.engine.rounding import dithered, every_head
from ablation_hooks.engine.runner import Runner
from ablation_hooks.modeling.weights import weights_of
from ablation_hooks.runs.metrics import MARGINS, Metric
from ablation_hooks.tasks.base import BaseTask

_DRAWS = 3
# With errors of this share of the median effect, a ranking of the heads begins to change.
_OF_MEDIAN_EFFECT = 0.25


def measured_noise(
    task: BaseTask, runner: Runner, examples: Sequence[Example], intervention: Intervention
) -> dict[str, float]:
    """By metric: the root mean square of one example's delta under an ablation that only rounds."""
    conditions, parts = [NO_HEADS, every_head(intervention.layout)], []
    for draw in range(_DRAWS):
        hook = dithered(intervention, draw, "fp16" if "fp16" in (runner.precision, weights_of(task.model)) else "bf16")
        scores = runner.results(examples, [conditions] * len(examples), hook).scores
        parts.append(task.columns([example for example in examples for _ in conditions], scores))
    rows = pd.concat(parts, ignore_index=True)
    intact, rounded = (rows[start::2].reset_index() for start in (0, 1))
    noise = {}
    for metric in _metrics(task):
        size = max(intact[metric.weight].mean(), 1) if metric.summed and metric.weight else 1
        noise[metric.name] = float(np.sqrt(((rounded[metric.name] - intact[metric.name]) ** 2).mean()) / size)
    return noise


def noise_warning(task: BaseTask, noise: Mapping[str, float], summary: pd.DataFrame) -> str | None:
    """Of the first metric, by the error that rounding leaves in one language's mean effect."""
    metric = _metrics(task)[0]
    rows = summary[summary["language"].isin(task.samples) & (summary["condition"] != BASELINE)]
    if rows.empty:
        return None
    # A distance from the intact model is zero in the baseline, and rounding can only raise it.
    is_distance = summary.loc[summary["condition"] == BASELINE, metric.name].abs().max() < noise[metric.name] / 100
    error = noise[metric.name] / (1 if is_distance else rows["n"].min() ** 0.5)
    median = rows[f"delta_{metric.name}"].abs().median()
    if metric.margin and 2 * error > metric.margin:
        compared = f"the margin of {metric.margin:.2g}"
    elif error > _OF_MEDIAN_EFFECT * median:
        compared = f"a median effect of {median:.2g}"
    else:
        return None
    cure = "In a distance it does not average out. Take" if is_distance else "Take more examples, or"
    return (
        f"Rounding leaves an error of about {error:.2g} in a language's mean effect on {metric.name}, beside "
        f"{compared}. Do not trust the order or the sign of effects below {2 * error:.2g}. {cure} "
        "fp32 for both --weights and --dtype."
    )


def _metrics(task: BaseTask) -> Sequence[Metric]:
    return task.metrics or [Metric("logprob", margin=MARGINS["logprob"])]
