"""Shares of the variance among heads: universal, of a group, of a language, and noise."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ablation_hooks.analysis.groups import Groupings, group_codes, main_grouping
from ablation_hooks.analysis.mixed_model import fit_mixed_model, term_designs
from ablation_hooks.analysis.profiles import Profiles
from ablation_hooks.analysis.reliability import Reliability
from ablation_hooks.analysis.sections import Absent

COMPONENTS = ("universal", "group", "language", "noise")
_COMPONENT_OF = {"head": "universal", "group": "group", "language": "language", "lone_language": "language"}
_FOLDS = 3
_FEWEST_CONDITIONS = 8
_BOUNDARY = 1e-4


def variance_table(reliability: Reliability, groupings: Groupings) -> pd.DataFrame:
    if reliability.usable.sum() < 2:
        raise Absent("Fewer than two languages have a noise ceiling clear of zero. Use more items.")
    profiles = reliability.profiles.only(reliability.usable)
    if len(profiles.conditions) < _FEWEST_CONDITIONS:
        raise Absent(
            f"Variances need {_FEWEST_CONDITIONS} conditions or more; this grid has {len(profiles.conditions)}."
        )
    grouping = main_grouping(profiles.languages, groupings)
    codes = group_codes(profiles.languages, groupings.get(grouping, {}))

    total = np.cov(profiles.means)
    centred = profiles.deviations - profiles.deviations.mean(axis=2, keepdims=True)
    cluster_noise = centred @ centred.swapaxes(1, 2) / (len(profiles.conditions) - 1)
    noise = cluster_noise.sum(axis=0)
    if np.trace(noise) <= 1e-12 * np.trace(total) or not np.diag(total).all():
        raise Absent("The effects do not vary between items, or between heads, so there is no variance to share out.")
    scale = _scale(total, noise, reliability.has_signal)
    table = _replicates(profiles, noise, scale)

    designs = term_designs(_FOLDS, codes)
    variances = np.zeros(len(COMPONENTS))
    for term, variance in fit_mixed_model(table, codes).items():
        covered = 1.0 if term == "residual" else designs[term].any(axis=1).mean()
        component = _COMPONENT_OF.get(term, "noise")
        variances[COMPONENTS.index(component)] += variance * covered / (_FOLDS if component == "noise" else 1)
    share = variances / variances.sum()
    boundary = share < _BOUNDARY
    variances, share = np.where(boundary, 0, variances), np.where(boundary, 0, share) / share[~boundary].sum()
    errors = _share_errors(profiles, centred, cluster_noise, codes, reliability.has_signal)
    reach = stdtrit(profiles.df, 0.975) * errors
    ends = {"low": (share - reach).clip(0, 1), "high": (share + reach).clip(0, 1)}
    variances = variances * profiles.measure.scale**2
    columns = {"component": COMPONENTS, "variance": variances, "share": share, **ends, "at_boundary": boundary}
    result = pd.DataFrame(columns).assign(grouping=grouping)
    return result if grouping else result[result["component"] != "group"]


def _scale(total: np.ndarray, noise: np.ndarray, has_signal: bool) -> np.ndarray:
    """Each language's size of true effect, over the mean size. Unscaled, a weak language would look specific."""
    own = np.diagonal(total, axis1=-2, axis2=-1)
    size = np.sqrt(np.maximum(own - np.diagonal(noise, axis1=-2, axis2=-1), own / 20))
    return size / size.mean(axis=-1, keepdims=True) if has_signal else np.ones_like(size)


def _replicates(profiles: Profiles, noise: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """[head, fold, language], from that one of some seeded partitions whose folds differ most as the clusters say."""
    heads = len(profiles.conditions)

    def apart(weights: np.ndarray) -> np.ndarray:
        folds = profiles.weighted_means(weights)
        folds -= folds.mean(axis=1, keepdims=True)
        return (folds - folds.mean(axis=3, keepdims=True)) / scale[:, None]

    partitions = profiles.folds(_FOLDS, 200, np.random.default_rng([profiles.seed, 4]))
    products = [(some @ some.swapaxes(2, 3)).sum(axis=1) for some in map(apart, np.array_split(partitions, 20))]
    misfit = np.concatenate(products) / (_FOLDS * (_FOLDS - 1) * (heads - 1)) - noise / np.outer(scale, scale)
    best = (misfit.sum(axis=(1, 2)) ** 2 / len(scale) + (misfit**2).sum(axis=(1, 2))).argmin()
    # Centring took one degree of freedom from the differences between folds; the model does not know that.
    differences = apart(partitions[[best]])[0] * np.sqrt(heads / (heads - 1))
    return (profiles.means / scale[:, None] + differences).transpose(2, 0, 1)


def _share_errors(
    profiles: Profiles, centred: np.ndarray, cluster_noise: np.ndarray, codes: np.ndarray, has_signal: bool
) -> np.ndarray:
    """A jackknife of clusters, on the shares by moments: the mixed model is too slow to be refitted for each."""
    means = profiles.means - profiles.means.mean(axis=1, keepdims=True)
    cross = centred @ means.T / (means.shape[1] - 1)
    total = np.cov(means) - cross - cross.swapaxes(1, 2) + cluster_noise
    noise = cluster_noise.sum(axis=0) - cluster_noise
    scale = _scale(total, noise, has_signal)
    total, noise = (matrix / (scale[:, :, None] * scale[:, None, :]) for matrix in (total, noise))
    signal, same, own = total - noise, codes[:, None] == codes, np.eye(len(codes), dtype=bool)
    universal = signal[:, ~same].mean(axis=1)
    group = np.zeros_like(universal)
    if (mates := same & ~own).any():
        group = (signal[:, mates].mean(axis=1) - universal) * mates.any(axis=1).mean()
    parts = np.stack([universal, group, signal[:, own].mean(axis=1) - universal - group, noise[:, own].mean(axis=1)], 1)
    return np.sqrt((parts / parts.sum(axis=1, keepdims=True)).var(axis=0) * len(parts))
