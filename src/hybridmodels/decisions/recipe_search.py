"""Find the best recipe: descents from several starts on few stages, then one on all of them.

SciPy does the descents: L-BFGS-B in a box, and SLSQP under constraints.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from hybridmodels.runtime.workers import serial_algebra
from hybridmodels.solvers import SolveError

from .recipes import RecipeProblem

OPTIMAL, INFEASIBLE = "optimal", "infeasible"
UNFINISHED = "stopped before the optimum was confirmed"

STARTS, STEPS = 4, 1000
_CANDIDATES = 6  # random recipes that are evaluated for each start
_FEW_STAGES = 24  # starts have no more
_FINER = 4  # times the stages, from one descent to the next
_ROUGH, _ROUGH_STEPS = 1e-5, 100  # the relative gain under which a start ends, and its most steps
_FEASIBLE = 1e-6  # of the size of a limit
HOLDS = 2 * _FEASIBLE  # what a result may miss it by
_FIRST_MOVE = 0.2  # of each range
_WALL = 1e4  # times its size: what stands for a row that is infinite, or cannot be solved
_RESTARTS = 4
_BOXES, _LEAST_BOX = 20, 1e-4  # the most move limits of one descent, and the least of each range
_FAR, _PATIENCE = 1e-3, 40  # a descent gives up on a miss above this, if so many tries leave it

Evaluate = Callable[[np.ndarray, bool], np.ndarray]
"""From a recipe to its rows. With False, their gradients may be left out."""


class Best(NamedTuple):
    u: np.ndarray
    rows: np.ndarray
    """Their values."""
    miss: float
    """The most by which a limit is broken, as a share of its size; 0 if none is."""
    is_settled: bool = False

    @property
    def rank(self) -> tuple[float, float]:
        return self.miss, float(self.rows[0])

    @property
    def status(self) -> str:
        if self.miss or self.rows[0] == np.inf:
            return INFEASIBLE
        return OPTIMAL if self.is_settled else UNFINISHED


class Search:
    """`tolerance` is the relative gain under which the last descent ends."""

    def __init__(
        self, problem: RecipeProblem, evaluate: Evaluate, tolerance: float, steps: int = STEPS
    ) -> None:
        self.problem, self.evaluate, self.tolerance, self.steps = (
            problem,
            evaluate,
            tolerance,
            steps,
        )
        self.stages = [each.stages for each in problem.varied]
        self.is_equality = np.array([x.is_equality for x in problem.limits], bool)[
            problem.limit_of_rows
        ]
        self.sizes = np.ones(1 + len(self.is_equality))
        self.slope = 1.0  # of the objective, typically: the sum over all entries of a recipe
        self.failure: SolveError | None = None

    def run(
        self, starts: int, rng: np.random.Generator, guesses: Sequence[np.ndarray] = ()
    ) -> Best:
        """From the `guesses`, and from the best of many smooth recipes."""
        with serial_algebra():
            tried = [(u, self._rows(u, False)) for u in self._candidates(_CANDIDATES * starts, rng)]
            tried = [(u, rows) for u, rows in tried if rows is not None]
            if not tried:
                raise self.failure or SolveError(
                    "The objective or a limit is not a number for any recipe that was tried. Look "
                    "for a division by zero, or a time outside the run."
                )
            self._set_sizes(np.array([rows for _, rows in tried]))
            ranked = sorted(
                (self._judged(u, rows[:, 0]) for u, rows in tried), key=lambda x: x.rank
            )
            if np.isfinite(leading := abs(ranked[0].rows[0])):
                self.sizes[0] = max(self.sizes[0], leading)
            coarse = [count if count <= _FEW_STAGES else _FEW_STAGES // 2 for count in self.stages]
            places = [*guesses, *(each.u for each in ranked[:starts])]
            rough = max(_ROUGH, self.tolerance), min(_ROUGH_STEPS, self.steps)
            best = min((self._descend(u, coarse, *rough) for u in places), key=lambda x: x.rank)
            while coarse != (finer := [min(_FINER * a, b) for a, b in zip(coarse, self.stages)]):
                if (coarse := finer) != self.stages:
                    best = self._descend(best.u, coarse, *rough)
        return self.finish(best.u)

    def finish(self, u: np.ndarray) -> Best:
        """Descend on all stages, and afresh from there until that gains nothing."""
        with serial_algebra():
            best = self._descend(u, self.stages, self.tolerance, self.steps)
            for _ in range(0 if best.is_settled else _RESTARTS):
                again = self._descend(best.u, self.stages, self.tolerance, self.steps)
                gain = (best.rows[0] - again.rows[0]) / max(abs(best.rows[0]), 1e-3 * self.sizes[0])
                is_same = again.miss >= best.miss * (1 - 1e-3) and not gain > 100 * self.tolerance
                best = min(best, again, key=lambda x: x.rank)
                if is_same or self.steps < STEPS:
                    return best._replace(is_settled=is_same and self.steps > 0)
        return best

    def _candidates(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """The middle and both corners, then a Latin hypercube of levels, half with a trend."""
        size = len(self.stages)
        levels = rng.permuted(np.tile(np.arange(count) + 0.5, (2, size, 1)), axis=-1) / count
        found = [np.full(sum(self.stages), level) for level in (0.5, 0.0, 1.0)]
        for i, (first, last) in enumerate(np.moveaxis(levels, -1, 0)):
            ramps = map(np.linspace, first, last if i % 2 else first, self.stages)
            found.append(np.concatenate(list(ramps)))
        return found

    def _rows(self, u: np.ndarray, with_gradients: bool) -> np.ndarray | None:
        try:
            rows = self.evaluate(u, with_gradients)
        except SolveError as error:
            self.failure = self.failure or error
            return None
        return None if np.isnan(rows[~np.isinf(rows[:, 0])]).any() else rows

    def _set_sizes(self, tried: np.ndarray) -> None:
        """The typical size of the objective and of each limit, from the rows of all candidates."""
        values = np.abs(np.where(np.isfinite(tried[..., 0]), tried[..., 0], 0.0))
        groups = np.append(-1, self.problem.limit_of_rows)
        for own in (groups == group for group in np.unique(groups)):
            each = values[:, own].max(axis=1)
            self.sizes[own] = np.median(each[each > 0]) if each.any() else 1.0
        slopes = np.nan_to_num(np.abs(tried[:, 0, 1:]).sum(axis=1), posinf=0.0)
        self.slope = float(np.median(slopes[slopes > 0])) if slopes.any() else self.sizes[0]

    def _judged(self, u: np.ndarray, values: np.ndarray) -> Best:
        excess = values[1:] / self.sizes[1:]
        miss = float(np.where(self.is_equality, np.abs(excess), excess).max(initial=0.0))
        return Best(u, values, miss if miss > _FEASIBLE else 0.0)

    def _descend(self, start: np.ndarray, stages: list[int], tolerance: float, steps: int) -> Best:
        """The best point on the way, with neighbouring stages joined so that there are so many."""
        first = np.cumsum([0, *stages[:-1]])
        group = np.concatenate(
            [f + np.arange(n) * k // n for f, k, n in zip(first, stages, self.stages)]
        )
        descent = _Descent(self, group)
        v = np.bincount(group, start) / np.bincount(group)
        descent.at(v)
        is_settled = descent.optimum(v, tolerance, steps) if steps else False
        if steps and descent.best and descent.best.miss:
            descent.nearest(descent.best_v, steps)
            is_settled = not descent.best.miss and descent.optimum(descent.best_v, tolerance, steps)
        failed = Best(start, np.full(len(self.sizes), np.inf), np.inf)
        return (descent.best or failed)._replace(is_settled=is_settled)


class _StuckError(Exception):
    """SLSQP wanders for as long as it may, where the limits cannot be met."""


class _Descent:
    """In a vector v, whose entry `group[i]` stands for the entry i of a recipe."""

    def __init__(self, search: Search, group: np.ndarray) -> None:
        self.search, self.group = search, group
        self.first = np.flatnonzero(np.diff(group, prepend=-1))
        self.best: Best | None = None
        self.best_v, self._last = np.zeros(0), (b"", np.zeros(0))

    def at(self, v: np.ndarray) -> np.ndarray:
        """The rows with their gradients by v, each divided by its size."""
        if v.tobytes() != self._last[0]:
            search, u = self.search, np.clip(v, 0, 1)[self.group]
            scaled = np.zeros((len(search.sizes), 1 + len(v)))
            scaled[:, 0] = _WALL
            if (rows := search._rows(u, True)) is not None:
                here = search._judged(u, rows[:, 0])
                if self.best is None or here.rank < self.best.rank:
                    self.best, self.best_v = here, np.clip(v, 0, 1)
                scaled[:, 0] = np.nan_to_num(rows[:, 0] / search.sizes, posinf=_WALL, neginf=-_WALL)
                slopes = np.nan_to_num(rows[:, 1:], posinf=0.0, neginf=0.0) / search.sizes[:, None]
                scaled[:, 1:] = np.add.reduceat(slopes, self.first, axis=1)
            self._last = v.tobytes(), scaled
        return self._last[1]

    def optimum(self, start: np.ndarray, tolerance: float, steps: int) -> bool:
        """Minimise the objective. Whether that has converged, at the best point so far.

        Past a sudden rise in a limit, as that of a pH, SLSQP can lose its way and end somewhere
        worse. It then starts again from the best point, with a limit on its moves.
        """
        reach = 1.0
        for _ in range(_BOXES):
            box = [*zip(np.maximum(start - reach, 0), np.minimum(start + reach, 1))]
            end, has_converged, taken = self._in_box(start, box, tolerance, steps)
            if self.best is None or self.best.miss:
                return False
            if not self._is_as_good(end, tolerance):
                reach /= 4
            elif (np.abs(end - start) > 0.999 * reach).any() and reach < 1:
                reach *= 2
            else:
                return has_converged
            if reach < _LEAST_BOX or (steps := steps - taken) <= 0:
                break
            start = self.best_v
        return False

    def _is_as_good(self, v: np.ndarray, tolerance: float) -> bool:
        """As the best point, which meets the limits; but for what a slight miss of them gains."""
        assert self.best is not None
        rows, best = self.at(v)[:, 0], self.best.rows[0] / self.search.sizes[0]
        miss = np.where(self.search.is_equality, np.abs(rows[1:]), rows[1:]).max(initial=0.0)
        slack = max(10 * tolerance, _ROUGH) * max(abs(best), 1e-3)
        return miss <= _FAR and abs(rows[0] - best) <= slack

    def _in_box(
        self, start: np.ndarray, box: list[tuple[float, float]], tolerance: float, steps: int
    ) -> tuple[np.ndarray, bool, int]:
        """Where SciPy's method ends, whether it says that it has converged, and its steps."""
        search = self.search
        # Both methods begin with a step as long as the gradient. It may be far above the typical
        # one, if most recipes drive the objective to all but 0.
        slope = max(search.slope / search.sizes[0], np.abs(self.at(start)[0, 1:]).sum())
        factor = _FIRST_MOVE * len(start) / slope
        least = tolerance * factor * max(abs(self.at(start)[0, 0]), 1e-3)

        misses = []

        def objective(v: np.ndarray) -> tuple[float, np.ndarray]:
            row = factor * self.at(v)[0]
            misses.append(self.best.miss if self.best else 0.0)
            if len(misses) > _PATIENCE and misses[-1] > max(_FAR, 0.99 * misses[-_PATIENCE]):
                raise _StuckError
            return row[0], row[1:]

        if not len(search.is_equality):
            options = {"ftol": least / max(abs(objective(start)[0]), 1), "gtol": 0, "maxcor": 30}
            found = minimize(
                objective,
                start,
                jac=True,
                method="L-BFGS-B",
                bounds=box,
                options=options | {"maxiter": steps},
            )
            return found.x, bool(found.success), found.nit
        constraints = [
            {
                "type": kind,
                "fun": lambda v, own=own: -self.at(v)[1:, 0][own],
                "jac": lambda v, own=own: -self.at(v)[1:, 1:][own],
            }
            for kind, own in (("eq", search.is_equality), ("ineq", ~search.is_equality))
            if own.any()
        ]
        options = {"ftol": min(least, _FEASIBLE / 2), "maxiter": steps}
        with suppress(_StuckError):
            found = minimize(
                objective,
                start,
                jac=True,
                method="SLSQP",
                bounds=box,
                constraints=constraints,
                options=options,
            )
            return found.x, bool(found.success), found.nit
        return start, False, _PATIENCE

    def nearest(self, start: np.ndarray, steps: int) -> None:
        """Minimise the most by which a limit is broken, as a further variable that bounds all."""
        is_equality = self.search.is_equality

        def excess(w: np.ndarray) -> np.ndarray:
            rows = self.at(w[:-1])[1:]
            return np.vstack([rows, -rows[is_equality]])

        last, worst = np.eye(len(start) + 1)[-1], excess(np.append(start, 0))[:, 0].max()
        count = len(is_equality) + is_equality.sum()
        minimize(
            lambda w: (w[-1], last),
            np.append(start, worst),
            jac=True,
            method="SLSQP",
            bounds=[*[(0, 1)] * len(start), (-1e-3, None)],
            constraints={
                "type": "ineq",
                "fun": lambda w: w[-1] - excess(w)[:, 0],
                "jac": lambda w: np.column_stack([-excess(w)[:, 1:], np.ones(count)]),
            },
            options={"ftol": _FEASIBLE / 10, "maxiter": min(steps, _ROUGH_STEPS)},
        )
