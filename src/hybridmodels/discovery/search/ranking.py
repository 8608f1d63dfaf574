"""Description length in nats: minus the log-likelihood, plus the structure, plus the constants.

Only the first is measured. The other two rest on prices that were set by hand, so a difference in
length orders formulas, but is not the logarithm of calibrated odds.
"""

import math
from typing import NamedTuple

import numpy as np

from hybridmodels.discovery.library.terms import Formula
from hybridmodels.inference.point import Point

FLOOR = 1e-5
"""Relative errors below this are put down to the solver, or to whatever made the data."""

TIE = 3.0
"""Candidates this close in nats are tied. It is about the price of one more constant."""

FAR_BEHIND = 25.0
"""Nats behind the best, beyond which a formula is of interest only for being simpler."""

_PER_CONSTANT = 1.4  # log 4: its order of magnitude is one of about four that would be plausible
_PER_COEFFICIENT = 0.8  # about log 2 more, since it has a sign and no natural range


class FormulaFit(NamedTuple):
    """A formula, fitted to the measurements."""

    formula: Formula
    neg_log_likelihood: float
    complexity: float  # the price of its structure and of its constants
    covariance: np.ndarray  # of the formula's constants
    residuals: np.ndarray  # whitened
    sum_of_squares: float  # not weighted
    point: Point  # of the task's problem, from which another fit can start
    other_errors: np.ndarray
    """The standard error of each shared unknown that was fitted beside the formula; else NaN."""

    @property
    def length(self) -> float:
        return self.neg_log_likelihood + self.complexity


def constants_cost(information: np.ndarray, coefficients: int) -> tuple[float, np.ndarray]:
    """The price of constants whose priors have the width 1, and their covariance without a prior.

    By Laplace's approximation it is log det(I + information) / 2, to which each adds a fixed price.
    """
    values, vectors = np.linalg.eigh(information)
    values = np.maximum(values, 1e-12)
    cost = np.sum(np.log1p(values) / 2 + _PER_CONSTANT) + coefficients * _PER_COEFFICIENT
    return float(cost), vectors / values @ vectors.T


def tempered(fit: FormulaFit, share: float, base: float) -> FormulaFit:
    """The fit, with its likelihood raised to the power `share`. The value `base` stays the same."""
    saved = len(fit.covariance) * max(math.log(share) / 2, -_PER_CONSTANT)
    return fit._replace(
        neg_log_likelihood=base + share * (fit.neg_log_likelihood - base),
        complexity=fit.complexity + saved,
        covariance=fit.covariance / share,
        other_errors=fit.other_errors / math.sqrt(share),
    )
