"""A mixed analysis of variance of each language's mean effect in each layer, with p-values that allow for shared noise.

pingouin gives the F ratios. Its p-values take the languages for independent subjects, but they share items. So each F
is also set against a wild bootstrap, which flips whole clusters' noise in all languages at once, and the larger p
counts.
"""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from ablation_hooks.analysis.families import grouped_languages, members
from ablation_hooks.analysis.groups import group_codes, shared_groups
from ablation_hooks.analysis.profiles import Profiles
from ablation_hooks.analysis.reliability import Reliability
from ablation_hooks.analysis.scores import positions
from ablation_hooks.analysis.sections import Absent

SOURCES = ("group", "layer", "interaction")
_DRAWS = 999


def anova_table(reliability: Reliability, groups: Mapping[str, str]) -> pd.DataFrame:
    shared = shared_groups(grouped_languages(reliability, groups)[1], groups)
    if len(shared) < 2:
        raise Absent(f"The analysis needs two groups with two languages each. {members(reliability, groups)}")
    tested = {name for names in shared.values() for name in names}
    profiles = reliability.profiles.only(np.array([name in tested for name in reliability.profiles.languages]))
    layers = pd.factorize(pd.Series(positions(profiles.conditions)["layer"]))[0]
    if not layers.any():
        raise Absent("The analysis needs two layers or more.")
    codes = group_codes(profiles.languages, groups)

    import pingouin  # It takes seconds to load, and the short report never needs it.

    cells = _layer_means(_levelled(profiles.means)[0], layers)
    language, layer = np.indices(cells.shape).reshape(2, -1)
    data = pd.DataFrame({"language": language, "layer": layer, "group": codes[language], "effect": cells.ravel()})
    data["effect"] /= max(np.abs(cells).max(), 1e-300)
    if (f_ratios(cells[None] / max(np.abs(cells).max(), 1e-300), codes) > 1e12).any() or not np.ptp(cells):
        raise Absent("The languages of each group have the same effects, so there is no error to test against.")
    with warnings.catch_warnings(action="ignore"):  # about sphericity, which the bootstrap does not assume
        table = pingouin.mixed_anova(
            data, dv="effect", within="layer", subject="language", between="group", correction=False
        )
    f, df1, df2 = (table[name].to_numpy(float) for name in ("F", "DF1", "DF2"))
    if not np.isfinite(f).all():
        raise Absent("The languages of each group have the same effects, so there is no error to test against.")
    # Languages can differ more in some layers than in others.
    epsilon = np.r_[1, [_sphericity(cells, codes, df2[0])] * 2]
    p = np.maximum(fdtrc(epsilon * df1, epsilon * df2, f.clip(0)), _bootstrap_p(profiles, layers, codes, f))
    columns = {"df1": df1.astype(int), "df2": df2.astype(int), "F": f, "partial_eta_squared": table["np2"].to_numpy()}
    return pd.DataFrame(
        {"source": SOURCES, "languages": len(codes), **columns, "p_independent": table["p_unc"].to_numpy(), "p": p}
    )


def f_ratios(cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """[draw, source] for cells [draw, language, layer]: pingouin's F ratios, for many tables at once."""
    same = (codes[:, None] == codes).astype(float)
    groups, count = len(set(codes)), len(codes)
    overall = cells.mean(axis=1, keepdims=True)
    of_group = same / same.sum(axis=1, keepdims=True) @ cells

    def squares(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        level = np.broadcast_to(values.mean(axis=2, keepdims=True), values.shape)
        return (level**2).sum(axis=(1, 2)), ((values - level) ** 2).sum(axis=(1, 2))

    (group, interaction), (subjects, error) = squares(of_group - overall), squares(cells - of_group)
    layer = count * squares(overall)[1]
    effects = np.stack([group / (groups - 1), layer, interaction / (groups - 1)], axis=1)
    return effects * (count - groups) / np.maximum(np.stack([subjects, error, error], axis=1), 1e-300)


def _levelled(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Profiles [..., language, condition] with equal parts of the mean profile, and the parts that they had.

    Groups differ in accuracy, and so in the size of every effect. That is no difference in which layers they use.
    """
    common = means.mean(axis=-2, keepdims=True)
    size = (means * common).sum(axis=-1, keepdims=True) / np.maximum((common**2).sum(axis=-1, keepdims=True), 1e-300)
    return means - (size - 1) * common, size * common


def _bootstrap_p(profiles: Profiles, layers: np.ndarray, codes: np.ndarray, observed: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng([profiles.seed, 3])
    deviations = profiles.deviations.reshape(len(profiles.sums), -1)
    signs = rng.choice([-1.0, 1.0], (_DRAWS, len(deviations)))
    # Groups are tested in a world with only universal heads, layers in one with no effects.
    universal, beyond = _levelled(profiles.means)[1], np.zeros(len(SOURCES))
    for batch in np.array_split(signs, min(1 + _DRAWS * universal.size // 2**21, _DRAWS)):
        noise = (batch @ deviations).reshape(len(batch), *universal.shape)
        ratios = f_ratios(_layer_means(_levelled(universal + noise)[0], layers), codes)
        ratios[:, 1] = f_ratios(_layer_means(_levelled(noise)[0], layers), codes)[:, 1]
        beyond += (ratios >= observed).sum(axis=0)
    return (1 + beyond) / (1 + _DRAWS)


def _layer_means(profiles: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """`layers` numbers each condition's layer. Conditions are in the order of their layers."""
    starts = np.flatnonzero(np.diff(layers, prepend=-1))
    return np.add.reduceat(profiles, starts, axis=-1) / np.bincount(layers)


def _sphericity(cells: np.ndarray, codes: np.ndarray, df: float) -> float:
    """Huynh and Feldt's ε, with Lecoutre's correction for groups."""
    residual = cells - np.array([cells[codes == code].mean(axis=0) for code in codes])
    residual -= residual.mean(axis=1, keepdims=True)
    scatter, k = residual.T @ residual, cells.shape[1] - 1
    rank = np.trace(scatter) ** 2 / (scatter**2).sum()
    return float(np.clip(((df + 1) * rank - 2) / (k * max(df - rank, 1e-9)), 1 / k, 1))
