"""Smoothing splines, with the penalty chosen by generalised cross-validation.

A spline minimises  |weights * (values - s)|^2 + penalty * integral of (s''')^2.  In the basis that
makes both quadratic forms diagonal, each penalty only shrinks each coefficient.
"""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import eigh

_DEGREE, _MOST_KNOTS = 5, 200
_GAUSS_NODES = [0.113, 0.5, 0.887]
_PENALTIES = np.geomspace(1e-4, 1e11, 46)  # of the one that balances the two terms
_CAUTION = 0.4  # log-error for using all the freedom, since GCV is apt to interpolate by luck


class Spline:
    """Through a run's values, or each row of them, for every penalty."""

    def __init__(self, time: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
        distinct = np.unique(time)
        self._ends, self.count = distinct[[0, -1]], len(time)
        self._degree = degree = min(_DEGREE, len(distinct) - 1)
        sites = np.quantile(distinct, np.linspace(0, 1, min(len(distinct), _MOST_KNOTS)))
        inner = sites[3:-3] if degree == _DEGREE else []
        self._knots = np.r_[[sites[0]] * (degree + 1), inner, [sites[-1]] * (degree + 1)]
        basis = BSpline(self._knots, np.eye(len(self._knots) - degree - 1), degree)
        design = basis(time) * weights[:, None]
        nodes = sites[:-1, None] + np.diff(sites)[:, None] * _GAUSS_NODES
        widths = np.repeat(np.diff(sites), len(_GAUSS_NODES))[:, None]
        derivative = basis(nodes.ravel(), min(3, degree)) * widths**0.5
        gram, roughness = design.T @ design, derivative.T @ derivative
        self.balance = np.median(np.diag(gram) / np.diag(roughness))
        """The penalty at which both terms are of one size."""
        both = gram + self.balance * roughness
        eigenvalues, self._modes = eigh(gram, both + 1e-13 * np.diag(np.diag(both)))
        self._eigenvalues = np.clip(eigenvalues, 1e-14, 1.0)
        self._projections = (values * weights) @ design @ self._modes
        unpenalised = (self._projections / self._eigenvalues) @ self._modes.T @ design.T
        self._least_squares = np.sum((unpenalised - values * weights) ** 2, axis=-1, keepdims=True)

    def _shrinkage(self, penalty: np.ndarray) -> np.ndarray:
        """The share of each mode that is kept."""
        own = self._eigenvalues
        return own / (own + penalty / self.balance * (1 - own))

    def assess(self, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum of squares and the degrees of freedom, at each penalty."""
        kept = self._shrinkage(penalties[:, None])
        lost = (self._projections**2 / self._eigenvalues) @ (1 - kept.T) ** 2
        return self._least_squares + lost, kept.sum(1)

    def at(self, time: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        """The values and their first two derivatives. Beyond the data they stay as at its ends."""
        shrunk = self._shrinkage(penalty[..., None]) * self._projections / self._eigenvalues
        curve = BSpline(self._knots, self._modes @ shrunk.T, self._degree)
        return np.array([curve(np.clip(time, *self._ends), n) for n in range(3)])


def choose_penalty(
    splines: Sequence[Spline], least_freedom: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One penalty for all the splines, the share of the freedom that they then use, and the error.

    The error is the GCV score, sum of squares / (1 - share)^2 (Craven and Wahba 1979).
    """
    penalties = np.median([spline.balance for spline in splines]) * _PENALTIES
    squares, freedom = zip(*(spline.assess(penalties) for spline in splines))
    shares = np.minimum(np.sum(freedom, 0) / sum(spline.count for spline in splines), 1 - 1e-9)
    errors = np.sum(squares, 0) / (1 - shares) ** 2 * np.exp(_CAUTION * shares)
    errors = np.where(shares >= least_freedom, errors, np.inf)
    best = errors.argmin(-1)
    return penalties[best], np.minimum(shares[best], 0.99), errors.min(-1)


def smooth_rows(
    time: np.ndarray, runs: list[slice], rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Many columns with the same times, equally weighted: (3, rows, stops), and their noise."""
    span = np.ptp(time)
    splines = [Spline(time[run] / span, rows[:, run], np.ones(len(time[run]))) for run in runs]
    penalty, share, _ = choose_penalty(splines, 0.0)
    curves = np.hstack([each.at(time[run] / span, penalty) for run, each in zip(runs, splines)])
    curves = curves.transpose(0, 2, 1) / span ** np.arange(3)[:, None, None]
    return curves, np.sqrt(np.mean((curves[0] - rows) ** 2, axis=1) / (1 - share))
