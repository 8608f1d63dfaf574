"""One attempt at a step: take it, judge it, and choose the next."""

from functools import partial
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.solvers.sensitivities import sensitivity_error
from hybridmodels.solvers.status import Status

from . import accuracy, careful, crossings
from .careful import Assumptions, ErrorBounds, ErrorHistory
from .dynamics import Dynamics, Position, Regime, arrive
from .guards import GuardKind

_RESOLVED = 1e-13  # of the time: a few hundred units in its last place
_SHORTEST = 1e-60  # of the time scale. A step from t = 0 has no rounding to stop it shrinking
_STIFF_STEPS = 15  # limited by stability, with over `_FAR` such steps to go, prove a system stiff
_FAR = 1000
_CRAWL = 200  # steps in a row that are each negligible beside the time gone and the time to go
_STALL = 500  # steps in a row too short to move the time: enough for a boundary layer of 1e-30


class LoopSettings(NamedTuple):
    """What stays the same from step to step."""

    stops: Array
    timescale: Array  # in which the fastest state changes by its own size, at the start
    rtol: Any
    atol: Any
    max_steps: Any
    least: Array  # the scale of each state until it has grown beyond it
    assumed: Assumptions | None  # in a careful solve


class StepRecord(NamedTuple):
    """The last attempt: all that is needed to take it again."""

    taken: Array
    h: Array
    arrives: Array
    regime: Any
    crossed: Any  # the switches that it crosses, or None


class LoopState(NamedTuple):
    """What a solve has no need of is None."""

    position: Position
    stop: Array
    dt: Array  # what the error allows
    reach: Any  # a shorter step, while closing in on a zero of a guard
    peak: Array
    record: Any
    method_state: Any
    jumped: Any  # whether the method's state is out of date
    steps: Array
    stiff_steps: Any
    short_steps: Array
    stalled_steps: Any
    status: Array


def begin(
    dynamics: Dynamics,
    method: Any,
    settings: LoopSettings,
    y0: Array,
    status: Any,
    detect_stiffness: bool,
) -> LoopState:
    """With `detect_stiffness`, a system that proves stiff will end with `Status.STIFF`."""
    zero, count = jnp.zeros(()), jnp.zeros((), jnp.int32)
    dt, smooth = 0.02 * settings.timescale, dynamics.breaks is None and not dynamics.has_switches

    def init() -> Any:
        return method.init(dynamics.term(zero, count, None), zero, dt, y0, None)

    unset = partial(jax.tree.map, lambda x: jnp.zeros(x.shape, x.dtype))
    return LoopState(
        Position(zero, y0, dynamics.jump and y0), count, dt, dynamics.guards and zero + jnp.inf,
        lax.stop_gradient(jnp.abs(y0)), settings.assumed and ErrorHistory.empty(y0),
        init() if smooth else unset(jax.eval_shape(init)), None if smooth else jnp.array(True),
        count, count if detect_stiffness else None, count, settings.assumed and count,
        jnp.asarray(status, jnp.int32),
    )  # fmt: skip


def attempt(
    dynamics: Dynamics, method: Any, settings: LoopSettings, now: LoopState
) -> tuple[LoopState, StepRecord, Array]:
    """The progress after one attempt, its move, and the state at its end before any dose."""
    target, position = _at(settings.stops, now.stop), now.position
    t, end = lax.stop_gradient((position.t, settings.stops[-1]))
    # A step this short may cross a switch: the shift in time is far within the tolerance.
    instant = _RESOLVED * t + 1e-3 * settings.rtol * settings.timescale
    wish = now.dt if now.reach is None else jnp.minimum(now.dt, now.reach)
    arrives = position.t + 1.01 * wish >= target
    length = jnp.where(arrives, target - position.t, wish)
    t1 = jnp.where(arrives, target, position.t + wish)

    regime = (
        _regime(dynamics, settings, now, instant)
        if settings.assumed and dynamics.has_regimes
        else None
    )
    start = dynamics.settled(position.t, position.y, now.stop, regime)
    term = dynamics.term(position.t, now.stop, regime)
    stale = True if regime else False if now.jumped is None else now.jumped
    y1, errors, info, method_state, result = method.step(
        term, jnp.zeros(()), length, start, None, now.method_state, stale
    )
    h, old, new, error, info = lax.stop_gradient((length, start, y1, errors, info))

    limits = _tolerance(settings, now, jnp.abs(old), jnp.abs(new), jnp.abs(error), h, target)
    own = _excess(settings, now, limits, old, new, error, info)
    if result is not diffrax.RESULTS.successful:
        own = jnp.where(result == diffrax.RESULTS.successful, own, jnp.inf)
    of_slopes = sensitivity_error(start, y1, errors, limits.allowed, jnp.asarray(settings.rtol))
    excess = jnp.maximum(own, jnp.where(h > 2 * instant, lax.stop_gradient(of_slopes), 0.0))
    taken, finite, doubtful = excess <= 1, own < jnp.inf, jnp.isnan(own)
    dt = h * jnp.clip(0.9 * _inverse_root(excess, method.order(term)), 0.2, 10.0)
    dt = jnp.where(taken & (h < 0.99 * now.dt), jnp.maximum(dt, now.dt), dt)

    reach, crossed, jumped = None, None, False
    if dynamics.guards:
        middle = method.interpolation_cls(t0=0.0, t1=h, **info).evaluate(h / 2)
        check = _by_guards(dynamics, settings, now, limits, (old, middle, new), h, instant, regime)
        # Across a switch the error falls only as h, so it may take all that time can resolve.
        passes = (
            (jnp.abs(error) <= limits.plain).all() | (h <= 2 * _RESOLVED * t) | check.unresolved
        )
        taken, dt, reach = _overruled(check, now, h, taken, dt, finite, passes)
        if check.crosses is not None and GuardKind.ROOT in dynamics.kinds and not settings.assumed:
            doubtful |= taken & check.crosses & check.at_root
        if dynamics.has_switches:
            crossed = check.switched & taken
            shift, slides = cross(
                dynamics, (position.t, start), (t1, y1), now.stop, regime, crossed
            )
            y1, jumped = y1 + shift, crossed.any()
            doubtful |= slides & (settings.assumed is None)
    y1 += accuracy.above_underflow(old, new)

    arrived = taken & arrives
    there = arrive(dynamics, position, t1, y1, now.stop, arrived)
    peak, dosed = jnp.maximum(now.peak, jnp.abs(new)), lax.stop_gradient(there.y)
    if dynamics.jump:
        peak = jnp.maximum(peak, jnp.abs(dosed))
    if dynamics.breaks is not None:
        jumped |= arrived & _at(dynamics.breaks, now.stop)
    there, peak, method_state, jumped = jax.tree.map(
        partial(jnp.where, taken),
        (there, peak, method_state, None if now.jumped is None else jumped),
        (position, now.peak, now.method_state, now.jumped),
    )
    short = (h < 1e-4 * (end - t)) & (h < 1e-3 * t) & ~arrives
    after = now._replace(
        position=there, stop=now.stop + arrived, dt=dt, reach=reach, peak=peak,
        method_state=method_state, jumped=jumped, steps=now.steps + 1,
        short_steps=jnp.where(short, now.short_steps + 1, 0),
    )  # fmt: skip
    if settings.assumed:
        record = careful.after_step(
            settings.assumed, now.record, now.peak, limits, old, dosed, error,
            h=h, taken=taken, crawling=now.short_steps > _CRAWL,
        )  # fmt: skip
        stalled = jnp.where((h < 1e-2 * _RESOLVED * t) & ~arrives, now.stalled_steps + 1, 0)
        after = after._replace(record=record, stalled_steps=stalled)
    if now.stiff_steps is not None:
        stiff = _is_stiff(info, limits.allowed) | (of_slopes > _FAR * own)
        after = after._replace(stiff_steps=now.stiff_steps + (taken & stiff & (end - t > _FAR * h)))
    stuck = ~taken & (dt < _SHORTEST * settings.timescale)
    if not settings.assumed and GuardKind.ROOT in dynamics.kinds:  # it may be a root just below 0
        stuck, doubtful = jnp.array(False), doubtful | stuck
    status = _status(settings, now, arrived & (target >= end), stuck, finite, doubtful)
    return after._replace(status=status), StepRecord(taken, h, arrives, regime, crossed), y1


def _overruled(
    check: crossings.GuardCheck, now: LoopState, h: Array,
    taken: Array, dt: Array, finite: Array, may_cross: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Whether to take the step, the next `dt`, and the next `reach`, given the guards.

    The error of a step across a zero says nothing about the steps on either side, so `dt` stays.
    """
    blocked = check.blocked & finite
    reach = jnp.where(blocked, check.reach, 4 * now.reach)
    dt = jnp.where(blocked, now.dt, jnp.minimum(dt, check.stride))
    if check.crosses is not None:
        crosses = check.crosses & finite & ~blocked
        taken = jnp.where(crosses, may_cross, taken)
        reach = jnp.where(crosses, jnp.where(may_cross, jnp.inf, h / 10), reach)
        dt = jnp.where(crosses, now.dt, dt)
    return taken & ~blocked, dt, reach


def _status(
    settings: LoopSettings,
    now: LoopState,
    done: Array,
    stuck: Array,
    finite: Array,
    doubtful: Array,
) -> Array:
    """Of several reasons to end, the last one that holds."""
    endings = [(now.steps - now.stop >= settings.max_steps, Status.TOO_MANY_STEPS)]
    if settings.assumed:
        stuck |= now.stalled_steps > _STALL
    else:
        endings.append((doubtful | (now.short_steps > 2 * _CRAWL), Status.DOUBTFUL))
    endings += [(stuck, Status.ABRUPT), (stuck & ~finite, Status.NOT_FINITE)]
    if now.stiff_steps is not None:
        endings.append((now.stiff_steps >= _STIFF_STEPS, Status.STIFF))
    status: Any = Status.RUNNING
    for ends, reason in [*endings, (done & ~doubtful, Status.SOLVED)]:
        status = jnp.where(ends, reason, status)
    return status.astype(jnp.int32)


def _at(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _inverse_root(x: Array, n: int) -> Array:
    """x^(-1/n) to within 4%, which is all that a step size needs, at a tenth of the cost.

    Read as an integer, a positive float is nearly a linear function of its logarithm.
    """
    one = np.float64(0.98).view(np.int64)
    bits = lax.bitcast_convert_type(jnp.abs(x), jnp.int64)
    return lax.bitcast_convert_type(one + lax.div(one - bits, np.int64(n)), jnp.float64)


def _tolerance(
    settings: LoopSettings,
    now: LoopState,
    y0: Array,
    y1: Array,
    error: Array,
    h: Array,
    target: Array,
) -> ErrorBounds:
    if settings.assumed:
        steps = jnp.minimum(settings.timescale, lax.stop_gradient(target)) / (h + accuracy.TINY)
        return careful.tolerance(
            settings.assumed, now.record, now.peak, y0, y1, error,
            steps_in_timescale=steps, stalled=now.stalled_steps > _STALL // 10,
            rtol=settings.rtol, atol=settings.atol,
        )  # fmt: skip
    scale = jnp.maximum(now.peak, settings.least)
    floor = accuracy.floor_at(scale)
    plain, faint = accuracy.terms(jnp.maximum(y0, y1), scale, floor, settings.rtol)
    return ErrorBounds(settings.atol + jnp.minimum(plain, faint), settings.atol + plain, floor)


def _excess(
    settings: LoopSettings,
    now: LoopState,
    limits: ErrorBounds,
    y0: Array,
    y1: Array,
    error: Array,
    info: Any,
) -> Array:
    """The worst error as a multiple of what is allowed. NaN calls for a careful solve."""
    excess = jnp.abs(error) / limits.allowed
    if "damped" in info:  # no error shows that, where the state is too small to be followed
        excess = jnp.where(info["damped"] & (y0 != 0) & (jnp.abs(y1) < limits.floor), 100, excess)
    if settings.assumed is None and not (
        isinstance(settings.atol, jax.Array) or np.all(settings.atol)
    ):
        back = accuracy.creeps_back(jnp.abs(y0), jnp.abs(y1), now.peak, limits.floor)
        excess = jnp.where(back & (excess <= 1), jnp.nan, excess)
    return jnp.where(jnp.isfinite(y1 + error), excess, jnp.inf).max()


def _is_stiff(info: Any, allowed: Array) -> Array:
    """Whether h |lambda| > 1 for the fastest mode in the error: Hairer and Wanner's test."""
    moved, pushed = info["probe"]
    return ((jnp.abs(pushed) - jnp.abs(moved)) / allowed).sum() > 0


def cross(
    dynamics: Dynamics, start: tuple[Array, Array], end: tuple[Array, Array], stop: Array,
    regime: Regime | None, crossed: Array,
) -> tuple[Array, Array]:  # fmt: skip
    """`Dynamics.saltation`, at no cost to the steps that cross nothing."""
    return lax.cond(
        crossed.any(),
        lambda: dynamics.saltation(start, end, stop, regime, crossed),
        lambda: (jnp.zeros_like(end[1]), jnp.array(False)),
    )


def _regime(dynamics: Dynamics, settings: LoopSettings, now: LoopState, instant: Array) -> Regime:
    assert dynamics.guards
    t, y = lax.stop_gradient((now.position.t, now.position.y))
    limits = _tolerance(settings, now, jnp.abs(y), jnp.abs(y), 0 * y, now.dt, settings.stops[-1])
    # Nudged both ways, or a width would vary beside a kink, as in sqrt(abs(x)), and bias gradients.
    around = [y, crossings.nudged(y, limits.allowed), crossings.nudged(y, -limits.allowed)]
    values, _ = jax.vmap(dynamics.guards, (None, 0, None))(t, jnp.stack(around), now.stop)
    widths = 3 * jnp.abs(values[1:] - values[0]).max(axis=0)
    flips = jnp.zeros((0, 0))
    if dynamics.slides.any():
        rate = dynamics.field(t, y, now.stop)
        flips = dynamics.switches(now.stop, widths).sliding(t, y, limits.plain, instant, rate)
    return lax.stop_gradient(Regime(flips, widths))


def _by_guards(
    dynamics: Dynamics, settings: LoopSettings, now: LoopState, limits: ErrorBounds,
    path: tuple[Array, Array, Array], h: Array, instant: Array, regime: Regime | None,
) -> crossings.GuardCheck:  # fmt: skip
    assert dynamics.guards
    (old, middle, new), t = path, lax.stop_gradient(now.position.t)
    ignored, removable = np.zeros(len(dynamics.kinds), bool), None
    if regime is not None:
        ignored = (
            jnp.array(ignored).at[np.flatnonzero(dynamics.slides)].set(regime.flips.any(axis=0))
        )
    if settings.assumed:
        still = (jnp.abs(new - old) <= settings.rtol * jnp.maximum(now.peak, settings.least)).all()
        removable = crossings.Removable(
            jnp.minimum(now.dt, lax.stop_gradient(settings.stops[-1])), still
        )
        # What is left of a state that is no longer followed changes sign at random.
        gone = jnp.maximum(jnp.abs(old), jnp.abs(new)) < accuracy.FOLLOWED * now.peak
        middle, new = (jnp.where(gone & (old != 0), old, y) for y in (middle, new))

    def at(share: float, y: Array) -> tuple[Array, Array]:
        assert dynamics.guards
        return lax.stop_gradient(dynamics.guards(t + share * h, y, now.stop))

    path = old, middle, new
    return crossings.judge(
        dynamics.kinds, at, path, limits.allowed, ignored, h, instant, settings.rtol, removable
    )
