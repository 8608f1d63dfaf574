"""Profile likelihood: hold one constant, refit the others, and see how far it can go."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.problem import Failure, Point, Prediction, Problem
from hybridmodels.optimizers.descent import descend, threads_for
from hybridmodels.optimizers.multistart import Progress
from hybridmodels.optimizers.quadratic_model import regularised
from hybridmodels.runtime.workers import share_out

from .covariance import PENALTY_RELAXATION, Covariance, t_quantile
from .freedom import LEAST_DOF
from .information import factor_of, precision

_POINTS = 60  # at most, to each side
_FAR = 1e5  # times the constant's size; a profile that is still low there is open
_STRIDE = 0.35  # of the way to the threshold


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


class _Stop(NamedTuple):
    """A place on the profile."""

    distance: float  # from the optimum, in steps of `ParameterSpace`
    root: float  # of the rise; this grows in a straight line where the model is linear
    slope: float  # of `root`
    point: Point
    tangent: np.ndarray  # the steps that all unknowns take for one step of this constant


def threshold(dof: float, inflation: float, held: bool = False) -> float:
    """The rise at the ends of a 95% interval: the F test's, n log(1 + t^2 / dof).

    `inflation` is the constant's variance over the one that the loss shows, which is n / dof for
    one deviation. With the deviations `held`, the loss is a sum of squares, with no logarithm.
    """
    square, dof = float(t_quantile(dof)) ** 2, max(dof, LEAST_DOF)
    return inflation * (square if held or dof == np.inf else dof * math.log1p(square / dof))


def _thresholds(covariance: Covariance, index: np.ndarray) -> list[float]:
    problem, errors = covariance.problem, covariance.errors(*covariance.factor.of_unknowns(index))
    inflation = np.full(len(index), covariance.inflation.max())
    if covariance.is_weighted or np.ptp(covariance.inflation) > 0:
        shown = factor_of(
            problem, covariance.fitted.matrix, precision(problem) / PENALTY_RELAXATION
        )
        inflation = (errors.se / np.linalg.norm(shown.of_unknowns(index)[0], axis=1)) ** 2
    pairs = zip(errors.dof.tolist(), inflation.tolist())
    return [threshold(*pair, covariance.is_weighted) for pair in pairs]


def work(problem: Problem, prediction: Prediction) -> int:
    """The cost of one evaluation, in solver steps times states times derivatives."""
    solving = prediction.steps * len(problem.data) * len(problem.model.states)
    return 5000 + solving * prediction.mean.shape[1] + prediction.mean.size


def profiles(
    covariance: Covariance,
    places: Mapping[str, int],
    progress: Progress = lambda what, done, total: None,
    budget: float = math.inf,
) -> dict[str, Profile]:
    """A profile fails once either side has done half the `budget` of `work`."""
    problem, best = covariance.for_refits()
    limits = _thresholds(covariance, np.array(list(places.values()), int))
    job, sides = partial(_side, covariance._replace(problem=problem), best, budget / 2), []
    walks = [(i, sign, limit**0.5) for i, limit in zip(places.values(), limits) for sign in (-1, 1)]
    with threads_for(problem):
        for side in share_out(job, walks):
            sides.append(side)
            progress("profiles", len(sides) // 2, len(places))
    found = {}
    for j, (name, i) in enumerate(places.items()):
        ends, (down, up), failed = zip(*sides[2 * j : 2 * j + 2])
        values, rise = np.array(sorted([(best.x[i], 0.0), *down, *up])).T
        found[name] = Profile(values, rise, limits[j], ends, any(failed))
    return found


def _side(
    covariance: Covariance, best: Point, budget: float, which: tuple[int, int, float]
) -> tuple[float | None, list[tuple[float, float]], bool]:
    i, sign, goal = which
    walk = _Walk(covariance, best, i, sign, budget)
    try:
        return walk.to(goal), walk.seen, walk.failed
    except _Spent:
        return None, walk.seen, True


class _Spent(Exception):
    """A walk has used up its budget."""


class _Walk:
    """One side of one profile."""

    def __init__(
        self, covariance: Covariance, best: Point, i: int, sign: int, budget: float
    ) -> None:
        space = covariance.problem.space
        se = np.linalg.norm(covariance.factor.of_unknowns(np.array([i]))[0])
        scale = space.with_known_scales().scale
        scale[i] = space.scale[i] or abs(best.x[i]) or min(se, 1.0)
        self.problem = covariance.problem.holding(i)
        self.space = self.problem.searched._replace(scale=scale)
        self.best, self.i, self.sign = best, i, sign
        self.steps = self.space.around(best.x)
        self.unit = self.steps.scale
        self.room = abs(self.space.limits(self.steps)[sign > 0][i])
        self.first = float(self.unit[i] / se)
        self.seen: list[tuple[float, float]] = []
        self.failed, self.budget = False, budget

    def spend(self, point: Point | Failure) -> None:
        """A solve that fails has usually run to its limit of 2,000 steps or more."""
        failed = self.best.prediction._replace(steps=2000)
        self.budget -= work(self.problem, point.prediction if isinstance(point, Point) else failed)
        if self.budget < 0:
            raise _Spent

    def value(self, distance: float) -> float:
        step = np.zeros(len(self.unit))
        step[self.i] = self.sign * distance
        return float(self.space.move(self.steps, step)[self.i])

    def stop(self, distance: float, point: Point) -> _Stop:
        space, i, x = self.space, self.i, point.x
        unit = space.unit(x)
        unit[i] = unit[i] if space.log[i] else self.unit[i]
        moving = space.free & (x > space.lower) & (x < space.upper)
        own = np.arange(len(x)) == i
        solve = regularised(point.gauss_newton.scaled(unit * moving)).inverse()
        tangent = self.sign * (own - solve(point.gauss_newton.times(own * unit) * unit * moving))
        root = math.sqrt(max(2 * (point.value - self.best.value), 0.0))
        climb = float(point.gradient @ (unit * tangent))
        return _Stop(distance, root, climb / root if root > 1e-3 else 0.0, point, tangent)

    def visit(self, distance: float, near: _Stop) -> _Stop | None:
        """Start where the valley leads, or else straight across from `near`."""
        x, step = near.point.x, near.tangent * (distance - near.distance)
        step = np.where(self.space.log, np.clip(step, -10, 10), step)
        for start in (self.space.move(self.space.around(x), step), x.copy()):
            start[self.i] = self.value(distance)
            tolerances = near.point.prediction.tolerances
            found = descend(
                self.problem, start, tolerances, steps=100, tolerance=1e-5, watch=self.spend
            )
            if found.point:
                return self.stop(distance, found.point)
        return None

    def record(self, stop: _Stop) -> None:
        self.seen.append((stop.point.x[self.i], 2 * (stop.point.value - self.best.value)))

    def to(self, goal: float) -> float | None:
        """Where the root of the rise reaches `goal`; None if it never does."""
        bound = float((self.space.upper if self.sign > 0 else self.space.lower)[self.i])
        size = max(abs(self.best.x[self.i]), self.space.scale[self.i])
        inside = self.stop(0.0, self.best)._replace(slope=self.first)
        longest = 0.7
        for _ in range(_POINTS):
            if inside.distance >= self.room:
                # A range that merely cuts off a level profile says nothing. Zero is a true end.
                level = inside.distance > 0 and inside.slope * inside.distance < 0.05
                return None if level and bound != 0 else bound
            if abs(inside.point.x[self.i]) > _FAR * size:
                return None
            step = min(_STRIDE * goal / max(inside.slope, 1e-300), longest)
            there = self.visit(min(inside.distance + step, self.room), inside)
            if there is not None and there.root >= goal:
                inside, there, end = self.close_in(inside, there, goal)
                if end is not None:
                    self.record(there)
                    return self.value(end)
                longest = step
            elif there is not None:
                self.record(inside := there)
                longest = min(2 * step, 2.0) if self.space.log[self.i] else 2 * step
            elif (longest := step / 4) < 1e-6 * inside.distance:
                break
        self.failed = True
        return None

    def close_in(
        self, inside: _Stop, beyond: _Stop, goal: float
    ) -> tuple[_Stop, _Stop, float | None]:
        """Newton's method in a bracket. No end is given if `beyond` was merely a bad refit."""
        outside = beyond
        for _ in range(20):
            near = min(inside, outside, key=lambda stop: abs(stop.root - goal))
            guess = near.distance + (goal - near.root) / max(near.slope, 1e-300)
            if not inside.distance <= guess <= outside.distance:
                guess = (inside.distance + outside.distance) / 2
            elif abs(near.root - goal) < 5e-3 * goal:
                return inside, beyond, guess
            if (there := self.visit(guess, inside)) is None:
                break
            self.record(there)
            inside, outside = (there, outside) if there.root < goal else (inside, there)
        again = self.visit(outside.distance, inside)
        if again is not None and again.root < goal:
            return again, beyond, None
        return inside, beyond, outside.distance
