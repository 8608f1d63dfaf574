"""Levenberg-Marquardt in a box, as a trust-region method.

Each step minimises a `QuadraticModel` within a radius. The ratio of the actual gain to the
predicted one decides whether the step is taken, and how the radius changes. A descent has converged
when a full Newton step promises next to nothing, which is a test of the gradient in any units.
"""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from hybridmodels.inference.transforms import ParameterSpace

from .quadratic_model import Evaluation, QuadraticModel

CONVERGED = "converged"
STEP_LIMIT = "stopped at the step limit"
STALLED = "stalled: no step improves the fit, but the gradient is not zero"
FAILED = "failed at the start"
INTERRUPTED = "interrupted"

STEPS = 500
TOLERANCE = 1e-13  # the promised gain under which a descent ends
RADIUS = 1.5  # of the first step

_ACCEPTED, _POOR, _GOOD, _AMPLE = 1e-4, 0.25, 0.6, 1.3  # ratios of actual to predicted gain
_LEAST_RADIUS, _MOST_RADIUS = 1e-9, 10.0
_NEGLIGIBLE = 1e-4  # a gain that moves no constant by over 1.5% of its standard error
_PATIENCE = 25  # steps that may be taken for negligible gains
_CLOSE = 0.1  # under this gain, steps are short enough for gradients to show the curvature
_CLIFF = 10.0  # a loss that no short step brings about in a smooth model

P = TypeVar("P", bound=Evaluation)
_Reply = tuple[P | None, QuadraticModel | None]
"""A point, or None for a failure; and its model, if that has been made already."""


class Descent(NamedTuple, Generic[P]):
    point: P | None
    value: float
    """Of what was minimised; infinite without a point."""
    status: str
    path: list[tuple[float, np.ndarray]]
    """The value and the place after each accepted step."""
    failed_solves: int


def minimise(
    evaluate: Callable[[np.ndarray], P | None],
    start: np.ndarray,
    space: ParameterSpace,
    *,
    steps: int = STEPS,
    tolerance: float = TOLERANCE,
    radius: float = RADIUS,
) -> Descent[P]:
    """Descend until a Newton step promises less than `tolerance`.

    `evaluate` returns None where it fails, which rejects that step. Each call is one of `steps`.
    """
    return minimise_together(
        lambda asked: [evaluate(asked[0])],
        [start],
        space,
        steps=steps,
        tolerance=tolerance,
        radius=radius,
    )[0]


def minimise_together(
    evaluate: Callable[[Mapping[int, np.ndarray]], Sequence[P | None]],
    starts: Sequence[np.ndarray],
    space: ParameterSpace,
    *,
    steps: int = STEPS,
    tolerance: float = TOLERANCE,
    radius: float = RADIUS,
) -> list[Descent[P]]:
    """Independent descents in lock-step. `evaluate` gets the next place of each that goes on."""
    runs = [_TrustRegion[P](space, steps, radius).descend(start, tolerance) for start in starts]
    asked, found = {i: next(run) for i, run in enumerate(runs)}, {}
    while asked:
        points = evaluate(asked)
        for i, reply in zip(list(asked), zip(points, QuadraticModel.at_each(points, space))):
            try:
                asked[i] = runs[i].send(reply)
            except StopIteration as end:
                found[i] = end.value
                del asked[i]
    return [found[i] for i in range(len(starts))]


class _TrustRegion(Generic[P]):
    """One descent. Its generators yield the places to evaluate, and are sent a `_Reply` to each."""

    def __init__(self, space: ParameterSpace, steps: int, radius: float) -> None:
        self.space, self.steps_left, self.radius = space, steps, radius
        self.failures = 0
        self.correction: np.ndarray | None = None

    def descend(
        self, start: np.ndarray, tolerance: float
    ) -> Generator[np.ndarray, _Reply[P], Descent[P]]:
        now, model = yield start
        if now is None:
            return Descent(None, math.inf, FAILED, [], 1)
        self._find_scales(now)
        model = model or QuadraticModel.at(now, self.space)
        path, patience = [(now.value, now.x)], _PATIENCE
        while self.steps_left > 0:
            patience -= model.gain < _NEGLIGIBLE
            settled = model.gain < max(tolerance, now.resolution)
            if settled or patience < 0 or self.radius < _LEAST_RADIUS:
                break
            after, model = yield from self._iterate(now, model)
            if after is not now:
                now = after
                path.append((now.value, now.x))
        if model.gain < max(tolerance, _NEGLIGIBLE, 10 * now.resolution):
            status = CONVERGED
        else:
            status = STALLED if self.radius < _LEAST_RADIUS or patience < 0 else STEP_LIMIT
        return Descent(now, now.value, status, path, self.failures)

    def _find_scales(self, start: P) -> None:
        """A start of 0 has no size, so take ten times its standard error."""
        if not self.space.scale.all():
            diagonal = start.gauss_newton.diagonal()
            sensed = 10 / np.sqrt(np.where(diagonal > 0, diagonal, 100.0))
            scale = np.where(self.space.scale > 0, self.space.scale, sensed)
            self.space = self.space._replace(scale=scale)

    def _iterate(
        self, now: P, model: QuadraticModel
    ) -> Generator[np.ndarray, _Reply[P], tuple[P, QuadraticModel]]:
        """Try one step. The point and the model after it; `now` itself if it is rejected."""
        step = model.step(self.radius)
        predicted, length = model.predicted_gain(step), math.sqrt(step @ step)
        trial, there = (yield from self._try(model, step)) if predicted > 0 else (None, None)
        ratio = -1.0 if trial is None else _actual_gain(now, trial) / predicted

        if predicted > 0 and _is_cliff(now, trial) and self.steps_left:
            inside = yield from self._short_of_bounds(now, model, step)
            if inside is not None:
                model, trial, there = QuadraticModel.at(now, self.space), inside, None
                ratio = _actual_gain(now, inside) / predicted

        if trial is not None and ratio < _POOR and predicted < _CLOSE:
            self.correction = model.secant_correction(step, trial.gradient, self.correction)
        elif self.correction is not None and ratio > _AMPLE:
            self.correction = self.correction / 4

        if trial is not None and ratio < _POOR and self.steps_left and predicted > _NEGLIGIBLE:
            # In a curved valley a long step ends up on the wall. Try to come down from there.
            there = there or QuadraticModel.at(trial, self.space)
            back = there.step(length / 4)
            if trial.value - there.predicted_gain(back) < now.value - _POOR * predicted:
                lower, below = yield from self._try(there, back)
                if lower is not None and lower.value < trial.value:
                    trial, there, ratio = lower, below, _actual_gain(now, lower) / predicted

        if ratio < _POOR:
            self.radius = min(self.radius, length or self.radius) * (0.5 if ratio > 0 else 0.25)
        elif ratio > _GOOD:
            self.radius = min(max(self.radius, 2 * length), _MOST_RADIUS)
        if trial is not None and ratio > _ACCEPTED:
            now, model = trial, there or QuadraticModel.at(trial, self.space)
        if self.correction is not None:
            model.correct(self.correction)
        return now, model

    def _short_of_bounds(
        self, now: P, model: QuadraticModel, step: np.ndarray
    ) -> Generator[np.ndarray, _Reply[P], P | None]:
        """The same step, ending just before the bounds that it met; None if that is no better.

        The model may be another one on a bound itself, as S / (K + S) is at K = 0. Such a bound is
        never reached from then on.
        """
        landed = (step != 0) & ((step <= model.down) | (step >= model.up)) & (np.abs(step) < 1)
        if not landed.any():
            return None
        space = self.space.opened(now.x, landed & (step < 0), landed & (step > 0))
        trial, _ = yield space.move(model.steps, step)
        self.steps_left -= 1
        self.failures += trial is None
        if _is_cliff(now, trial):
            return None
        self.space = space
        return trial

    def _try(
        self, model: QuadraticModel, step: np.ndarray
    ) -> Generator[np.ndarray, _Reply[P], _Reply[P]]:
        reply = yield self.space.move(model.steps, step, (model.down, model.up))
        self.steps_left -= 1
        self.failures += reply[0] is None
        return reply


def _is_cliff(old: Evaluation, new: Evaluation | None) -> bool:
    return new is None or new.value > old.value + _CLIFF


def _actual_gain(old: Evaluation, new: Evaluation) -> float:
    """The fall in value. Near the optimum it comes from the gradients, by the trapezoidal rule.

    There values drown in the solver's error long before gradients do.
    """
    gain = old.value - new.value
    noise = min(30 * math.sqrt(old.resolution), _NEGLIGIBLE) + 1e-14 * abs(old.value)
    if abs(gain) < noise:
        by_gradients = 0.5 * float((old.gradient + new.gradient) @ (old.x - new.x))
        if abs(by_gradients) < _NEGLIGIBLE:
            return by_gradients
    return gain
