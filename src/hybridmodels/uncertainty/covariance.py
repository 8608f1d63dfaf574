"""The covariance of the unknowns near an optimum, and the errors that follow from it."""

from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.problem import Point, Problem

from . import short_columns
from .covariance_factor import CovarianceFactor
from .freedom import LEAST_DOF, Freedom, Shares
from .information import Information, factor_of, precision, with_derivatives

PENALTY_RELAXATION = 1000.0
"""Errors take the penalty on weights to be so many times weaker than the fit did.

The penalty smooths a rate, and errors under the same penalty leave out much of that bias.
"""


class Errors(NamedTuple):
    se: np.ndarray
    dof: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """False where an error rests on noise that the data leave unknown."""
        return self.dof >= LEAST_DOF

    @property
    def half_width(self) -> np.ndarray:
        """Of the 95% interval."""
        return np.where(self.known, t_quantile(self.dof) * self.se, np.inf)


class Covariance(NamedTuple):
    """From Fisher's information, with the weights of networks integrated out."""

    problem: Problem
    point: Point
    """With derivatives."""
    information: Arrowhead
    """Of the data alone, corrected for the degrees of freedom that the fit used."""
    factor: CovarianceFactor
    freedom: Freedom
    shares: Shares | None
    fitted: Information
    """Under the weights that the fit gave each column."""

    @staticmethod
    def at(problem: Problem, point: Point) -> "Covariance":
        point = with_derivatives(problem, point)
        fitted = Information.at(problem, point, np.ones(len(point.mean)))
        if (short := short_columns.short(fitted)).any():
            inflation = short_columns.inflation_of(problem, point, short)
            fitted = Information.at(
                problem, point, short_columns.by_observation(problem, inflation)
            )
        freedom, prior = Freedom.of(fitted), precision(problem) / PENALTY_RELAXATION
        if np.ptp(ratio := freedom.inflation / fitted.inflation) == 0:
            matrix = fitted.matrix.scaled(np.full(len(point.x), ratio[0] ** -0.5))
            corrected = Information(
                problem, point, freedom.inflation, matrix, factor_of(problem, matrix, prior)
            )
        else:
            corrected = Information.at(problem, point, freedom.inflation, prior)
        shares = Shares.of(corrected, freedom.components) if freedom.components else None
        return Covariance(
            problem, point, corrected.matrix, corrected.factor, freedom, shares, fitted
        )

    @property
    def dof(self) -> float:
        """Of all estimated noise together; infinite if the noise is given."""
        return self.freedom.total

    @property
    def dof_by_quantity(self) -> dict[str, float]:
        """Of those whose noise is estimated."""
        groups = zip(self.problem.noise, self.freedom.group)
        return {name: float(self.freedom.left[g]) for name, g in groups if g >= 0}

    @property
    def inflation(self) -> np.ndarray:
        return self.freedom.inflation

    def errors(self, rows: np.ndarray, experiment: np.ndarray) -> Errors:
        """Of the quantities that have these rows of `root`."""
        variance = np.vecdot(rows, rows)
        if self.shares is None:
            return Errors(np.sqrt(variance), np.full(len(rows), self.freedom.least))
        extra, dof = self.shares.of_errors(rows, experiment)
        return Errors(np.sqrt(variance + extra), np.where(np.isnan(dof), self.dof, dof))

    def for_refits(self) -> tuple[Problem, Point]:
        """The problem that profiles and resamples fit, and its optimum.

        With a short column, every column keeps the weight that the fit gave it.
        """
        problem, x, index = self.problem, self.point.x.copy(), self.problem.unknowns.noise_sds
        if self.is_weighted:
            own = problem.observations.noise_sd < len(index)
            sigma = self.point.sigma * np.sqrt(self.fitted.inflation)
            x[index[problem.observations.noise_sd[own]]] = sigma[own]
            problem = short_columns.holding(problem, np.ones(len(index), bool))
        point = problem.score(x, self.point.prediction)
        assert isinstance(point, Point)
        return problem, point

    @property
    def is_weighted(self) -> bool:
        """Whether some column is too short for maximum likelihood to have weighted it."""
        return bool((self.fitted.inflation != 1).any())

    def loosened(self) -> tuple[CovarianceFactor, CovarianceFactor]:
        """Roots under the prior on the weights, and under a far wider one."""
        problem, prior = self.problem, precision(self.problem)
        rounding = 1e-11 * self.information.diagonal() * problem.unknowns.network
        firm, loose = (
            np.maximum(prior, 1e4 * rounding),
            np.maximum(np.minimum(1e-6 * prior, 1e-7), rounding),
        )
        return factor_of(problem, self.information, firm), factor_of(
            problem, self.information, loose
        )


def t_quantile(dof: Any) -> Any:
    """How many standard errors a 95% interval reaches to each side."""
    from scipy.special import stdtrit

    return stdtrit(np.clip(dof, LEAST_DOF, 1e12), 0.975)
