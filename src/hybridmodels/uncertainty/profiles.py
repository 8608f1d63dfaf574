"""Profile likelihood: hold one constant, refit the others, and see how far it can go.

The rise is D = 2 (loss - least loss), and an interval ends where D reaches `threshold`. Each side
is followed by continuation in sqrt(D), which is a straight line where the model is linear.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.point import Failure, Point, Prediction
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.descent import descend, threads_for
from hybridmodels.optimizers.quadratic_model import regularised
from hybridmodels.optimizers.refinement import Progress
from hybridmodels.runtime.workers import share_out

from .covariance import Covariance, t_quantile
from .covariance_factor import CovarianceFactor
from .freedom import LEAST_DOF
from .information import factor_of, widened_prior

_MOST_POINTS = 60  # to each side
_FAR = 1e5  # times the constant's size; a profile that is still low there is open
_STRIDE = 0.35  # of the way to the threshold, for one step
_FIRST_STEP, _LONGEST_LOG_STEP = 0.7, 2.0  # at most, in the coordinates of `ParameterSpace`
_LONGEST_MOVE = 10  # of the logarithm of any other constant, in the prediction of a step
_SHORTEST_STEP = 1e-6  # of the distance covered; a profile that fails within it has ended
_LEVEL = 0.05  # slope * distance; a profile that climbs less is level
_LEAST_HEIGHT = 1e-3  # below which the slope of sqrt(D) is 0 / 0
_NEWTON_STEPS, _NEAR_GOAL = 20, 5e-3  # in finding an end, and the relative error that is left
_REFIT_STEPS, _REFIT_TOLERANCE = 100, 1e-5
FAILED_SOLVE_STEPS = 2000  # a solve that fails has usually run to its limit of so many or more
_SOLVES_FOR_MODES = 20  # what the search for random effects costs beside their derivatives
_OVERHEAD = 5000  # the `work` of an evaluation that solves nothing


class Profile(NamedTuple):
    """`rise` is twice the loss in log-likelihood at each of `values`."""

    values: np.ndarray
    rise: np.ndarray
    threshold: float
    ci95: tuple[float | None, float | None]
    """None where the data leave an end open."""
    failed: bool = False
    """Whether an end is None only because the model could not be solved further out."""

    def to_dict(self) -> dict[str, Any]:
        arrays = {"values": self.values.tolist(), "rise": self.rise.tolist()}
        return self._asdict() | arrays | {"ci95": list(self.ci95)}


class _ProfilePoint(NamedTuple):
    distance: float  # from the optimum, in the coordinates of `ParameterSpace`
    height: float  # sqrt(D)
    slope: float  # of the height by the distance
    point: Point
    tangent: np.ndarray  # how far all unknowns move for a unit of distance


class _Side(NamedTuple):
    """One side of a profile, once it has been followed."""

    end: float | None
    points: list[tuple[float, float]]  # values of the constant, and D
    failed: bool


def threshold(dof: float, inflation: float, held: bool = False, level: float = 0.95) -> float:
    """How far twice the negative log-likelihood has risen at the ends of a profile interval.

    By the F test that is n log(1 + t^2 / dof), for Student's t. `inflation` is the constant's
    variance over the one that the loss shows, which is n / dof for one noise sd. With the noise
    sds `held`, the loss is a sum of squares, with no logarithm.
    """
    t_squared, dof = float(t_quantile(dof, level)) ** 2, max(dof, LEAST_DOF)
    if held or dof == np.inf:
        return inflation * t_squared
    return inflation * (dof * math.log1p(t_squared / dof))


def thresholds(
    covariance: Covariance,
    rows_under: Callable[[CovarianceFactor], tuple[np.ndarray, np.ndarray]],
    level: float = 0.95,
) -> list[float]:
    """For some quantities, the rise of the profile at which the interval of each ends.

    `rows_under` gives their error rows and experiments. Each has its own degrees of freedom, and
    its own ratio of true to apparent variance.
    """
    problem, errors = covariance.problem, covariance.errors(*rows_under(covariance.factor))
    inflation = np.full(len(errors.se), covariance.inflation.max())
    is_corrected = covariance.is_weighted or problem.mixed or covariance.sandwich
    if is_corrected or problem.prior_term is not None or np.ptp(covariance.inflation) > 0:
        of_loss = factor_of(problem, covariance.fitted.matrix, widened_prior(problem))
        apparent = np.linalg.norm(rows_under(of_loss)[0], axis=1)
        inflation = (errors.se / np.where(apparent > 0, apparent, 1.0)) ** 2
    pairs = zip(errors.dof.tolist(), inflation.tolist())
    if covariance.sandwich is None:
        return [threshold(dof, own, covariance.is_weighted, level) for dof, own in pairs]
    # The runs set the degrees of freedom of t, but the loss is still that of all n readings.
    rises = np.array([threshold(dof, own, True, level) for dof, own in pairs])
    count = problem.observations.readings.sum()
    is_profiled = covariance.dof < np.inf and not covariance.profiles_hold_noise
    return (count * np.log1p(rises / count) if is_profiled else rises).tolist()


def work(problem: Problem, prediction: Prediction) -> int:
    """The cost of one evaluation, in solver steps times states times derivatives."""
    solving = prediction.steps * len(problem.data) * len(problem.model.states)
    solves = _SOLVES_FOR_MODES + len(problem.mixed.random) if problem.mixed else 1
    return solves * (_OVERHEAD + solving * prediction.mean.shape[1] + prediction.mean.size)


def profiles(
    covariance: Covariance,
    places: Mapping[str, int],
    progress: Progress = lambda what, done, total: None,
    budget: float = math.inf,
) -> dict[str, Profile]:
    """The profile likelihood and 95% interval of each constant, whose index is in `places`.

    `budget` is what one constant may cost, in the units of `work`. A side that uses up its half is
    left open, and the profile is marked as failed.
    """
    problem, best = covariance.for_refits(covariance.profiles_hold_noise)
    index = np.array(list(places.values()), int)
    limits = thresholds(covariance, lambda factor: factor.of_unknowns(index))
    job = partial(_follow_side, covariance._replace(problem=problem), best, budget / 2)
    tasks = [(i, sign, limit**0.5) for i, limit in zip(places.values(), limits) for sign in (-1, 1)]
    sides: list[_Side] = []
    with threads_for(problem):
        for side in share_out(job, tasks):
            sides.append(side)
            progress("profiles", len(sides) // 2, len(places))
    found = {}
    for (name, i), limit, down, up in zip(places.items(), limits, sides[::2], sides[1::2]):
        values, rise = np.array(sorted([(best.x[i], 0.0), *down.points, *up.points])).T
        found[name] = Profile(values, rise, limit, (down.end, up.end), down.failed or up.failed)
    return found


def _follow_side(
    covariance: Covariance, best: Point, budget: float, task: tuple[int, int, float]
) -> _Side:
    """Follow one constant's profile likelihood from the optimum `best` to one end of its interval.

    `task` is the constant's index, the direction (-1 or 1), and sqrt(2 * rise of the loss) at the
    end. The side fails once its evaluations have cost `budget`, as `work` counts them.
    """
    i, sign, goal = task
    continuation = _Continuation(covariance, best, i, sign, budget)
    try:
        end = continuation.find_end(goal)
    except _OutOfBudget:
        return _Side(None, continuation.points, failed=True)
    return _Side(end, continuation.points, continuation.failed)


class _OutOfBudget(Exception):
    pass


class _Continuation:
    """Follows the profile of unknown `i` in the direction `sign`, by predictor and corrector."""

    def __init__(
        self, covariance: Covariance, best: Point, i: int, sign: int, budget: float
    ) -> None:
        """Start at the optimum `best`. `budget` is what all refits may cost, as `work` counts it.

        The height of the profile is sqrt(2 * rise of the loss). Distances along it are steps in
        `coordinates`, which are logarithmic for a constant that varies by factors.
        """
        fit_space = covariance.problem.space
        rows, _ = covariance.factor.of_unknowns(np.array([i]))
        se = np.linalg.norm(rows)
        scale = fit_space.with_known_scales().scale
        # Steps need a size above 0: the typical one if known, else the fitted value, and if that
        # is 0 too the standard error, capped since it is huge where the data say nothing.
        scale[i] = fit_space.scale[i] or abs(best.x[i]) or min(se, 1.0)
        self.problem = covariance.problem.holding(i)
        # The bounds and scales for refits, which move all free unknowns but `i` and the noise sds.
        self.space = self.problem.searched._replace(scale=scale)
        self.best, self.i, self.sign, self.budget = best, i, sign, budget
        self.coordinates = self.space.around(best.x)
        to_lower, to_upper = self.space.limits(self.coordinates)
        self.distance_to_bound = abs(to_upper[i] if sign > 0 else to_lower[i])
        # Near the optimum the height is |x - best| / se, and dx / d(distance) is this scale.
        self.height_slope_at_optimum = float(self.coordinates.scale[i] / se)
        self.points: list[tuple[float, float]] = []  # (value of the constant, 2 * rise of the loss)
        self.failed = False

    def find_end(self, goal: float) -> float | None:
        """The value of the constant at which sqrt(2 * rise of the loss) reaches `goal`.

        It is the constant's bound if the profile is still climbing there. It is None if the profile
        stays low, or if it cannot be followed, which sets `failed`.
        """
        space, i = self.space, self.i
        bound = float(space.upper[i] if self.sign > 0 else space.lower[i])
        size = max(abs(self.best.x[i]), space.scale[i])
        inside = self._with_tangent(0.0, self.best)._replace(slope=self.height_slope_at_optimum)
        longest = _FIRST_STEP
        for _ in range(_MOST_POINTS):
            if inside.distance >= self.distance_to_bound:
                # A range that merely cuts off a level profile says nothing. Zero is a true end.
                is_level = inside.distance > 0 and inside.slope * inside.distance < _LEVEL
                return None if is_level and bound != 0 else bound
            if abs(inside.point.x[i]) > _FAR * size:
                return None
            step = min(_STRIDE * goal / max(inside.slope, 1e-300), longest)
            there = self._refit(min(inside.distance + step, self.distance_to_bound), inside)
            if there is None:
                longest = step / 4
                if longest < _SHORTEST_STEP * inside.distance:
                    break
            elif there.height >= goal:
                end = self._crossing(inside, there, goal)
                if not isinstance(end, _ProfilePoint):
                    self._record(there)
                    return self._value_at(end)
                inside, longest = end, step  # `there` was only a poor refit, so go on
            else:
                self._record(there)
                inside = there
                longest = min(2 * step, _LONGEST_LOG_STEP) if space.log[i] else 2 * step
        self.failed = True
        return None

    def _crossing(
        self, inside: _ProfilePoint, outside: _ProfilePoint, goal: float
    ) -> float | _ProfilePoint:
        """The distance at which the profile's height is `goal`, by Newton's method in a bracket.

        `inside` lies below that height, and `outside` above it. If `outside` proves to have been
        merely a bad refit, the better point there is given.
        """
        for _ in range(_NEWTON_STEPS):
            near = min(inside, outside, key=lambda each: abs(each.height - goal))
            guess = near.distance + (goal - near.height) / max(near.slope, 1e-300)
            if not inside.distance <= guess <= outside.distance:
                guess = (inside.distance + outside.distance) / 2
            elif abs(near.height - goal) < _NEAR_GOAL * goal:
                return guess
            there = self._refit(guess, inside)
            if there is None:
                break
            self._record(there)
            if there.height < goal:
                inside = there
            else:
                outside = there
        again = self._refit(outside.distance, inside)
        return again if again is not None and again.height < goal else outside.distance

    def _refit(self, distance: float, near: _ProfilePoint) -> _ProfilePoint | None:
        """Hold the constant at `distance` from the optimum and refit the rest; None on failure.

        The refit starts from the tangent's prediction at the point `near`, or else at `near`
        itself.
        """
        x, tolerances = near.point.x, near.point.prediction.tolerances
        step = near.tangent * (distance - near.distance)
        step = np.where(self.space.log, np.clip(step, -_LONGEST_MOVE, _LONGEST_MOVE), step)
        for start in (self.space.move(self.space.around(x), step), x.copy()):
            start[self.i] = self._value_at(distance)
            found = descend(
                self.problem,
                start,
                tolerances,
                steps=_REFIT_STEPS,
                tolerance=_REFIT_TOLERANCE,
                watch=self._charge,
            )
            if found.point:
                return self._with_tangent(distance, found.point)
        return None

    def _with_tangent(self, distance: float, point: Point) -> _ProfilePoint:
        """A refitted point, with the direction in which the profile goes on.

        The other unknowns o stay at their optimum if they move by -H_oo^-1 H_oi for a unit of
        unknown i, where H is the Gauss-Newton matrix.
        """
        space, i, x, matrix = self.space, self.i, point.x, point.gauss_newton
        unit = space.unit(x)
        if not space.log[i]:
            unit[i] = self.coordinates.scale[i]
        moving = space.free & (x > space.lower) & (x < space.upper)
        own = np.arange(len(x)) == i
        solve = regularised(matrix.scaled(unit * moving)).inverse()
        tangent = self.sign * (own - solve(matrix.times(own * unit) * unit * moving))
        height = math.sqrt(max(2 * (point.value - self.best.value), 0.0))
        slope_of_loss = float(point.gradient @ (unit * tangent))
        slope = slope_of_loss / height if height > _LEAST_HEIGHT else 0.0
        return _ProfilePoint(distance, height, slope, point, tangent)

    def _value_at(self, distance: float) -> float:
        """The value of the constant at this distance from the optimum."""
        step = np.zeros(len(self.best.x))
        step[self.i] = self.sign * distance
        return float(self.space.move(self.coordinates, step)[self.i])

    def _record(self, at: _ProfilePoint) -> None:
        self.points.append((at.point.x[self.i], 2 * (at.point.value - self.best.value)))

    def _charge(self, evaluated: Point | Failure) -> None:
        """Take the work of one evaluation from the budget, and stop if that is spent.

        Both count solver steps times states times derivatives, so that the outcome does not depend
        on the machine. A failed solve reports no steps, and is charged a typical number.
        """
        if isinstance(evaluated, Point):
            prediction = evaluated.prediction
        else:
            prediction = self.best.prediction._replace(steps=FAILED_SOLVE_STEPS)
        self.budget -= work(self.problem, prediction)
        if self.budget < 0:
            raise _OutOfBudget
