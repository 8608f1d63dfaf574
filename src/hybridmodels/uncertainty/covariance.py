"""The covariance of the unknowns near an optimum, and the errors that follow from it."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.point import Point, solved
from hybridmodels.inference.problem import Problem

from . import short_columns
from .covariance_factor import CovarianceFactor
from .freedom import LEAST_DOF, DegreesOfFreedom, KenwardRoger, degrees_of_freedom
from .information import Information, factor_of, widened_prior, with_derivatives
from .mixed_covariance import Variances, with_random_effects
from .run_differences import find_suspect
from .sandwich import Sandwich


class Errors(NamedTuple):
    """Standard errors, each with its degrees of freedom."""

    se: np.ndarray
    dof: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """False where an error rests on noise that the data leave unknown."""
        return self.dof >= LEAST_DOF

    @property
    def half_width(self) -> np.ndarray:
        """Of the 95% interval."""
        return self.reach(0.95)

    def reach(self, level: float) -> np.ndarray:
        """To each side, in an interval of this level."""
        return np.where(self.known, t_quantile(self.dof, level) * self.se, np.inf)


class Correction(Protocol):
    def correction(self, rows: np.ndarray, experiment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What to add to the variance of each error row, and its degrees of freedom or NaN."""
        ...


class Covariance(NamedTuple):
    """From Fisher's information, with weights and random effects integrated out."""

    problem: Problem
    point: Point
    """With derivatives."""
    information: Arrowhead
    """Of the data and any objective priors, corrected for the degrees of freedom used."""
    factor: CovarianceFactor
    freedom: DegreesOfFreedom
    small_sample: Correction | None
    """None if every error has the same degrees of freedom."""
    fitted: Information
    """Under the weights that the fit gave each column."""
    variances: Variances | None = None
    """Of the random effects."""
    sandwich: Sandwich | None = None
    """If the runs differ, although the model does not let them."""

    @staticmethod
    def at(problem: Problem, point: Point) -> "Covariance":
        """The covariance of the unknowns at the optimum `point`.

        Columns with very few values are reweighted first. Then the variances, which maximum
        likelihood underestimates, are raised for the degrees of freedom that the fit used.
        """
        point = with_derivatives(problem, point)
        if problem.mixed:
            parts, corrected = with_random_effects(problem, point)
            suspect = find_suspect(corrected)
            sandwich = suspect and Sandwich.of(corrected, suspect, parts.variances.linear)
            return Covariance(problem, point, *parts, sandwich)
        fitted = Information.at(problem, point, np.ones(len(point.mean)))
        short = short_columns.short(fitted)
        if short.any():
            inflation = short_columns.inflation_of(problem, point, short)
            inflation = short_columns.by_observation(problem, inflation)
            fitted = Information.at(problem, point, inflation)
        freedom = degrees_of_freedom(fitted)
        corrected = _inflated(fitted, freedom.inflation, widened_prior(problem))
        terms = KenwardRoger.of(corrected, freedom.components) if freedom.components else None
        matrix, factor = corrected.matrix, corrected.factor
        suspect = find_suspect(corrected) if freedom.least >= LEAST_DOF else None
        sandwich = suspect and Sandwich.of(corrected, suspect)
        return Covariance(problem, point, matrix, factor, freedom, terms, fitted, None, sandwich)

    @property
    def dof(self) -> float:
        """Of all estimated noise together; infinite if the noise is given."""
        return self.freedom.total

    @property
    def dof_by_quantity(self) -> dict[str, float]:
        """The residual degrees of freedom of each measured quantity whose noise is estimated."""
        groups = zip(self.problem.noise, self.freedom.group)
        return {name: float(self.freedom.residual[g]) for name, g in groups if g >= 0}

    @property
    def inflation(self) -> np.ndarray:
        """For each observation, its variance over the one that maximum likelihood gives it."""
        return self.freedom.inflation

    def errors(self, rows: np.ndarray, experiment: np.ndarray) -> Errors:
        """The standard errors, with degrees of freedom, of some functions of the unknowns.

        Each of `rows` is the gradient of one times `factor`, and `experiment` says whose local
        constants it reads. Where needed, they are corrected for estimated variances, and for runs
        that differ.
        """
        variance, dof = np.vecdot(rows, rows), np.full(len(rows), self.freedom.least)
        extra = np.zeros(len(rows))
        if self.small_sample is not None:
            extra, dof = self.small_sample.correction(rows, experiment)
            dof = np.where(np.isnan(dof), self.dof, dof)
        if self.sandwich is not None:
            between_runs, of_runs = self.sandwich.correction(rows, experiment)
            extra, dof = np.maximum(extra, between_runs), np.fmin(dof, of_runs)
        return Errors(np.sqrt(variance + extra), dof)

    def for_refits(self, holds_noise: bool) -> tuple[Problem, Point]:
        """The problem that profiles and resamples fit, and its optimum.

        With `holds_noise`, every column keeps the weight that the fit gave it.
        """
        if self.problem.mixed:
            return self.problem, self.point
        problem, x, index = self.problem, self.point.x.copy(), self.problem.unknowns.noise_sds
        if holds_noise:
            own = problem.observations.noise_sd < len(index)
            sigma = self.point.sigma * np.sqrt(self.fitted.inflation)
            x[index[problem.observations.noise_sd[own]]] = sigma[own]
            problem = problem.holding(index)
        return problem, solved(problem.score(x, self.point.prediction))

    @property
    def is_weighted(self) -> bool:
        """Whether some column is too short for maximum likelihood to have weighted it."""
        return bool((self.fitted.inflation != 1).any())

    @property
    def profiles_hold_noise(self) -> bool:
        """Where runs differ, a profile rises far. One column's noise could else take that up."""
        has_several = len(self.problem.unknowns.noise_sds) > 1
        return self.is_weighted or (self.sandwich is not None and has_several)


def _inflated(fitted: Information, inflation: np.ndarray, prior: np.ndarray) -> Information:
    """The information with each observation's variance `inflation` times that at the optimum.

    `prior` is the precision of the weights of networks. If all variances change by one factor, the
    matrix is only rescaled.
    """
    problem, point, ratio = fitted.problem, fitted.point, inflation / fitted.inflation
    if np.ptp(ratio) != 0 or problem.prior_term is not None:
        return Information.at(problem, point, inflation, prior)
    matrix = fitted.matrix.scaled(np.full(len(point.x), ratio[0] ** -0.5))
    return Information(problem, point, inflation, matrix, factor_of(problem, matrix, prior))


def t_quantile(dof: ArrayLike, level: float = 0.95) -> np.ndarray:
    """How many standard errors an interval has to each side, by Student's t."""
    from scipy.special import stdtrit

    return stdtrit(np.clip(dof, LEAST_DOF, 1e12), (1 + level) / 2)
