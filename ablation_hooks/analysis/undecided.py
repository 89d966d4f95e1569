"""How many items would settle most of the undecided effects."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ablation_hooks.analysis.sections import Absent
from ablation_hooks.analysis.settings import FEWEST_CLUSTERS, OVERALL, Settings

_SHARE_TO_SETTLE = 0.8
_Z_EQUIVALENCE = 1.645
_Z_DISCOVERY = 2.8  # Benjamini-Hochberg's threshold when about a tenth of the effects are found.


def undecided_table(effects: pd.DataFrame, baselines: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    judged = effects[effects["verdict"] != ""]
    if judged.empty:
        raise Absent("Only the baseline was scored: no head was ablated.")
    forecast = baselines["clusters"].median() >= FEWEST_CLUSTERS
    rows = []
    for (measure, grid), family in judged.groupby(["measure", "grid"], sort=False):
        overall = family["language"] == OVERALL
        items = int(family.loc[~overall, "n"].median())
        for scope, part in (("languages", family[~overall]), (OVERALL, family[overall])):
            margin, undecided = settings.margins[measure], int((part["verdict"] == "undecided").sum())
            needed = _items_needed(part, items, margin, measure != "logprob") if undecided and forecast else np.nan
            rows.append((measure, grid, scope, margin, len(part), undecided, items, needed))
    columns = ["measure", "grid", "scope", "margin", "effects", "undecided", "items", "items_needed"]
    return pd.DataFrame(rows, columns=columns)


def _items_needed(effects: pd.DataFrame, items: int, margin: float, flips: bool) -> float:
    """The first of a ladder of sample sizes at which the expected share of settled effects is reached."""
    effects = effects.dropna(subset="standard_error")
    undecided = (effects["verdict"] == "undecided").to_numpy()
    if not undecided.any():
        return np.nan
    estimate, variance = effects["estimate"].to_numpy(), effects["standard_error"].to_numpy() ** 2
    # Estimates of a few items overstate effects, and a head that has not flipped yet is not free of noise.
    variance = (variance + variance[undecided].mean()) / 2 + 1e-24
    spread = max(float(np.mean(estimate[undecided] ** 2 - variance[undecided])), (margin / 2) ** 2)
    kept = spread / (spread + variance[undecided])
    likely, doubt = kept * estimate[undecided], kept * variance[undecided]

    growth = 1.15 ** np.arange(1, 90)[:, None]
    error = np.sqrt(variance[undecided] / growth)
    unseen = flips * _Z_EQUIVALENCE**2 / (effects["n"].to_numpy()[undecided] * growth)
    small = np.maximum(margin - np.hypot(_Z_EQUIVALENCE * error, unseen), 0)
    large = np.maximum(np.maximum(_Z_DISCOVERY * error, flips * margin / 2), small)
    scale = np.sqrt(doubt + error**2)

    def within(bound: np.ndarray) -> np.ndarray:
        return ndtr((bound - likely) / scale) - ndtr((-bound - likely) / scale)

    reached = (within(small) + 1 - within(large)).mean(axis=1) >= _SHARE_TO_SETTLE
    if not reached.any():
        return np.nan
    needed = items * growth[reached.argmax(), 0]
    step = 10 ** max(int(np.log10(needed)) - 1, 0)
    return float(np.ceil(needed / step) * step)
