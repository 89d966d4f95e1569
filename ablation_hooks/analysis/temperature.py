"""Temperature scaling, which undoes a head that only makes the model more or less sure of itself."""

import numpy as np

_MOST_STEPS = 30
_SHARPEST = 50.0


def calibrated_change(gaps: np.ndarray) -> np.ndarray:
    """`calibrated_logprob` minus the baseline's, which is fitted on the same items as the condition.

    A temperature from other items would suit the baseline less well, and so flatter the condition.
    """
    samples, sample_of = np.unique(np.packbits(~np.isnan(gaps[0]), axis=0), axis=1, return_inverse=True)
    present = np.unpackbits(samples, axis=0, count=gaps.shape[1])
    return calibrated_logprob(gaps) - calibrated_logprob(np.where(present, gaps[..., :1], np.nan))[:, sample_of]


def calibrated_logprob(gaps: np.ndarray) -> np.ndarray:
    """The gold log-probability under each condition's best temperature.

    `gaps` is [label, item, condition]: a label's log-probability minus the gold label's, NaN where there is no row.
    """
    present = ~np.isnan(gaps[0])
    gaps = np.nan_to_num(gaps)
    lead = gaps.max(axis=0)
    behind = gaps - lead
    # The baseline's answer is a start from which most conditions need two steps.
    start = _sharpness(behind[..., :1], lead[:, :1], np.ones(1, np.float32))
    sharpness = _sharpness(behind, lead, start.repeat(gaps.shape[2]))
    return np.where(present, -sharpness * lead - np.log(np.exp(sharpness * behind).sum(axis=0)), np.nan)


def _sharpness(behind: np.ndarray, lead: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Inverse temperatures, by Newton's method kept inside a bracket. An empty row has no slope, so it has no say."""
    sharpness, low, high = start.copy(), np.zeros_like(start), np.full_like(start, _SHARPEST)
    active = np.arange(len(start))
    for _ in range(_MOST_STEPS):
        values, now = behind if len(active) == len(start) else behind[..., active], sharpness[active]
        weights = np.exp(now * values)
        total = weights.sum(axis=0)
        weights *= values
        mean = weights.sum(axis=0) / total
        slope = (mean + lead[:, active]).sum(axis=0, dtype=np.float64)
        curvature = ((weights * values).sum(axis=0) / total - mean**2).sum(axis=0, dtype=np.float64)
        low[active], high[active] = np.where(slope < 0, now, low[active]), np.where(slope > 0, now, high[active])
        step = np.clip(now - slope / np.maximum(curvature, 1e-12), 0, _SHARPEST)
        inside = (step >= low[active]) & (step <= high[active]) & (step <= 4 * now + 1)
        sharpness[active] = np.where(inside, step, (low[active] + np.minimum(high[active], 4 * now + 1)) / 2)
        active = active[np.abs(sharpness[active] - now) > 1e-3 * now + 1e-6]
        if not len(active):
            break
    return sharpness
