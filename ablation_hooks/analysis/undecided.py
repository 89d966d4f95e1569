"""How many items would settle most of the undecided effects."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ablation_hooks.analysis.sections import Absent
from ablation_hooks.analysis.settings import FEWEST_CLUSTERS, OVERALL, AnalysisSettings, Measure

_SHARE_TO_SETTLE = 0.8
_Z_EQUIVALENCE = 1.645
_Z_DISCOVERY = 2.8  # Benjamini-Hochberg's threshold when about a tenth of the effects are found.


def undecided_table(
    effects: pd.DataFrame, baselines: pd.DataFrame, measures: Mapping[str, Measure], settings: AnalysisSettings
) -> pd.DataFrame:
    judged = effects[effects["verdict"] != ""]
    if judged.empty:
        raise Absent("Only the baseline was scored: no head was ablated.")
    forecast = baselines["clusters"].median() >= FEWEST_CLUSTERS
    # More items settle nothing in a language at chance, unless they show that it is not.
    chance = judged["at_chance"].groupby([judged["measure"], judged["grid"]]).transform("all")
    judged = judged[~judged["at_chance"] | chance]
    rows = []
    for (measure, grid), family in judged.groupby(["measure", "grid"], sort=False):
        overall = family["language"] == OVERALL
        items = int(family.loc[~overall, "n"].median())
        for scope, part in (("languages", family[~overall]), (OVERALL, family[overall])):
            margin, undecided = settings.margins[measure], int((part["verdict"] == "undecided").sum())
            needed = (
                _items_needed(part, items, margin, measures[str(measure)])
                if undecided and forecast and not part["at_chance"].any()
                else np.nan
            )
            rows.append((measure, grid, scope, margin, len(part), undecided, items, needed))
    columns = ["measure", "grid", "scope", "margin", "effects", "undecided", "items", "items_needed"]
    return pd.DataFrame(rows, columns=columns)


def _items_needed(effects: pd.DataFrame, items: int, margin: float, measure: Measure) -> float:
    """The first of a ladder of sample sizes at which the expected share of settled effects is reached."""
    effects = effects.dropna(subset="standard_error")
    undecided = (effects["verdict"] == "undecided").to_numpy()
    if not undecided.any():
        return np.nan
    estimate, error = (effects[key].to_numpy() / measure.scale for key in ("estimate", "standard_error"))
    variance, margin, flips = error**2, margin / measure.scale, measure.moves != "smoothly"
    # Estimates of a few items overstate effects, and a head that has not flipped yet is not free of noise.
    variance = (variance + variance[undecided].mean()) / 2 + 1e-24
    spread = max(float(np.mean(estimate[undecided] ** 2 - variance[undecided])), (margin / 2) ** 2)
    kept = spread / (spread + variance[undecided])
    likely, posterior_variance = kept * estimate[undecided], kept * variance[undecided]

    n = effects["n"].to_numpy()[undecided]

    def settled(growth: float) -> float:
        error = np.sqrt(variance[undecided] / growth)
        small = np.maximum(margin - np.hypot(_Z_EQUIVALENCE * error, flips * _Z_EQUIVALENCE**2 / (n * growth)), 0)
        large = np.maximum(np.maximum(_Z_DISCOVERY * error, flips * margin / 2), small)
        scale = np.sqrt(posterior_variance + error**2)
        inside = [ndtr((bound - likely) / scale) - ndtr((-bound - likely) / scale) for bound in (small, large)]
        return float((inside[0] + 1 - inside[1]).mean())

    # One size at a time: all of them at once take a gigabyte for 5,000 heads.
    enough = next((growth for growth in 1.15 ** np.arange(1, 90) if settled(growth) >= _SHARE_TO_SETTLE), None)
    if enough is None:
        return np.nan
    needed = items * enough
    step = 10 ** max(int(np.log10(needed)) - 1, 0)
    return float(np.ceil(needed / step) * step)
