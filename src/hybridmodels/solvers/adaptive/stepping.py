"""One attempt at a step: take it, judge it by its error and by the guards, and choose the next."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.solvers.methods import Method
from hybridmodels.solvers.sensitivities import sensitivity_error
from hybridmodels.solvers.status import Status

from . import accuracy, careful, controller, crossings, firing, settling
from .careful import Assumptions, ErrorBounds, ErrorHistory
from .derivatives import value_of
from .dynamics import Dynamics, Position, Regime
from .guards import GuardKind
from .settling import StepRecord

_FIRST_STEP = 0.02  # of the time scale
_STRETCH = 1.01  # a step grows this much to reach a stop, rather than leave a sliver
_RESOLVED = 1e-13  # of the time: a few hundred units in its last place
_EVENT_SHARE = 1e-3  # of the tolerance: the error from crossing a switch in one short step
_EVENT_TIME = 1e-4  # of the time scale: with events, what counts as the time gone at the start
_SHORTEST = 1e-60  # of the time scale. A step from t = 0 has no rounding to stop it shrinking
_STIFF_STEPS = 15  # limited by stability, with over `_FAR` such steps to go, prove a system stiff
_FAR = 1000
_CRAWL = 200  # steps in a row that are each negligible beside the time gone and the time to go
_OF_TIME_GONE, _OF_TIME_TO_GO = 1e-3, 1e-4  # what is negligible there
_STALL = 500  # steps in a row too short to move the time: enough for a boundary layer of 1e-30
_PATIENCE = 3000  # steps, after which errors of sensitivities at the level of rounding are let pass
_WRONGLY_DAMPED = 100  # the error ratio of a step that damped a state which should have grown


class LoopSettings(NamedTuple):
    """What stays the same from step to step."""

    stops: Array
    timescale: Array  # in which the fastest state changes by its own size, at the start
    rtol: Array | float
    atol: accuracy.Atol
    max_steps: Array | int
    least_scale: Array  # the scale of each state until it has grown beyond it
    assumed: Assumptions | None  # in a careful solve


class LoopState(NamedTuple):
    """What one attempt hands to the next. What a solve has no need of is None."""

    position: Position
    stop: Array  # how many stops have been reached
    dt: Array  # the step that the error allows
    event_dt: Array | None  # a shorter step, while closing in on a zero of a guard
    peak: Array  # the largest size of each state so far
    history: ErrorHistory | None
    method_state: Any
    jumped: Array | None  # whether the method's state is out of date
    steps: Array  # the attempts so far
    stiff_steps: Array | None  # these three count towards `_STIFF_STEPS`, `_CRAWL` and `_STALL`
    short_steps: Array
    stalled_steps: Array | None
    status: Array
    watch: firing.Watch | None


class _Trial(NamedTuple):
    """A step of the method that has yet to be judged. It carries no derivatives."""

    h: Array
    y0: Array
    y1: Array
    error: Array
    dense: Any  # these three are as in `Step`
    probe: tuple[Array, Array] | None
    signed_damping: Array | None

    @property
    def damping(self) -> Array | float:
        """The share of an error in a rate, times h, that shows in the error of its state."""
        return 1.0 if self.signed_damping is None else jnp.minimum(abs(self.signed_damping), 1.0)


def begin(
    dynamics: Dynamics,
    method: Method,
    settings: LoopSettings,
    y0: Array,
    status: Array,
    detect_stiffness: bool,
) -> LoopState:
    """The state at time 0. With `detect_stiffness`, a stiff system will end as `Status.STIFF`."""
    zero = jnp.zeros(())
    count = jnp.zeros((), jnp.int32)
    dt = _FIRST_STEP * settings.timescale
    may_jump = dynamics.breaks is not None or dynamics.has_switches or bool(dynamics.algebraic)

    def init() -> Any:
        return method.init(dynamics.rate_from(zero, count, None), dt, y0)

    def blank() -> Any:
        """Where the field may jump, the first step works out the state, as after any jump."""
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(init))

    return LoopState(
        position=Position(zero, y0, y0 if dynamics.jump else None),
        stop=count,
        dt=dt,
        event_dt=zero + jnp.inf if dynamics.guards else None,
        peak=lax.stop_gradient(jnp.abs(y0)),
        history=ErrorHistory.empty(y0) if settings.assumed else None,
        method_state=blank() if may_jump else init(),
        jumped=jnp.array(True) if may_jump else None,
        steps=count,
        stiff_steps=count if detect_stiffness else None,
        short_steps=count,
        stalled_steps=count if settings.assumed else None,
        status=jnp.asarray(status, jnp.int32),
        watch=dynamics.events and dynamics.events.at_start(lax.stop_gradient(y0)),
    )


def event_tolerance_at(t: Array, settings: LoopSettings, dynamics: Dynamics) -> Array:
    """A step about this short may cross a switch: the shift in time is far within the tolerance."""
    if dynamics.events:  # as closely as time can resolve, or ever quicker ones would be missed
        return _RESOLVED * (t + _EVENT_TIME * settings.timescale)
    return _RESOLVED * t + _EVENT_SHARE * settings.rtol * settings.timescale


def attempt(
    dynamics: Dynamics, method: Method, settings: LoopSettings, now: LoopState
) -> tuple[LoopState, StepRecord, Array]:
    """Try one step towards the next stop, and accept or reject it.

    Returns the state of the loop afterwards, a record of the step, and the states at its end before
    any dose. Each `if` is decided while tracing, so a model pays only for what it has.
    """
    # Choose the step.
    target, position = _at(settings.stops, now.stop), now.position
    t, end = lax.stop_gradient((position.t, settings.stops[-1]))
    event_tolerance = event_tolerance_at(t, settings, dynamics)
    planned = now.dt if now.event_dt is None else jnp.minimum(now.dt, now.event_dt)
    arrives = position.t + _STRETCH * planned >= target
    if now.watch:
        planned, arrives = jnp.where(now.watch.pending, 0.0, planned), arrives & ~now.watch.pending
    length = jnp.where(arrives, target - position.t, planned)
    t1 = jnp.where(arrives, target, position.t + planned)

    # Take it.
    regime = None
    stale = bool(dynamics.algebraic) or (False if now.jumped is None else now.jumped)
    follows_regimes = settings.assumed is not None and not dynamics.lacks_regimes
    if follows_regimes and dynamics.has_regimes:
        regime = _regime(dynamics, settings, now, planned, length, event_tolerance)
        stale = True
    y0 = dynamics.projected(position.t, position.y, now.stop, regime)
    rate = dynamics.rate_from(position.t, now.stop, regime)
    step = method.step(rate, length, y0, now.method_state, stale)
    y1, error = step.y1, step.error
    trial = lax.stop_gradient(_Trial(length, y0, y1, error, step.dense, step.probe, step.damping))
    h = trial.h

    # Judge it by the errors of the states and of their sensitivities.
    sizes = jnp.abs(trial.y0), jnp.abs(trial.y1), jnp.abs(trial.error)
    bounds = _error_bounds(settings, now, *sizes, h, target, trial.damping)
    of_states = _error_ratio(settings, now, bounds, trial)
    if step.succeeded is not None:
        of_states = jnp.where(step.succeeded, of_states, jnp.inf)
    allowed, is_short = bounds.allowed, crossings.is_short(h, event_tolerance)
    rooted = None
    if dynamics.events or dynamics.algebraic:
        ends = Position(t, trial.y0, None), Position(t1, trial.y1, None)
        if dynamics.events and step.damping is not None:
            trial = trial._replace(y1=settling.at_rest(dynamics, *ends, now.stop, allowed))
        if dynamics.algebraic:
            exact, rooted = dynamics.algebraic.after_step(
                (t, y0), (t1, trial.y1), now.stop, allowed, of_states <= 1, is_short
            )
            trial = trial._replace(y1=exact)
            of_states = jnp.where(~rooted & ((of_states <= 1) | is_short), jnp.inf, of_states)
        y1 = value_of(trial.y1, y1)
    if settings.assumed:  # the sensitivity of an empty state may be mere rounding error
        allowed += (now.steps - now.stop > _PATIENCE) * settings.assumed.rounding
    of_sensitivities = sensitivity_error(y0, y1, error, allowed, jnp.asarray(settings.rtol))
    # The sensitivities jump in the step that crosses a switch, so there they do not count.
    counted = jnp.where(is_short, 0.0, lax.stop_gradient(of_sensitivities))
    ratio = jnp.maximum(of_states, counted)
    taken = ratio <= 1
    finite = of_states < jnp.inf
    doubtful = jnp.isnan(of_states)  # whether the solve must be repeated carefully
    dt = controller.next_step_size(h, now.dt, ratio, taken, method.order(rate))

    # Judge it by the guards.
    crawling = now.short_steps > _CRAWL if settings.assumed else None
    event_dt, crossed, jumped, straddles = None, None, False, False
    if dynamics.guards:
        middle = method.between(trial.dense, h, 0.5)
        check = _check_guards(
            dynamics, settings, now, bounds, trial, middle, event_tolerance, regime
        )
        # Across a switch the error falls only as h, so it may take all that time can resolve.
        accurate = (jnp.abs(trial.error) <= bounds.mixed).all()
        may_cross = accurate | (h <= 2 * _RESOLVED * t) | check.unresolved
        taken, dt, event_dt = _overruled(check, now, h, taken, dt, finite, may_cross, crawling)
        if rooted is not None:
            taken &= rooted
        if check.crosses is not None and GuardKind.ROOT in dynamics.kinds and not follows_regimes:
            doubtful |= taken & check.crosses & check.at_root
        if settings.assumed and dynamics.lacks_regimes:  # its larger errors call for straight roots
            doubtful |= check.is_vertical
        if dynamics.has_switches:
            straddles = check.switched.any()
            crossed = check.switched & taken
            ends = (position.t, y0), (t1, y1)
            shift, slides = dynamics.cross(*ends, now.stop, regime, crossed, is_short)
            y1 = y1 + shift
            jumped = crossed.any()
            doubtful |= slides & (not follows_regimes)
    y1 += accuracy.above_underflow(trial.y0, trial.y1)

    y1 = settling.on_the_root(dynamics, t1, y1, now.stop)

    # Judge it by the conditions of events.
    holds = fires = None
    if dynamics.events and now.watch:
        sliding = settling.sliding_guards(dynamics, regime)
        holds, fires = dynamics.events.look(
            now.watch, *lax.stop_gradient((t1, y1)), now.stop, h, sliding
        )
        if crossed is not None and event_dt is not None:  # one that no guard has seen is bisected
            unseen = taken & fires.fired.any() & ~is_short & ~crossed.any()
            taken, event_dt = taken & ~unseen, jnp.where(unseen, h / 2, event_dt)
        fires = fires._replace(fired=fires.fired & taken)
        jumped |= fires.fired.any()

    # Move on if it is accepted, and give the dose or fire the events that are due.
    record = StepRecord(taken, h, arrives, regime, crossed, fires)
    arrived = taken & record.reaches_stop
    there, record, rootless = settling.settle(dynamics, position, t1, y1, now.stop, record)
    peak = jnp.maximum(now.peak, jnp.abs(trial.y1))
    dosed = lax.stop_gradient(there.y)
    if dynamics.jump or dynamics.events or dynamics.algebraic:
        peak = jnp.maximum(peak, jnp.abs(dosed))
    if dynamics.breaks is not None:
        jumped |= arrived & _at(dynamics.breaks, now.stop)
    there, peak, method_state, jumped = jax.tree.map(
        partial(jnp.where, taken),
        (there, peak, step.state, None if now.jumped is None else jumped),
        (position, now.peak, now.method_state, now.jumped),
    )

    # Count the signs of trouble, and see whether the solve ends here.
    is_free = ~arrives & ~now.watch.pending if now.watch else ~arrives  # to choose its length
    short = (h < _OF_TIME_TO_GO * (end - t)) & (h < _OF_TIME_GONE * t) & is_free
    after = now._replace(
        position=there,
        stop=now.stop + arrived,
        dt=dt,
        event_dt=event_dt,
        peak=peak,
        method_state=method_state,
        jumped=jumped,
        steps=now.steps + 1,
        short_steps=jnp.where(short, now.short_steps + 1, 0),
    )
    if settings.assumed:
        assert now.history and now.stalled_steps is not None and crawling is not None
        if regime is not None and regime.roots is not None:
            straddles |= (regime.roots.flat_below > -jnp.inf).any()  # a base takes off
        history = careful.after_step(
            settings.assumed,
            now.history,
            now.peak,
            bounds,
            trial.y0,
            dosed,
            trial.error,
            h=h,
            damping=trial.damping,
            taken=taken,
            crawling=crawling,
            stalled=now.stalled_steps > _STALL // 2,
            straddles=straddles,
        )
        if regime is not None and regime.roots is not None:  # an error that no step shows
            bias = careful.onset_tolerance(settings.assumed, now.peak, settings.rtol)
            history = history._replace(worst=jnp.maximum(history.worst, bias * (now.peak > 0)))
        stalled = jnp.where((h < 1e-2 * _RESOLVED * t) & is_free, now.stalled_steps + 1, 0)
        after = after._replace(history=history, stalled_steps=stalled)
    if now.stiff_steps is not None:
        assert trial.probe
        stiff = controller.is_limited_by_stability(trial.probe, bounds.allowed)
        stiff |= of_sensitivities > _FAR * of_states
        after = after._replace(stiff_steps=now.stiff_steps + (taken & stiff & (end - t > _FAR * h)))
    stuck = ~taken & (dt < _SHORTEST * settings.timescale)
    if not settings.assumed and GuardKind.ROOT in dynamics.kinds:  # it may be a root just below 0
        stuck, doubtful = jnp.array(False), doubtful | stuck
    done = arrived & (target >= end)
    failures = [] if rootless is None else [(rootless, Status.NO_ROOT)]
    if settings.assumed and dynamics.lacks_regimes:
        failures.append((doubtful, Status.DOUBTFUL))
    if dynamics.events and now.watch and fires and holds is not None:
        done &= ~_at(dynamics.events.timetable.is_early, now.stop)
        failures += firing.failures(now.watch, fires, t + h, dosed, event_tolerance)
        settles = arrived & _at(dynamics.events.timetable.settles, now.stop)
        watch = dynamics.events.after(
            now.watch, holds, fires, there.t, dosed, settles, settings.least_scale
        )
        after = after._replace(watch=jax.tree.map(partial(jnp.where, taken), watch, now.watch))
        if event_dt is not None:
            limit = firing.next_step(now.watch, fires, t + h, event_tolerance)
            after = after._replace(event_dt=jnp.minimum(event_dt, limit))
    status = _status(settings, now, done, stuck, finite, doubtful, failures)
    return after._replace(status=status), record, y1


def _at(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _error_bounds(
    settings: LoopSettings,
    now: LoopState,
    y0: Array,
    y1: Array,
    error: Array,
    h: Array,
    target: Array,
    damping: Array | float,
) -> ErrorBounds:
    """By the rule of `accuracy`, or of `careful`. `y0`, `y1` and `error` are magnitudes."""
    peak, least_scale, assumed = now.peak, settings.least_scale, settings.assumed
    if now.watch:  # the size that a state had before an event set it no longer counts
        peak, least_scale = (jnp.minimum(x, now.watch.ceiling) for x in (peak, least_scale))
        assumed = assumed and assumed._replace(least_scale=least_scale)
    if assumed:
        assert now.history and now.stalled_steps is not None
        steps = jnp.minimum(settings.timescale, lax.stop_gradient(target)) / (h + accuracy.TINY)
        return careful.error_bounds(
            assumed,
            now.history,
            peak,
            y0,
            y1,
            error,
            damping=damping,
            steps_in_timescale=steps,
            crawling=now.short_steps > _CRAWL,
            stalled=now.stalled_steps > _STALL // 10,
            rtol=settings.rtol,
            atol=settings.atol,
        )
    scale = jnp.maximum(peak, least_scale)
    floor = accuracy.floor_at(scale)
    mixed, relative = accuracy.terms(jnp.maximum(y0, y1), scale, floor, settings.rtol)
    return ErrorBounds(settings.atol + jnp.minimum(mixed, relative), settings.atol + mixed, floor)


def _error_ratio(
    settings: LoopSettings, now: LoopState, bounds: ErrorBounds, trial: _Trial
) -> Array:
    """The worst error of a state as a multiple of what is allowed.

    It is infinite if a value is not finite, and NaN if the solve must be repeated carefully.
    """
    ratio = jnp.abs(trial.error) / bounds.allowed
    if trial.signed_damping is not None:
        wrongly = trial.signed_damping < 0  # no error shows that in a state too small to follow
        unseen = wrongly & (trial.y0 != 0) & (jnp.abs(trial.y1) < bounds.floor)
        ratio = jnp.where(unseen, _WRONGLY_DAMPED, ratio)
    has_atol = isinstance(settings.atol, jax.Array) or np.all(settings.atol)
    if settings.assumed is None and not has_atol:
        back = accuracy.creeps_back(jnp.abs(trial.y0), jnp.abs(trial.y1), now.peak, bounds.floor)
        ratio = jnp.where(back & (ratio <= 1), jnp.nan, ratio)
    return jnp.where(jnp.isfinite(trial.y1 + trial.error), ratio, jnp.inf).max()


def _regime(
    dynamics: Dynamics,
    settings: LoopSettings,
    now: LoopState,
    planned: Array,
    length: Array,
    event_tolerance: Array,
) -> Regime:
    """For the next step: which switches slide or are held, and how each root is treated."""
    assert dynamics.guards and settings.assumed
    t, y = lax.stop_gradient((now.position.t, now.position.y))
    size, end = jnp.abs(y), settings.stops[-1]
    bounds = _error_bounds(settings, now, size, size, 0 * y, now.dt, end, damping=1.0)
    # Nudged both ways, or a width would vary beside a kink, as in sqrt(abs(x)), and bias gradients.
    nudge = jnp.minimum(bounds.allowed, bounds.mixed)  # rounding must not widen it beyond the rule
    nudge = jnp.maximum(nudge, careful.onset_tolerance(settings.assumed, now.peak, settings.rtol))
    around = [y, crossings.nudged(y, nudge), crossings.nudged(y, -nudge)]
    values, _ = jax.vmap(dynamics.guards, (None, 0, None))(t, jnp.stack(around), now.stop)
    widths = 3 * jnp.abs(values[1:] - values[0]).max(axis=0)
    roots = None
    if GuardKind.ROOT in dynamics.kinds:
        roots = dynamics.roots(t, y, now.stop, lax.stop_gradient(length), values[0], widths)
    flips = jnp.zeros((0, 0))
    if dynamics.slides.any():
        rate = dynamics.field(t, y, now.stop)
        switches = dynamics.switches(now.stop, roots)
        flips = switches.sliding(t, y, bounds.mixed, event_tolerance, rate)
    # The short step that crosses a switch keeps the rate of the side that it starts on. With
    # stages on both sides a method's negative weights can throw it back, every time.
    sides = jnp.sign(values[0][np.flatnonzero(dynamics.slides)]) * crossings.is_short(
        planned, event_tolerance
    )
    return lax.stop_gradient(Regime(flips, roots, jnp.nan_to_num(sides)))


def _check_guards(
    dynamics: Dynamics,
    settings: LoopSettings,
    now: LoopState,
    bounds: ErrorBounds,
    trial: _Trial,
    middle: Array,
    event_tolerance: Array,
    regime: Regime | None,
) -> crossings.GuardCheck:
    """`crossings.judge` of a step that passes through `middle`. Sliding switches are left out."""
    guards, y0, y1 = dynamics.guards, trial.y0, trial.y1
    assert guards
    t = lax.stop_gradient(now.position.t)
    sliding = settling.sliding_guards(dynamics, regime)
    removable = None
    if settings.assumed:  # a careful solve, which may pass a removable singularity 0/0
        change = jnp.abs(y1 - y0)
        still = (change <= settings.rtol * jnp.maximum(now.peak, settings.least_scale)).all()
        # It is passed in a step that is tiny beside a `usual` one. That cannot be `dt` alone, which
        # rounding near 0/0 shortens, so that steps would close in on the point for ever.
        usual = jnp.clip(now.dt, 0.1 * t, lax.stop_gradient(settings.stops[-1]))
        removable = crossings.Removable(usual, still)
        # What is left of a state that has decayed below error control changes sign at random.
        gone = jnp.maximum(jnp.abs(y0), jnp.abs(y1)) < accuracy.FOLLOWED * now.peak
        middle, y1 = (jnp.where(gone & (y0 != 0), y0, y) for y in (middle, y1))

    def guards_at(share: float, y: Array) -> tuple[Array, Array]:
        return lax.stop_gradient(guards(t + share * trial.h, y, now.stop))

    return crossings.judge(
        dynamics.kinds,
        guards_at,
        (y0, middle, y1),
        trial.h,
        tolerance=bounds.allowed,
        rtol=settings.rtol,
        event_tolerance=event_tolerance,
        ignored=np.zeros(len(dynamics.kinds), bool) if sliding is None else sliding,
        removable=removable,
    )


def _overruled(
    check: crossings.GuardCheck,
    now: LoopState,
    h: Array,
    taken: Array,
    dt: Array,
    finite: Array,
    may_cross: Array,
    crawling: Array | None,
) -> tuple[Array, Array, Array]:
    """Whether to accept the step, the next `dt`, and the next `event_dt`, given the guards.

    `taken` and `dt` are what the error alone would say. The error of a step across a zero says
    nothing about the steps on either side, so there `dt` stays as it was. But in a careful solve
    that is `crawling`, those may all cross it too, and then no other error could ever change `dt`.
    """
    assert now.event_dt is not None
    blocked = check.blocked & finite
    event_dt = jnp.where(blocked, check.event_dt, 4 * now.event_dt)  # an old limit soon fades
    dt = jnp.where(blocked, now.dt, jnp.minimum(dt, check.longest_step))
    if check.crosses is not None:
        crosses = check.crosses & finite & ~blocked
        taken = jnp.where(crosses, may_cross, taken)
        event_dt = jnp.where(crosses, jnp.where(may_cross, jnp.inf, h / 10), event_dt)
        isolated = crosses if crawling is None else crosses & ~crawling
        dt = jnp.where(isolated, now.dt, dt)
    return taken & ~blocked, dt, event_dt


def _status(
    settings: LoopSettings,
    now: LoopState,
    done: Array,
    stuck: Array,
    finite: Array,
    doubtful: Array,
    failures: list[tuple[Array, int]],
) -> Array:
    """The `Status` after an attempt. Of several reasons to end, the one listed last counts."""
    # The step that ends on each stop is free.
    endings = [(now.steps - now.stop >= settings.max_steps, Status.TOO_MANY_STEPS)]
    if now.stalled_steps is not None:  # a careful solve, after which there is no other to ask for
        stuck |= now.stalled_steps > _STALL
    else:
        endings.append((doubtful | (now.short_steps > 2 * _CRAWL), Status.DOUBTFUL))
    endings += [(stuck, Status.ABRUPT), (stuck & ~finite, Status.NOT_FINITE)]
    if now.stiff_steps is not None:
        endings.append((now.stiff_steps >= _STIFF_STEPS, Status.STIFF))
    endings.append((done & ~doubtful, Status.SOLVED))
    status: Any = Status.RUNNING
    for ends, reason in endings + failures:
        status = jnp.where(ends, reason, status)
    return status.astype(jnp.int32)
