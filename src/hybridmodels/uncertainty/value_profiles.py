"""The profile likelihood of any function g of the unknowns, such as a shelf life or a prediction.

It is followed by adding one made-up measurement c of g to the fit (Kreutz, Raue and Timmer, BMC
Systems Biology 6, 120, 2012). Whatever c is, the optimum has the best likelihood of all unknowns
with its own value of g, and so lies on the profile. To cover many decades, and to pass 0, it is
asinh(g / size) that is measured.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.derived import DerivedValues
from hybridmodels.inference.point import Failure, Point
from hybridmodels.optimizers.descent import SOLVER_STEP_FACTOR, SOLVER_STEPS, threads_for
from hybridmodels.optimizers.levenberg_marquardt import minimise
from hybridmodels.runtime.workers import run_all

from .covariance import Covariance
from .profiles import FAILED_SOLVE_STEPS, Profile, thresholds, work

_SIZE = 0.3  # of the fitted value
_PULL = 0.15  # the sd of the made-up measurement, in standard errors
_FIRST_STEP, _LONGEST_STEP = 0.7, 2.0
_STRIDE = 0.55  # of the way to the threshold, for one step
_FAR = math.asinh(1e5 / _SIZE)  # a profile that is still low there is open
_STALLED = 0.1  # of a step: where g follows by less, it can go no further
_NEAR_GOAL = 0.01  # relative, from where the end is interpolated
_MOST_POINTS, _REFIT_STEPS, _REFIT_TOLERANCE = 40, 60, 1e-5


class Function(NamedTuple):
    at: Callable[[np.ndarray], np.ndarray | None]
    """The value, and its gradient by the shared unknowns and then local ones; None on failure."""
    experiment: int = 0
    """Whose local unknowns those are."""


class ValueProfile(NamedTuple):
    profile: Profile
    """Its interval has the level that was asked for."""
    ends: tuple[np.ndarray, np.ndarray]
    """The unknowns at the lower and the upper end, or as far as the profile was followed."""


class _Place(NamedTuple):
    """A point of the profile, with the made-up measurement among its data."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    gauss_newton: Arrowhead
    resolution: float
    g: float
    rise: float


def value_profiles(
    covariance: Covariance, functions: Sequence[Function], level: float, budget: float = math.inf
) -> list[ValueProfile]:
    """Each function must have a finite value at the fit. `budget` is as in `profiles`."""
    problem, best = covariance.for_refits(covariance.profiles_hold_noise)
    fitted = np.array([function.at(best.x) for function in functions])
    jacobian, experiment = fitted[:, 1:], np.array([each.experiment for each in functions])
    limits = thresholds(covariance, lambda f: (f.rows(jacobian, experiment), experiment), level)
    errors = np.linalg.norm(covariance.factor.rows(jacobian, experiment), axis=1)
    sides = [
        _Side(covariance._replace(problem=problem, point=best), function, g, se, sign, budget / 2)
        for function, g, se in zip(functions, fitted[:, 0].tolist(), errors.tolist())
        for sign in (-1, 1)
    ]
    goals = np.sqrt(limits).repeat(2).tolist()
    with threads_for(problem):
        ends = list(run_all(lambda pair: pair[0].find_end(pair[1]), zip(sides, goals)))
    found = []
    for i, limit in enumerate(limits):
        down, up = sides[2 * i : 2 * i + 2]
        values, rise = np.array(sorted({*down.points, *up.points})).T
        interval = ends[2 * i], ends[2 * i + 1]
        profile = Profile(values, rise, limit, interval, down.failed or up.failed)
        found.append(ValueProfile(profile, (down.x, up.x)))
    return found


def of_derived(
    covariance: Covariance, values: DerivedValues, labels: Sequence[str], budget: float = math.inf
) -> dict[str, Profile]:
    """The 95% profiles of a fit's derived values."""
    functions = [Function(values.function(n), values.at_fit[n].experiment or 0) for n in labels]
    found = value_profiles(covariance, functions, 0.95, budget) if labels else []
    return {label: each.profile for label, each in zip(labels, found)}


class _Side:
    """Follows a profile from the optimum in the direction `sign`."""

    def __init__(
        self, fit: Covariance, function: Function, g: float, se: float, sign: int, budget: float
    ) -> None:
        self.problem, self.best, self.function = fit.problem, fit.point, function
        self.sign, self.budget, self.size = sign, budget, _SIZE * (abs(g) or se) or 1.0
        self.origin = math.asinh(g / self.size)
        self.error = se / math.hypot(g, self.size)  # of the distance from there
        steps = SOLVER_STEPS + SOLVER_STEP_FACTOR * fit.point.prediction.steps
        limit = min(steps, fit.problem.solver.max_steps)
        self.tolerances = fit.point.prediction.tolerances._replace(max_steps=limit)
        self.points, self.x, self.failed, self.is_endless = [(g, 0.0)], fit.point.x, False, False

    def _distance(self, g: float) -> float:
        return self.sign * (math.asinh(g / self.size) - self.origin)

    def _value(self, distance: float) -> float:
        return self.size * math.sinh(self.origin + self.sign * distance)

    def find_end(self, goal: float) -> float | None:
        """The value at which sqrt(2 * rise of the loss) reaches `goal`.

        It is the furthest value if g can go no further, and None if g has no limit there.
        """
        if not self.error > 0:
            return self.points[0][0]
        inside, outside, longest, slope = (0.0, 0.0), None, _FIRST_STEP, 1 / self.error
        for _ in range(_MOST_POINTS):
            if outside is None:
                rise = min(_STRIDE * goal, 1.02 * goal - inside[1])
                step = min(rise / max(slope, 1e-300), longest)
            else:
                share = (goal - inside[1]) / (outside[1] - inside[1])
                step = min(max(share, 0.05), 0.95) * (outside[0] - inside[0])
            there = self._refit(inside[0] + step, slope, step)
            if there is None:
                break
            here = self._distance(there.g), math.sqrt(max(there.rise, 0.0))
            self.points.append((there.g, there.rise))
            gone = here[0] - inside[0]
            if abs(here[1] - goal) < _NEAR_GOAL * goal and gone > 0 and here[1] > inside[1]:
                self.x = there.x
                return self._value(here[0] + (goal - here[1]) * gone / (here[1] - inside[1]))
            if here[1] > goal:
                outside = here
                if gone < 1e-4 * self.error:  # the likelihood falls off a cliff
                    return self._value(here[0])
                continue
            self.x = there.x
            if abs(self.origin + self.sign * here[0]) > _FAR:
                return None
            if gone < _STALLED * step and outside is None:
                return self._at_its_limit(there.g)
            inside, slope = here, (here[1] - inside[1]) / max(gone, 1e-300)
            longest = min(2 * longest, _LONGEST_STEP)
        if outside is not None:
            return self._value(outside[0])
        self.failed = True
        return None

    def _at_its_limit(self, g: float) -> float | None:
        if self.failed or self.is_endless:
            return None
        return 0.0 if abs(g) < 1e-3 * self.size else g

    def _refit(self, distance: float, slope: float, step: float) -> _Place | None:
        """The point of the profile near this distance; None once the budget is spent."""
        sd = _PULL * min(1 / max(slope, 1e-300), 2 * step, 1.0)
        self.failed = self.is_endless = False
        found = minimise(
            lambda x: self._evaluate(x, distance, sd) if self.budget > 0 else None,
            self.x,
            self.problem.searched,
            steps=_REFIT_STEPS,
            tolerance=_REFIT_TOLERANCE,
        )
        return found.point if self.budget > 0 else None

    def _evaluate(self, x: np.ndarray, wanted: float, sd: float) -> _Place | None:
        point, cost = self.problem.evaluate(x, self.tolerances), self.best.prediction
        is_solved = not isinstance(point, Failure)
        self.budget -= work(
            self.problem, cost if is_solved else cost._replace(steps=FAILED_SOLVE_STEPS)
        )
        found = self.function.at(point.x) if isinstance(point, Point) else None
        if isinstance(point, Failure) or found is None or not np.isfinite(found).all():
            is_endless = found is not None and bool(np.isinf(found[0]))
            self.is_endless, self.failed = self.is_endless or is_endless, not is_endless
            return None
        residual = (self._distance(found[0]) - wanted) / sd
        row = self.sign * found[1:] / math.hypot(found[0], self.size) / sd
        size, experiment = len(point.gauss_newton.shared), self.function.experiment
        gradient, own = point.gradient.copy(), size + experiment * (len(row) - size)
        gradient[:size] += residual * row[:size]
        gradient[own : own + len(row) - size] += residual * row[size:]
        return _Place(
            point.x,
            point.value + residual**2 / 2,
            gradient,
            point.gauss_newton.plus_square(row, experiment),
            point.resolution,
            float(found[0]),
            2 * (point.value - self.best.value),
        )
