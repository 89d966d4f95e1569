"""A linear SVM without an intercept (squared hinge, L2, C = 1), solved exactly, in any subspace of one set of states.

The loss is quadratic while the same rows lie inside the margin. So Newton's method ends after finitely many steps
(Keerthi and DeCoste 2005), and a step needs only those rows' Gram matrix, which changes little from one to the next.

scikit-learn's `LinearSVC` took 10 to 21 s for each classifier on 58,000 states of width 768 (mBERT's first layer),
where this takes 19 s for all 16. At its default tolerance its directions were also off, with cosines of 0.89 to 0.97.
"""

import numpy as np
from scipy import linalg, optimize

_MOST_STEPS = 1000
_UNMOVED = 1e-11


class Svm:
    def __init__(self, states: np.ndarray, labels: np.ndarray) -> None:
        """`states` is `[row, width]`, and `labels` is true on the positive side."""
        self._rows = np.multiply(states, np.where(labels, 1.0, -1.0)[:, None], dtype=np.float64)
        self._inside = np.ones(len(states), bool)
        self._gram, self._sum = self._rows.T @ self._rows, self._rows.sum(axis=0)

    def solve(self, erased: np.ndarray) -> np.ndarray:
        """The weights for the states without their part along `erased`, whose rows are orthonormal."""
        weights = self._minimum(erased)
        margins = self._rows @ weights
        for _ in range(_MOST_STEPS):
            self._take(margins < 1)
            step = self._minimum(erased) - weights
            slopes = self._rows @ step
            length = _best_length(weights, step, margins, slopes)
            if length * np.linalg.norm(step) <= _UNMOVED * np.linalg.norm(weights):
                return weights
            weights, margins = weights + length * step, margins + length * slopes
        raise ArithmeticError("The SVM did not converge.")

    def _minimum(self, erased: np.ndarray) -> np.ndarray:
        """Of the quadratic that the rows now inside the margin give."""
        gram = self._gram - erased.T @ (erased @ self._gram)
        gram -= (gram @ erased.T) @ erased
        gram[np.diag_indices_from(gram)] += 0.5
        factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
        weights = linalg.cho_solve(factor, self._sum - erased.T @ (erased @ self._sum), check_finite=False)
        return weights - erased.T @ (erased @ weights)

    def _take(self, inside: np.ndarray) -> None:
        if np.count_nonzero(inside != self._inside) > np.count_nonzero(inside):
            self._inside = np.zeros_like(inside)
            self._gram, self._sum = np.zeros_like(self._gram), np.zeros_like(self._sum)
        for sign, moved in ((1, inside & ~self._inside), (-1, self._inside & ~inside)):
            rows = self._rows[moved]
            self._gram += sign * (rows.T @ rows)
            self._sum += sign * rows.sum(axis=0)
        self._inside = inside


def _best_length(weights: np.ndarray, step: np.ndarray, margins: np.ndarray, slopes: np.ndarray) -> float:
    """How far along `step` the loss is least, from 0 to 1."""

    def derivative(length: float) -> float:
        return (weights + length * step) @ step - 2 * slopes @ np.maximum(1 - margins - length * slopes, 0)

    if derivative(1) <= 0:
        return 1.0
    return optimize.brentq(derivative, 0, 1) if derivative(0) < 0 else 0.0
