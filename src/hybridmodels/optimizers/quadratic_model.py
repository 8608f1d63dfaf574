"""The quadratic model of an objective near one point, and its minimum within a trust region.

In steps u of the `ParameterSpace`, with g the gradient and H the Gauss-Newton matrix,

    m(u) = g'u + u'Hu / 2.

Within a radius its minimum is u = -(H + lambda I)^-1 g, for the damping lambda that gives u that
length (Moré 1978).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from hybridmodels.inference.arrowhead import LARGE, Arrowhead
from hybridmodels.inference.transforms import ParameterSpace, Transform

_RIDGE = 1e-3  # so a gain that lies over 30 steps away along a flat direction does not count
_ROUNDING = 1e-13  # of the diagonal; keeps the matrix positive definite
_NEAR = 30  # steps, within which a bound may be reached along a flat direction
_ANGLE = 0.01  # the least cosine between a step and the change of gradient that it teaches
_SLACK = 1.25  # times the radius; the damping need not be found more closely
_MOST_DAMPINGS, _MOST_PROJECTIONS = 30, 4


class Evaluation(Protocol):
    """An objective near one point. It should be on the scale of a log-likelihood."""

    @property
    def x(self) -> np.ndarray: ...
    @property
    def value(self) -> float: ...
    @property
    def gradient(self) -> np.ndarray: ...
    @property
    def gauss_newton(self) -> Arrowhead: ...
    @property
    def resolution(self) -> float:
        """The gain that a shift of the size of the solver's error would promise."""
        ...


def regularised(matrix: Arrowhead) -> Arrowhead:
    """A Gauss-Newton matrix in steps, with the ridge that makes it safe to invert."""
    return matrix.plus_diagonal(_RIDGE + _ROUNDING * matrix.diagonal())


class _InSteps(NamedTuple):
    """The arrays of a model, for one point or with a first axis over several."""

    unit: np.ndarray
    down: np.ndarray  # the steps that end on the bounds
    up: np.ndarray
    moving: np.ndarray  # free, and not pressed against a bound
    gradient: np.ndarray
    ridge: np.ndarray


def _in_steps(
    x: np.ndarray, gradient: np.ndarray, matrix: Arrowhead, space: ParameterSpace
) -> tuple[_InSteps, Arrowhead]:
    steps = space.around(x)
    down, up = space.limits(steps)
    room = np.where(gradient > 0, down, up)
    moving = space.free & (room != 0)
    unit = steps.scale * moving
    gradient, matrix = gradient * unit, matrix.scaled(unit)
    diagonal = matrix.diagonal()
    ridge = _RIDGE + _ROUNDING * diagonal
    faint = (diagonal < _RIDGE) & (gradient != 0)
    if np.count_nonzero(faint):
        # A constant that is fading away may go all the way to its bound.
        needed = np.abs(gradient[faint] / room[faint]) + 1e-14
        ridge[faint] = np.where(np.abs(room[faint]) < _NEAR, np.minimum(needed, _RIDGE), _RIDGE)
    return _InSteps(steps.scale, down, up, moving, gradient, ridge), matrix


@dataclass
class QuadraticModel:
    steps: Transform
    down: np.ndarray
    up: np.ndarray
    moving: np.ndarray
    gradient: np.ndarray
    ridge: np.ndarray
    gauss_newton: Arrowhead
    solve: Callable[[np.ndarray], np.ndarray]
    """With `matrix` plus the ridge."""

    def __post_init__(self) -> None:
        self.matrix = self.gauss_newton
        """H, with any correction."""
        self.newton = -self.solve(self.gradient)
        self.gain = -0.5 * float(self.gradient @ self.newton)
        """What the full step promises: half the squared Newton decrement."""

    @staticmethod
    def at(point: Evaluation, space: ParameterSpace) -> "QuadraticModel":
        arrays, matrix = _in_steps(point.x, point.gradient, point.gauss_newton, space)
        solve = matrix.plus_diagonal(arrays.ridge).inverse()
        return QuadraticModel._of(space, point.x, arrays, matrix, solve)

    @staticmethod
    def at_each(
        points: Sequence[Evaluation | None], space: ParameterSpace
    ) -> list["QuadraticModel | None"]:
        """Many small models cost hardly more than one. Others are left until they are needed."""
        good = [point for point in points if point is not None]
        small = len(good) > 1 and len(good[0].x) < LARGE and good[0].gauss_newton.local is None
        if not (small and space.scale.all()):
            return [None] * len(points)
        x = np.array([point.x for point in good])
        gradient = np.array([point.gradient for point in good])
        shared = np.array([point.gauss_newton.shared for point in good])
        stack, matrices = _in_steps(x, gradient, Arrowhead(shared), space)
        inverses = np.linalg.inv(matrices.plus_diagonal(stack.ridge).shared)
        models = (
            QuadraticModel._of(space, point.x, arrays, Arrowhead(matrix), inverse.__matmul__)
            for point, arrays, matrix, inverse in zip(
                good, map(_InSteps, *stack), matrices.shared, inverses
            )
        )
        return [None if point is None else next(models) for point in points]

    @staticmethod
    def _of(
        space: ParameterSpace,
        x: np.ndarray,
        arrays: _InSteps,
        matrix: Arrowhead,
        solve: Callable[[np.ndarray], np.ndarray],
    ) -> "QuadraticModel":
        unit, down, up, moving, gradient, ridge = arrays
        steps = space.around(x, unit)
        return QuadraticModel(steps, down, up, moving, gradient, ridge, matrix, solve)

    def predicted_gain(self, step: np.ndarray) -> float:
        """-m(step)."""
        return -float(step @ (self.gradient + 0.5 * self.matrix.times(step)))

    def step(self, radius: float) -> np.ndarray:
        """The best step of about this length at most, within the bounds."""
        step, solve, damping, length = self.newton, self.solve, 0.0, 0.0
        for _ in range(_MOST_DAMPINGS):  # Newton's method on 1 / length = 1 / radius
            length = math.sqrt(step @ step)
            if length < _SLACK * radius:
                break
            damping += (length / radius - 1) * length**2 / float(step @ solve(step))
            solve = self.matrix.plus_diagonal(self.ridge + damping).inverse()
            step = -solve(self.gradient)
        if length < 2 * radius and not np.count_nonzero((step < self.down) | (step > self.up)):
            return step
        step = self._within_bounds(step, damping)
        step = step * min(1.0, 2 * radius / (np.sqrt(step @ step) + 1e-300))
        return np.minimum(np.maximum(step, self.down), self.up)

    def _within_bounds(self, step: np.ndarray, damping: float) -> np.ndarray:
        """Hold the unknowns that meet a bound there, and let the others make up for it."""
        inside = np.ones(len(step), bool)
        for _ in range(_MOST_PROJECTIONS):
            clipped = np.minimum(np.maximum(step, self.down), self.up)
            if (clipped == step).all():
                break
            inside &= clipped == step
            held = clipped * ~inside
            rest = self.matrix.scaled(inside * 1.0).plus_diagonal(self.ridge + damping)
            step = held - rest.inverse()((self.gradient + self.matrix.times(held)) * inside)
        return step

    @np.errstate(over="ignore")  # a gradient that large teaches nothing
    def secant_correction(
        self, step: np.ndarray, gradient: np.ndarray, known: np.ndarray | None
    ) -> np.ndarray | None:
        """`known`, plus the curvature that the `gradient` after a poor step shows to be missing.

        Gauss-Newton leaves out what the residuals add. Where that is all the curvature there is,
        steps overshoot, and the small radius that follows makes every other constant creep. This is
        the symmetric rank-one update r r' / (u'r), with r = g(u) - g - Hu.
        """
        if self.gauss_newton.local is not None or len(step) >= LARGE:
            return None
        after = gradient * self.steps.scale * np.exp(self.steps.log_derivative(step))
        r = (after - self.gradient - self.matrix.times(step)) * self.moving
        if step @ r <= _ANGLE * math.sqrt((step @ step) * (r @ r)):
            return known
        return np.outer(r, r) / (step @ r) + (0 if known is None else known)

    def correct(self, correction: np.ndarray) -> None:
        """Add to H. This changes the steps, but not `gain`, by which convergence is judged."""
        correction = correction + np.diag(_ROUNDING * correction.diagonal())
        moving = np.outer(self.moving, self.moving)
        self.matrix = Arrowhead(self.gauss_newton.shared + correction * moving)
        self.solve = self.matrix.plus_diagonal(self.ridge).inverse()
        self.newton = -self.solve(self.gradient)
