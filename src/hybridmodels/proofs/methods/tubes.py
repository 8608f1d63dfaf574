"""Enclose a solution rigorously, in a tube around one that was computed in floats.

Between rows the centre is a parabola. Its failure to solve the equations is bounded with intervals,
and the distance `r` to the true solution then obeys a linear inequality, `r' <= M r + defect`.
"""

from typing import Any, NamedTuple

import numpy as np

from hybridmodels.proofs.arithmetic.interval import Interval, hull, point, select
from hybridmodels.proofs.arithmetic.regions import Region
from hybridmodels.runtime.deadline import check_time

from .float_solutions import FloatSolution
from .stability import VectorField, around, stack

_ATTEMPTS = 4  # at radii, each with the Jacobian over the tube of the one before
_LEAST_RADIUS, _MOST_RADIUS = 1e-200, 1e100


class Tube(NamedTuple):
    """`times` and `states` cover each step, and `ends` the states at the end of each."""

    times: Interval
    states: Interval
    ends: Interval


def _matvec(m: Interval, x: Interval) -> Interval:
    return (m @ x[..., None])[..., 0]


def enclose_run(field: VectorField, space: Region, run: FloatSolution) -> Tube:
    """Rigorous bounds on the true solution around the simulation `run`, as far as they reach.

    They hold for all constants in `space`. The radii r must satisfy `r' >= M r + defect`, where the
    defect is the run's failure to solve the equations, and M is the Jacobian over the tube with
    absolute values off the diagonal. Across a dose or a discrete step that is
    `r1 >= M r0 + defect`. The doses must be at exactly known times.
    """
    dynamics, y, count = field.dynamics, run.states, len(run.times) - 1
    discrete, identity = dynamics.calculus == "discrete", np.eye(len(field.states))
    clock = Interval(np.maximum(np.nextafter(run.times, -1), 0), np.nextafter(run.times, np.inf))
    t0, t1, y0, y1 = clock[:-1], clock[1:], point(y[:-1]), point(y[1:])
    dosed = (np.diff(run.times) == 0)[:, None]
    times = hull(t0, t1)
    h = (
        space.enclose(dynamics.step) * point(np.ones((count, 1)))
        if discrete
        else (t1 - t0)[:, None]
    )

    if discrete:
        centre, when = y0, t0
        defect = y0 + h * field.value(space, y0, t0) - y1
    else:
        centre, defect = _parabolas(field, space, run, clock)
        when = times

    start = stack([space.enclose(dynamics.starts[state]) for state in field.states])
    radii = np.tile(abs(start - point(y[0])).hi + _LEAST_RADIUS, (count + 1, 1))
    best: Tube | None = None
    for _ in range(_ATTEMPTS):
        check_time()
        trial_radius = 2 * np.nan_to_num(np.maximum(radii[:-1], radii[1:]))
        box = centre + Interval(-trial_radius, trial_radius)
        jacobian = field.jacobian(space, box, when)[..., :-1]
        m = (
            abs(point(identity) + h[..., None] * jacobian).hi
            if discrete
            else np.where(identity, jacobian.hi, abs(jacobian).hi)
        )
        forcing = abs(select(dosed, y0 + _doses(field, space, run, box, t0) - y1, defect)).hi
        m = np.where(dosed[..., None], identity, m)
        stepwise = dosed | discrete
        radii = _radii(radii[0], m, forcing, h.hi, stepwise)
        # Only this check counts, however the radii were found.
        r0, r1 = point(radii[:-1]), point(radii[1:])
        early, late = (_matvec(point(m), r) + point(forcing) for r in (r0, r1))
        gain = (r1 - r0).lo
        grows_enough = (gain > (h * early).hi) & (gain > (h * late).hi)
        widest = np.maximum(r0.hi, r1.hi)
        good = (
            np.where(stepwise, r1.lo >= early.hi, grows_enough)
            & (widest < trial_radius)
            & (r1.lo > 0)
        )
        valid = int(np.logical_and.accumulate(good.all(1)).sum())
        if best is None or valid > len(best.times.lo):
            covering = hull(centre, y1) + Interval(-widest, widest)
            best = Tube(times[:valid], covering[:valid], around(y[1:], radii[1:])[:valid])
        if valid == count:
            break
    assert best is not None
    return best


def _parabolas(
    field: VectorField, space: Region, run: FloatSolution, clock: Interval
) -> tuple[Interval, Interval]:
    """For each step, the range of the parabola p through its ends, and of the defect f(p) - p'.

    The defect is enclosed by its value at the middle, plus its derivative times half the step.

    Both are [steps, states]. `clock` encloses the run's times, and `space` the constants.
    """
    y, half = run.states, point(0.5)
    t0, t1, y0, y1 = clock[:-1], clock[1:], point(y[:-1]), point(y[1:])
    h = (t1 - t0)[:, None]
    dosed = (np.diff(run.times) == 0)[:, None]
    rates = field.value(space, point(y), clock).ball()[0]
    quadratic = np.where(dosed, 0.0, np.diff(rates, axis=0) / (2 * h.hi))  # p'' / 2
    chord = (y1 - y0) / h
    sag = point(quadratic) * h * h * point(0.25)  # of the middle, below the chord
    centre = hull(y0, y1) - hull(sag, point(0.0))
    sweep = Interval(-h.hi, h.hi)
    speed = chord + point(quadratic) * sweep
    jacobian = field.jacobian(space, centre, hull(t0, t1))
    defect_slope = _matvec(jacobian[..., :-1], speed) + jacobian[..., -1] - point(2 * quadratic)
    middle = field.value(space, half * (y0 + y1) - sag, half * (t0 + t1))
    return centre, middle - chord + defect_slope * half * sweep


def _doses(
    field: VectorField, space: Region, run: FloatSolution, box: Interval, t: Interval
) -> Interval:
    """The range of what doses add to each state in each step of the run, [steps, states].

    `box` [steps, states] and t [steps] enclose the states and the time at which amounts are
    evaluated.
    """
    total = point(np.zeros(box.lo.shape))
    for time, i in run.doses:
        jump = field.dynamics.jumps[i]
        [amount] = field.over([jump.amount], space, box, t)
        due = (run.times[:-1] == time)[:, None] & [state == jump.state for state in field.states]
        total = total + select(due, stack([amount], t.lo.shape), point(0.0))
    return total


def _radii(r: Any, m: np.ndarray, forcing: np.ndarray, h: np.ndarray, stepwise: Any) -> np.ndarray:
    """Guess radii [steps + 1, states], from `r` on, that amply satisfy r' >= m r + forcing.

    m is [steps, states, states], `forcing` [steps, states], and the step lengths h and the mask
    `stepwise` [steps, 1]. Each radius is the larger of an implicit and an explicit Euler step, or
    in a `stepwise` row m r + forcing itself. Rows after a blow-up are NaN.
    """
    found = np.full((len(m) + 1, len(r)), np.nan)
    found[0] = r
    lhs = np.where(stepwise[..., None], 0.0, -h[..., None] * np.nan_to_num(m)) + np.eye(len(r))
    inverses, diagonals = np.linalg.inv(np.clip(lhs, -1e100, 1e100)), np.diagonal(lhs, 0, 1, 2)
    for k in range(len(m)):
        if stepwise[k, 0]:
            r = (m[k] @ r + forcing[k]) * (1 + 1e-9) + _LEAST_RADIUS
        else:
            base = (
                (r + h[k] * forcing[k]) * (1 + 1e-6)
                + 1e-9 * h[k] * (np.abs(m[k]) @ r)
                + _LEAST_RADIUS
            )
            implicit, explicit = inverses[k] @ base, base + h[k] * (m[k] @ r)
            r = implicit + inverses[k] @ (diagonals[k] * np.maximum(explicit - implicit, 0))
        if not r.max() < _MOST_RADIUS:
            break
        found[k + 1] = r
    return found
