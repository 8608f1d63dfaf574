"""Fit a formula's constants through a `Problem`, and score the result by description length."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.interpreter import TooLong
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.search.ranking import FAR_BEHIND, FLOOR, FormulaFit
from hybridmodels.equations import Constant
from hybridmodels.expressions import Name
from hybridmodels.inference.autocorrelation import whitened
from hybridmodels.inference.point import Failure, Point
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.transforms import ParameterSpace
from hybridmodels.optimizers.descent import descend
from hybridmodels.optimizers.quadratic_model import QuadraticModel
from hybridmodels.simulation.program import Tolerances
from hybridmodels.solvers.status import Variant
from hybridmodels.uncertainty.lack_of_fit import QuantityResiduals
from hybridmodels.uncertainty.metrics import sum_of_squares
from hybridmodels.uncertainty.residuals import quantities

from .formula_constants import FormulaConstants
from .formula_model import MAX_CONSTANTS, P, bytecode_of, with_formula
from .noise_shape import as_normal, likeliest_sigmas
from .statements import Statements

_STEPS = (3, 8, 20, 40)  # of successive descents, between which the shape of the noise is renewed
_BRIEF_STEPS = _STEPS[:2]
# Gains in nats, all far below a tie: one that ends a descent, one that is not worth another, and
# the least that another must have made.
_TOLERANCE, _WORTH_A_DESCENT, _PROGRESS = 0.02, 0.05, 0.1
_OPTIMISM = 2  # times the promised gain: the most that a fit is expected to improve
_RTOL_SHARE, _COARSEST = 1 / 300, 3e-5  # of the relative noise, and at most
_STATED_RTOL = FLOOR / 10  # one for all fits, since it sets the floor under a stated sigma


def scored(
    problem: Problem,
    point: Point,
    space: FormulaSpace,
    constants: FormulaConstants,
    places: np.ndarray,
    information: np.ndarray,
) -> FormulaFit:
    """The fit at `point`. The formula's constants, and then the free shared ones, are at `places`.

    `information` is Fisher's on these, with the local unknowns profiled out.
    """
    others = places[len(constants) :]
    steps = problem.space.with_known_scales().unit(point.x)[others]
    precision = constants.precision(point.x[places], information, steps)
    errors = np.full(problem.unknowns.shared_size, np.nan)
    errors[others] = precision.other_errors
    formula = constants.formula(point.x[places])
    return FormulaFit(
        formula=formula,
        neg_log_likelihood=point.value,
        complexity=precision.cost + space.cost(formula.terms),
        covariance=precision.covariance,
        residuals=whitened(problem, point)[0],
        sum_of_squares=sum_of_squares(problem, point),
        point=point,
        other_errors=errors,
    )


def other_constants(problem: Problem, fit: FormulaFit) -> dict[Constant, float]:
    """The shared constants that were fitted beside the formula's, with their standard errors."""
    found = {}
    for name, i in problem.unknowns.index.items():
        if i < len(fit.other_errors) and not np.isnan(fit.other_errors[i]):
            constant = Constant(name, float(fit.point.x[i]), float(problem.space.lower[i]))
            found[constant] = float(fit.other_errors[i])
    return found


class Refitter:
    """Fits the formulas of `discover` to the observations of one `formula_problem`.

    Where no noise is stated, sigma is a multiple of a shape, `Observations.relative_sigma`. A
    descent holds the shape and profiles out the multiple. Then the shape is estimated anew.
    `first_shape` is for fits that follow no other, and `sizes` are those of the states.
    """

    def __init__(
        self,
        problem: Problem,
        space: FormulaSpace,
        statements: Statements,
        first_shape: np.ndarray,
        sizes: np.ndarray,
    ) -> None:
        self._problem, self._space, self._sizes = problem, space, sizes
        observations = problem.observations
        is_stated = np.array([statements.noise_of(name) is not None for name in problem.noise])
        self._shaped = np.flatnonzero(~is_stated[observations.quantity])
        self._unstated = as_normal(observations.take(self._shaped))
        self._first_shape = first_shape[self._shaped]
        if len(self._shaped):  # as large as the values, which asks for a coarse solver
            self._first_shape /= np.mean(self._first_shape / self._unstated.size)

    def __call__(
        self,
        problem: Problem,
        start: np.ndarray,
        formula: Formula,
        near: FormulaFit | None,
        rival: float,
        brief: bool = False,
    ) -> FormulaFit | None:
        """Fit from the formula's own constants, and the other unknowns of `start`, or give None.

        `problem` may be cut into intervals. The fit is given up once it has no hope of coming near
        the length `rival`. A `brief` one starts near its optimum, and follows no long valley.
        """
        constants = FormulaConstants(formula, self._space.signed)
        try:
            problem, x = self.bound(problem, constants, start)
        except TooLong:
            return None
        shape = near.point.sigma[self._shaped] if near else self._first_shape
        variant = near.point.prediction.tolerances.variant if near else Variant.FAST
        fit = None
        for steps in _BRIEF_STEPS if brief else _STEPS:
            tolerances = Tolerances(self._rtol(shape), problem.solver.max_steps, variant)
            shaped = self._with_shape(problem, shape)
            point = descend(shaped, x, tolerances, steps=steps, tolerance=_TOLERANCE).point
            point = point and self._rescored(problem, point)
            if point is None:
                break
            x, shape = point.x, point.sigma[self._shaped]
            variant = point.prediction.tolerances.variant
            before, fit = fit, self._fit_at(problem, point, constants)
            if before and fit.neg_log_likelihood > before.neg_log_likelihood - _PROGRESS:
                return min(before, fit, key=lambda each: each.neg_log_likelihood)
            gain = _promised_gain(problem, point)
            if gain < _WORTH_A_DESCENT or fit.length - _OPTIMISM * gain > rival + FAR_BEHIND:
                break
        return fit

    def bound(
        self, problem: P, constants: FormulaConstants, start: np.ndarray
    ) -> tuple[P, np.ndarray]:
        """The problem with this formula in it, and `start` with the formula's constants."""
        speeds = map(Name, problem.model.states[self._space.outputs :])
        rates = [*speeds, *constants.expressions(self._space)]
        bytecode = bytecode_of(rates, self._space.names, len(constants))
        space = ParameterSpace(*(array.copy() for array in problem.space))
        space.free[:MAX_CONSTANTS], space.scale[:MAX_CONSTANTS] = False, 1.0
        for whole, own in zip(space, constants.space):
            whole[: len(constants)] = own
        x = start.copy()
        x[:MAX_CONSTANTS] = 0.0
        x[: len(constants)] = constants.start
        return replace(with_formula(problem, bytecode, self._sizes), space=space), x

    def quantities(self, fit: FormulaFit, starts: int) -> Iterator[QuantityResiduals]:
        """For the tests of lack of fit. Each quantity was free to choose so many `starts`."""
        spent = starts + len(fit.covariance) / len(self._problem.noise)
        for each in quantities(self._problem, fit.point, None):
            dof = each.stated_dof and max(each.stated_dof - spent, 1.0)
            yield each._replace(spent=spent, stated_dof=dof)

    def _rtol(self, shape: np.ndarray) -> float:
        """A solver's error that is small beside the noise."""
        if not self._problem.model.states:
            return FLOOR * _RTOL_SHARE
        if len(shape) < len(self._problem.observations.observed):
            return _STATED_RTOL
        return min(float(np.mean(shape / self._unstated.size)) * _RTOL_SHARE, _COARSEST)

    def _with_shape(self, problem: Problem, shape: np.ndarray, held: bool = False) -> Problem:
        """With sigma as a multiple of `shape` that stays above the floor, or is `held` at 1."""
        if not len(shape):
            return problem
        observations = problem.observations
        relative = np.ones(len(observations.observed))
        relative[self._shaped] = shape
        noise_sd = observations.noise_sd[self._shaped]
        own = np.unique(noise_sd)
        squares = np.bincount(noise_sd, (FLOOR * self._unstated.size / shape) ** 2)
        lower, upper = problem.space.lower.copy(), problem.space.upper.copy()
        places = problem.unknowns.noise_sds[own]
        lower[places] = np.sqrt(squares[own] / np.bincount(noise_sd)[own])
        if held:
            lower[places] = upper[places] = 1.0
        return problem.with_observations(relative_sigma=relative).with_space(
            lower=lower, upper=upper
        )

    def _rescored(self, problem: Problem, point: Point) -> Point | None:
        """The point under the likeliest shape of the noise, whose cost is added to its value."""
        cost = 0.0
        if len(self._shaped):
            shape, cost = likeliest_sigmas(self._unstated, point.mean[self._shaped])
            problem = self._with_shape(problem, shape, held=True)
        found = problem.score(point.x, point.prediction, expected=True)
        return None if isinstance(found, Failure) else found._replace(value=found.value + cost)

    def _fit_at(self, problem: Problem, point: Point, constants: FormulaConstants) -> FormulaFit:
        places = np.flatnonzero(problem.searched.free[: problem.unknowns.shared_size])
        information = point.gauss_newton.profiled()[np.ix_(places, places)]
        # Sensitivities are most of a point's size, and hundreds of fits are kept.
        slim = point.without_derivatives()
        prediction = slim.prediction._replace(mean=point.prediction.mean[:, :1].copy())
        slim = slim._replace(prediction=prediction)
        fit = scored(problem, slim, self._space, constants, places, information)
        # In Fisher's information, a noise sd that the user has named is independent of all else.
        named = problem.unknowns.noise_sds[problem.unknowns.noise_sds < problem.unknowns.model_size]
        if len(named):
            fit.other_errors[named] = (point.gauss_newton.diagonal()[named] + 1e-300) ** -0.5
        return fit


def _promised_gain(problem: Problem, point: Point) -> float:
    """What a Newton step would gain, if the noise then shrinks with the residuals.

    It takes twice its gain g off a sum of squares of about n, which is worth -n/2 log(1 - 2g/n).
    """
    count, gain = len(point.mean), QuadraticModel.at(point, problem.searched).gain
    return float(-count / 2 * np.log(max(1 - 2 * gain / count, 1e-9)))
