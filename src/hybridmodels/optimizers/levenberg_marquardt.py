"""Levenberg-Marquardt in a box, as a trust-region method."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from hybridmodels.inference.arrowhead import LARGE, Arrowhead
from hybridmodels.inference.transforms import ParameterSpace

CONVERGED = "converged"
STEP_LIMIT = "stopped at the step limit"
STALLED = "stalled: no step improves the fit, but the gradient is not zero"
FAILED = "failed at the start"
INTERRUPTED = "interrupted"

_RIDGE = 1e-3  # a gain that lies over 30 steps away along a flat direction does not count
_NEGLIGIBLE = 1e-4  # a gain that moves no constant by over 1.5% of its standard error
_CLOSE = 0.1  # under this gain, steps are short enough for gradients to show the curvature
_CLIFF = 10.0  # a loss that no short step brings about in a smooth model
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
    def gauss_newton(self) -> Arrowhead: ...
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
    space: ParameterSpace,
    **settings: Any,
) -> Descent[P]:
    """Descend until a Newton step promises less than `tolerance`: a test of the gradient.

    `evaluate` returns None where it fails, which rejects that step. Each call is one of `steps`.
    The first step is about as long as `radius`.
    """
    return minimise_together(lambda asked: [evaluate(asked[0])], [start], space, **settings)[0]


def minimise_together(
    evaluate: Callable[[Mapping[int, np.ndarray]], Sequence[P | None]],
    starts: Sequence[np.ndarray],
    space: ParameterSpace,
    *,
    steps: int = 500,
    tolerance: float = 1e-13,
    radius: float = 1.5,
) -> list[Descent[P]]:
    """Independent descents in lock-step. `evaluate` gets the next place of each that goes on."""
    runs = [_descent(start, space, steps, tolerance, radius) for start in starts]
    asked, found = {i: next(run) for i, run in enumerate(runs)}, {}
    while asked:
        points = evaluate(asked)
        for i, reply in zip(list(asked), zip(points, _Model.at_each(points, space))):
            try:
                asked[i] = runs[i].send(reply)
            except StopIteration as end:
                found[i] = end.value
                del asked[i]
    return [found[i] for i in range(len(starts))]


def _descent(
    start: np.ndarray, space: ParameterSpace, steps: int, tolerance: float, radius: float
) -> Generator[np.ndarray, tuple[Any, "_Model | None"], Descent[Any]]:
    """Yields places. It is sent each one's point, and its model if that has been made already."""
    now, model = yield start
    if now is None:
        return Descent(None, FAILED, [], 1)
    if not space.scale.all():  # a start of 0 has no size, so ask how far the data let it move
        bend = now.gauss_newton.diagonal()
        sensed = 10 / np.sqrt(np.where(bend > 0, bend, 100.0))
        space = space._replace(scale=np.where(space.scale > 0, space.scale, sensed))
    path, failures, patience = [(now.value, now.x)], 0, 25
    model = model or _Model.at(now, space)
    left, missing = steps, None

    def attempt(point: Local, model: _Model, step: np.ndarray) -> Generator[np.ndarray, Any, Any]:
        nonlocal left, failures
        reply = yield space.move(point.x, model.unit, step, (model.down, model.up))
        left, failures = left - 1, failures + (reply[0] is None)
        return reply

    while left > 0:
        patience -= model.gain < _NEGLIGIBLE
        if model.gain < max(tolerance, now.resolution) or patience < 0 or radius < 1e-9:
            break
        step = model.step(radius)
        promised, length = model.promise(step), math.sqrt(step @ step)
        trial, there = (yield from attempt(now, model, step)) if promised > 0 else (None, None)
        share = -1.0 if trial is None else _gain(now, trial) / promised
        landed = model.moving & ((step <= model.down) | (step >= model.up)) & (np.abs(step) < 1)
        if landed.any() and promised > 0 and (trial is None or share * promised < -_CLIFF):
            # The model may be another one on the bound itself, as S / (K + S) is at K = 0.
            space = space.opened(now.x, landed & (step < 0), landed & (step > 0))
            model = _Model.at(now, space)
            if (model.down > step).any() or (model.up < step).any():
                continue
        if trial is not None and share < 0.25 and promised < _CLOSE:
            missing = model.missed(step, trial.gradient, space.log, missing)
        elif missing is not None and share > 1.3:
            missing = missing / 4
        if trial is not None and share < 0.25 and left and promised > _NEGLIGIBLE:
            # In a curved valley a long step ends up on the wall. Try to come down from there.
            there = there or _Model.at(trial, space)
            back = there.step(0.25 * length)
            if trial.value - there.promise(back) < now.value - 0.25 * promised:
                lower, below = yield from attempt(trial, there, back)
                if lower is not None and lower.value < trial.value:
                    trial, there, share = lower, below, _gain(now, lower) / promised
        if share < 0.25:
            radius = min(radius, length or radius) * (0.5 if share > 0 else 0.25)
        elif share > 0.6:
            radius = min(max(radius, 2 * length), 10.0)
        if trial is not None and share > 1e-4:
            now, model = trial, there or _Model.at(trial, space)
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


def _in_steps(
    x: np.ndarray, gradient: np.ndarray, gauss_newton: Arrowhead, space: ParameterSpace
) -> Any:
    """The arrays of a `_Model`, for one point or for a stack."""
    unit = space.unit(x)
    down, up = space.reach(x, unit)
    room = np.where(gradient > 0, down, up)
    moving = unit * (space.free & (room != 0))
    gradient, gauss_newton = gradient * moving, gauss_newton.scaled(moving)
    diagonal = gauss_newton.diagonal()
    ridge = _RIDGE + 1e-13 * diagonal
    if np.count_nonzero(faint := (diagonal < _RIDGE) & (gradient != 0)):
        # A constant that is fading away may go all the way to its bound.
        needed = np.abs(gradient[faint] / room[faint]) + 1e-14
        near = np.abs(room[faint]) < 30
        ridge[faint] = np.where(near, np.minimum(needed, _RIDGE), _RIDGE)
    return unit, down, up, moving != 0, gradient, ridge, gauss_newton


@dataclass
class _Model:
    """The quadratic model at one point, in steps of `ParameterSpace`."""

    unit: np.ndarray
    down: np.ndarray
    up: np.ndarray
    moving: np.ndarray
    gradient: np.ndarray
    ridge: np.ndarray
    plain: Arrowhead
    solve: Callable[[np.ndarray], np.ndarray]

    def __post_init__(self) -> None:
        self.gauss_newton, self.newton = self.plain, -self.solve(self.gradient)
        self.gain = -0.5 * float(self.gradient @ self.newton)

    @staticmethod
    def at(point: Local, space: ParameterSpace) -> "_Model":
        *arrays, gauss_newton = _in_steps(point.x, point.gradient, point.gauss_newton, space)
        return _Model(*arrays, gauss_newton, gauss_newton.plus_diagonal(arrays[-1]).inverse())  # pyright: ignore[reportCallIssue]

    @staticmethod
    def at_each(points: Sequence[Local | None], space: ParameterSpace) -> list["_Model | None"]:
        """Many small models cost hardly more than one. Others are left until they are needed."""
        good = [point for point in points if point is not None]
        small = len(good) > 1 and len(good[0].x) < LARGE and good[0].gauss_newton.local is None
        if not (small and space.scale.all()):
            return [None] * len(points)
        stacks = zip(*((point.x, point.gradient, point.gauss_newton.shared) for point in good))
        x, gradient, shared = map(np.array, stacks)
        *arrays, gauss_newton = _in_steps(x, gradient, Arrowhead(shared), space)
        inverses = np.linalg.inv(gauss_newton.plus_diagonal(arrays[-1]).shared)
        solves = (inverse.__matmul__ for inverse in inverses)
        models = map(_Model, *arrays, map(Arrowhead, gauss_newton.shared), solves)
        return [None if point is None else next(models) for point in points]

    @np.errstate(over="ignore")  # a gradient that large teaches nothing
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
        excess = (after - self.gradient - self.gauss_newton.times(step)) * self.moving
        if step @ excess <= _ANGLE * math.sqrt((step @ step) * (excess @ excess)):
            return known
        return np.outer(excess, excess) / (step @ excess) + (0 if known is None else known)

    def add(self, missing: np.ndarray) -> None:
        """This changes the steps, but not `gain`, by which convergence is judged."""
        missing = missing + np.diag(1e-13 * missing.diagonal())  # or it can swamp the ridge
        self.gauss_newton = Arrowhead(
            self.plain.shared + missing * np.outer(self.moving, self.moving)
        )
        self.solve = self.gauss_newton.plus_diagonal(self.ridge).inverse()
        self.newton = -self.solve(self.gradient)

    def promise(self, step: np.ndarray) -> float:
        return -float(step @ (self.gradient + 0.5 * self.gauss_newton.times(step)))

    def step(self, radius: float) -> np.ndarray:
        """Moré's iteration for the damping that gives about this length, then the bounds."""
        step, solve, damping, length = self.newton, self.solve, 0.0, 0.0
        for _ in range(30):
            length = math.sqrt(step @ step)
            if length < 1.25 * radius:
                break
            damping += (length / radius - 1) * length**2 / (step @ solve(step))
            solve = self.gauss_newton.plus_diagonal(self.ridge + damping).inverse()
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
            rest = self.gauss_newton.scaled(inside * 1.0).plus_diagonal(self.ridge + damping)
            step = held - rest.inverse()((self.gradient + self.gauss_newton.times(held)) * inside)
        step = step * min(1.0, 2 * radius / (np.sqrt(step @ step) + 1e-300))
        return np.minimum(np.maximum(step, self.down), self.up)
