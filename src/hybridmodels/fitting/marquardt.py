"""Levenberg-Marquardt in a box, as a trust-region method."""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from .curvature import LARGE, Curvature
from .space import Space

CONVERGED = "converged"
STEP_LIMIT = "stopped at the step limit"
STALLED = "stalled: no step improves the fit, but the gradient is not zero"
FAILED = "failed at the start"
INTERRUPTED = "interrupted"

_RIDGE = 1e-3  # a gain that lies over 30 steps away along a flat direction does not count
_NEGLIGIBLE = 1e-4  # a gain that moves no constant by over 1.5% of its standard error
_CLOSE = 0.1  # under this gain, steps are short enough for gradients to show the curvature
_ANGLE = 0.01  # the least cosine between a step and the change of gradient that it teaches


class Local(Protocol):
    """An objective near one point. It should be on the scale of a log-likelihood."""

    @property
    def x(self) -> np.ndarray: ...
    @property
    def value(self) -> float: ...
    @property
    def gradient(self) -> np.ndarray: ...
    @property
    def curvature(self) -> Curvature: ...
    @property
    def resolution(self) -> float:
        """The gain that a shift of the size of the solver's error would promise."""
        ...


P = TypeVar("P", bound=Local)


class Descent(NamedTuple, Generic[P]):
    point: P | None
    status: str
    path: list[tuple[float, np.ndarray]]
    """The value and the place after each accepted step."""
    failed_solves: int


def minimise(
    evaluate: Callable[[np.ndarray], P | None],
    start: np.ndarray,
    space: Space,
    *,
    steps: int = 500,
    tolerance: float = 1e-13,
    radius: float = 1.5,
) -> Descent[P]:
    """Descend until a Newton step promises less than `tolerance`: a test of the gradient.

    `evaluate` returns None where it fails, which rejects that step. Each call is one of `steps`.
    """
    now = evaluate(start)
    if now is None:
        return Descent(None, FAILED, [], 1)
    if not space.scale.all():  # a start of 0 has no size, so ask how far the data let it move
        bend = now.curvature.diagonal()
        sensed = 10 / np.sqrt(np.where(bend > 0, bend, 100.0))
        space = space._replace(scale=np.where(space.scale > 0, space.scale, sensed))
    path, failures, patience = [(now.value, now.x)], 0, 25
    model = _Model(now, space)
    left, missing = steps, None

    def attempt(point: P, model: _Model, step: np.ndarray) -> P | None:
        nonlocal left, failures
        trial = evaluate(space.move(point.x, model.unit, step, (model.down, model.up)))
        left, failures = left - 1, failures + (trial is None)
        return trial

    while left > 0:
        patience -= model.gain < _NEGLIGIBLE
        if model.gain < max(tolerance, now.resolution) or patience < 0 or radius < 1e-9:
            break
        step = model.step(radius)
        promised, length = model.promise(step), math.sqrt(step @ step)
        trial = attempt(now, model, step) if promised > 0 else None
        share = -1.0 if trial is None else _gain(now, trial) / promised
        if trial is not None and share < 0.25 and promised < _CLOSE:
            missing = model.missed(step, trial.gradient, space.log, missing)
        elif missing is not None and share > 1.3:
            missing = missing / 4
        if trial is not None and share < 0.25 and left and promised > _NEGLIGIBLE:
            # In a curved valley a long step ends up on the wall. Try to come down from there.
            there = _Model(trial, space)
            back = there.step(0.25 * length)
            if trial.value - there.promise(back) < now.value - 0.25 * promised:
                lower = attempt(trial, there, back)
                if lower is not None and lower.value < trial.value:
                    trial, share = lower, _gain(now, lower) / promised
        if share < 0.25:
            radius = min(radius, length or radius) * (0.5 if share > 0 else 0.25)
        elif share > 0.6:
            radius = min(max(radius, 2 * length), 10.0)
        if trial is not None and share > 1e-4:
            now, model = trial, _Model(trial, space)
            path.append((now.value, now.x))
        if missing is not None:
            model.add(missing)
    if model.gain < max(tolerance, _NEGLIGIBLE, 10 * now.resolution):
        return Descent(now, CONVERGED, path, failures)
    return Descent(now, STALLED if radius < 1e-9 or patience < 0 else STEP_LIMIT, path, failures)


def _gain(old: Local, new: Local) -> float:
    """Close to the optimum, values drown in solver error long before gradients do."""
    gain = old.value - new.value
    if abs(gain) < min(30 * math.sqrt(old.resolution), _NEGLIGIBLE) + 1e-14 * abs(old.value):
        by_slope = 0.5 * float((old.gradient + new.gradient) @ (old.x - new.x))
        if abs(by_slope) < _NEGLIGIBLE:
            return by_slope
    return gain


class _Model:
    """The quadratic model at one point, in steps of `Space`."""

    def __init__(self, point: Local, space: Space) -> None:
        self.unit = space.unit(point.x)
        self.down, self.up = space.reach(point.x, self.unit)
        room = np.where(point.gradient > 0, self.down, self.up)
        unit = self.unit * (space.free & (room != 0))
        self.gradient, self.moving = point.gradient * unit, unit != 0
        self.curvature = self.plain = point.curvature.scaled(unit)
        diagonal = self.curvature.diagonal()
        self.ridge = _RIDGE + 1e-13 * diagonal
        if np.count_nonzero(faint := (diagonal < _RIDGE) & (self.gradient != 0)):
            # A constant that is fading away may go all the way to its bound.
            needed = np.abs(self.gradient[faint] / room[faint]) + 1e-14
            near = np.abs(room[faint]) < 30
            self.ridge[faint] = np.where(near, np.minimum(needed, _RIDGE), _RIDGE)
        self.solve = self.curvature.plus_diagonal(self.ridge).inverse()
        self.newton = -self.solve(self.gradient)
        self.gain = -0.5 * float(self.gradient @ self.newton)

    def missed(
        self, step: np.ndarray, gradient: np.ndarray, log: np.ndarray, known: np.ndarray | None
    ) -> np.ndarray | None:
        """`known`, plus the curvature that the gradient after a poor step shows to be missing.

        Gauss-Newton leaves out what the residuals add. Where that is all the curvature there is,
        steps overshoot, and the small radius that follows makes every other constant creep.
        """
        if self.plain.local is not None or len(step) >= LARGE:
            return None
        after = gradient * self.unit * np.exp(step * log)
        excess = (after - self.gradient - self.curvature.times(step)) * self.moving
        if step @ excess <= _ANGLE * math.sqrt((step @ step) * (excess @ excess)):
            return known
        return np.outer(excess, excess) / (step @ excess) + (0 if known is None else known)

    def add(self, missing: np.ndarray) -> None:
        """This changes the steps, but not `gain`, by which convergence is judged."""
        self.curvature = Curvature(self.plain.shared + missing * np.outer(self.moving, self.moving))
        ridge = self.ridge + 1e-13 * missing.diagonal()
        self.solve = self.curvature.plus_diagonal(ridge).inverse()
        self.newton = -self.solve(self.gradient)

    def promise(self, step: np.ndarray) -> float:
        return -float(step @ (self.gradient + 0.5 * self.curvature.times(step)))

    def step(self, radius: float) -> np.ndarray:
        """Moré's iteration for the damping that gives about this length, then the bounds."""
        step, solve, damping, length = self.newton, self.solve, 0.0, 0.0
        for _ in range(30):
            length = math.sqrt(step @ step)
            if length < 1.25 * radius:
                break
            damping += (length / radius - 1) * length**2 / (step @ solve(step))
            solve = self.curvature.plus_diagonal(self.ridge + damping).inverse()
            step = -solve(self.gradient)
        if length < 2 * radius and not np.count_nonzero((step < self.down) | (step > self.up)):
            return step
        inside = np.ones(len(step), bool)
        for _ in range(4):
            clipped = np.minimum(np.maximum(step, self.down), self.up)
            if (clipped == step).all():
                break
            # Hold those that met a bound there, and let the others make up for it.
            inside &= clipped == step
            held = clipped * ~inside
            rest = self.curvature.scaled(inside * 1.0).plus_diagonal(self.ridge + damping)
            step = held - rest.inverse()((self.gradient + self.curvature.times(held)) * inside)
        step = step * min(1.0, 2 * radius / (np.sqrt(step @ step) + 1e-300))
        return np.minimum(np.maximum(step, self.down), self.up)
