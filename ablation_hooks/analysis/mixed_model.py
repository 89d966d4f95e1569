"""A linear mixed model of heads' effects on replicate folds of the items, fitted by statsmodels.

    effect ~ language + (1 | head) + (1 | head:group) + (1 | head:language) + (1 | head:fold) + (1 | head:fold:group)

A fold has the same items in every language, so the last two terms take the noise that languages share, which would
otherwise count as universal or as a group's. A language alone in its group has no group terms, and a head:language
variance apart from the others', since it holds whatever its group would have had. Its residual variance is apart
too, or the noisier kind of language would seem to have heads of its own.
"""

import warnings

import numpy as np
from scipy.optimize import nnls

from ablation_hooks.analysis.sections import Absent

_NEGLIGIBLE = 1e-6  # of the table's variance
_MOST_STEPS = 500
_MOST_ROWS = 10_000
"""MixedLM visits every head at every step, which takes minutes on a large table. Scoring reaches the same maximum."""
_NOT_CONVERGED = "The mixed model did not converge. Use more items."
_COPIES = "The mixed model is singular: some languages' effects are copies of each other."


def fit_mixed_model(table: np.ndarray, codes: np.ndarray) -> dict[str, float]:
    """REML variances by term, for a table [head, fold, language] and each language's group."""
    size = table.std()
    table, designs = table / size, term_designs(table.shape[1], codes)
    try:
        # The residual is that of the quieter kind of language, and the other kind has a term for its excess.
        for quieter, noisier in (("grouped_noise", "lone_noise"), ("lone_noise", "grouped_noise")):
            terms = {term: z for term, z in designs.items() if term != quieter}
            (*start, residual), converged = _scoring(table, list(terms.values()))
            # MixedLM stalls as a variance nears zero, so it gets only the terms that are inside their bounds.
            inside = {term: value / residual for term, value in zip(terms, start, strict=True) if value > _NEGLIGIBLE}
            if noisier in inside or noisier not in designs:
                break
        if inside and table.size <= _MOST_ROWS:
            fitted = _fit(table, designs, inside)
        elif inside and not converged:
            raise Absent(_NOT_CONVERGED)
        else:
            fitted = {term: ratio * residual for term, ratio in inside.items()} | {"residual": residual}
    except np.linalg.LinAlgError as error:
        raise Absent(_COPIES) from error
    return {term: float(fitted.get(term, 0) * size**2) for term in (*designs, "residual")}


def term_designs(folds: int, codes: np.ndarray) -> dict[str, np.ndarray]:
    """Each random term's indicator columns, for one head's rows: fold by fold, language by language."""
    grouped = np.bincount(codes)[codes] > 1
    groups = (codes[:, None] == np.unique(codes[grouped])).astype(float)
    everyone, each, always = np.ones((len(codes), 1)), np.eye(len(codes)), np.ones((folds, 1))
    designs = {
        "head": np.kron(always, everyone),
        "group": np.kron(always, groups),
        "language": np.kron(always, each[:, grouped]),
        "lone_language": np.kron(always, each[:, ~grouped]),
        "fold": np.kron(np.eye(folds), everyone),
        "fold_group": np.kron(np.eye(folds), groups),
    }
    if grouped.any() and not grouped.all():
        designs["grouped_noise"] = np.kron(np.eye(folds), each[:, grouped])
        designs["lone_noise"] = np.kron(np.eye(folds), each[:, ~grouped])
    return {term: z for term, z in designs.items() if z.shape[1]}


def _scoring(table: np.ndarray, designs: list[np.ndarray]) -> tuple[np.ndarray, bool]:
    """Variances, the residual last, by Fisher scoring that keeps them at zero or above; and whether it converged.

    The table is balanced, so its likelihood is that of two covariance matrices of languages: one of the means over
    folds, and one of the differences between folds.
    """
    heads, folds, languages = table.shape
    means = table.mean(axis=1)
    apart = (table - means[:, None]).reshape(-1, languages)
    df = np.array([heads - 1, heads * (folds - 1)])
    seen = np.array([folds * np.cov(means.T), apart.T @ apart / df[1]])
    views = np.array([np.ones(folds) / np.sqrt(folds), (np.eye(folds)[0] - np.eye(folds)[1]) / np.sqrt(2)])
    views = np.kron(views[:, None], np.eye(languages))
    patterns = np.array([views @ z @ z.T @ views.swapaxes(1, 2) for z in (*designs, np.eye(folds * languages))])

    variances = np.eye(len(patterns))[-1]
    for _ in range(_MOST_STEPS):
        whiten = np.linalg.inv(np.linalg.cholesky(np.tensordot(variances, patterns, 1))) * df[:, None, None] ** 0.25
        x, y = (whiten @ matrices @ whiten.swapaxes(1, 2) for matrices in (patterns, seen))
        step = nnls(x.reshape(len(x), -1).T, y.ravel())[0] - variances
        variances = variances + step / 2  # Whole steps can cycle.
        if variances[-1] < _NEGLIGIBLE**2:
            raise Absent(_COPIES)
        if (np.abs(step) < 1e-9 * (variances + variances[-1])).all():
            return variances, True
    return variances, False


def _fit(table: np.ndarray, designs: dict[str, np.ndarray], start: dict[str, float]) -> dict[str, float]:
    """`start` has the terms to fit, with their variances over the residual one."""
    from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, VCSpec  # slow to load

    heads, folds, languages = table.shape
    columns = [[[str(column) for column in range(designs[term].shape[1])]] * heads for term in start]
    model = MixedLM(
        table.ravel(),
        np.tile(np.eye(languages), (heads * folds, 1)),
        groups=np.arange(heads).repeat(folds * languages),
        exog_re=np.empty((table.size, 0)),
        exog_vc=VCSpec(list(start), columns, [[designs[term]] * heads for term in start]),
    )
    ratios = np.array(list(start.values()))
    begin = MixedLMParams.from_components(fe_params=np.zeros(languages), cov_re=np.empty((0, 0)), vcomp=ratios)
    with warnings.catch_warnings(action="ignore"):  # about every small variance, which is a result here
        fit = model.fit(start_params=begin, method=["bfgs", "lbfgs"], gtol=1e-5)
    if not fit.converged:
        raise Absent(_NOT_CONVERGED)
    return dict(zip([*start, "residual"], [*fit.vcomp, fit.scale], strict=True))
