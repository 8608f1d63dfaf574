"""The loops that drive a method from stop to stop.

Diffrax's `diffeqsolve` checks its save times through host callbacks, which keep a program out of
the compilation cache and out of a single kernel. It also cannot apply a dose, locate a switch or
scale its tolerances, so the loops are ours.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from hybridmodels.solvers.methods import Method
from hybridmodels.solvers.status import SolveOutcome, Status

from . import accuracy, careful
from .careful import Assumptions
from .dynamics import Dynamics
from .guards import GuardKind
from .stepping import LoopSettings, LoopState, attempt, begin

_PASSES = 3  # the scales that a far too coarse solve has found may themselves be wrong
# The base of a straightened root x^n comes out too large, by 12 (1 - n) decades less in each pass.
_PASSES_WITH_ROOTS = 6
_EXPLODED = 1e10  # times the largest start, or the first value of a quotient
_FASTEST = 1e-12  # of the whole span: the least time scale that a start is credited with
_STEPS_A_FIRING = 100  # with fewer, it is the events that have used up the steps
_AGREEING = 100  # times the loose tolerance: by how much two passes that agree may differ


class _Pass(NamedTuple):
    """One whole solve of those that a careful solve takes."""

    ys: Array
    outcome: SolveOutcome
    assumed: Assumptions  # for the next pass
    again: Array
    number: Array


def integrate(
    dynamics_with: Callable[[Sequence[Array]], Dynamics],
    constants: Sequence[Array],
    stops: Array,
    y0: Array,
    method: Method,
    *,
    rtol: Array | float,
    atol: accuracy.Atol,
    max_steps: Array | int,
    reverse: bool,
    carefully: bool = False,
    lenient: Array | bool = False,
    skip: Array | bool = False,
    detect_stiffness: bool = False,
) -> tuple[Array, SolveOutcome]:
    """The states on arrival at each of the sorted `stops`, starting from time 0.

    `dynamics_with(constants)` gives what is integrated, and `reverse` prepares for reverse-mode
    derivatives by those constants. With `skip`, no step is taken.

    Steps end exactly on the stops, so nothing is interpolated. Step sizes carry no derivatives.
    A solve ends with `Status.DOUBTFUL` where it has to be done `carefully`, and under
    `detect_stiffness` with `Status.STIFF` where it needs a stiff method. If it is `lenient`, a
    state that stays far below its scale is no cause for doubt.
    """
    dynamics, count = dynamics_with(constants), jnp.zeros((), jnp.int32)
    end = lax.stop_gradient(stops[-1])
    rooted = None
    if dynamics.algebraic:
        y0, rooted = dynamics.algebraic.at_start(y0, ~jnp.asarray(skip))
    size, rate = lax.stop_gradient((jnp.abs(y0), jnp.abs(dynamics.field(jnp.zeros(()), y0, count))))
    timescale = jnp.min(jnp.where((size > 0) & (rate > 0), size / rate, end), initial=jnp.inf)
    timescale = jnp.clip(timescale, _FASTEST * end, end)
    ordered = (stops[0] >= 0) & (stops[1:] >= stops[:-1]).all() & jnp.isfinite(end)
    if reverse:
        from .adjoint import run_for_reverse

        run = partial(run_for_reverse, dynamics_with, constants)
    else:
        run = partial(_run, dynamics)

    least_scale = accuracy.initial_scale(size, rate * timescale)
    wanted = ordered & ~jnp.asarray(skip)
    idle = jnp.where(ordered, Status.SOLVED, Status.BAD_TIMES).astype(jnp.int32)
    if rooted is not None:
        wanted, idle = wanted & rooted, jnp.where(rooted, idle, Status.NO_ROOT)

    def solve(assumed: Assumptions | None, needed: Array) -> tuple[Array, LoopState]:
        settings = LoopSettings(
            stops,
            timescale,
            rtol,
            atol,
            max_steps,
            assumed.least_scale if assumed else least_scale,
            assumed,
        )
        status = jnp.where(needed, Status.RUNNING, idle)
        ys, last = run(
            method, settings, begin(dynamics, method, settings, y0, status, detect_stiffness)
        )
        # Stops that repeat the last time, such as padding, cost no steps.
        reached = (jnp.arange(len(ys)) < last.stop)[:, None]
        ys = jnp.where(reached, ys, ys[jnp.maximum(last.stop - 1, 0)])
        # What `above_underflow` held up is 0 to the user.
        ys -= lax.stop_gradient(jnp.where(ys == accuracy.TINY, ys, 0.0))
        return ys, last._replace(status=_cause(dynamics, y0, least_scale, timescale, last))

    if not carefully:
        ys, last = solve(None, wanted)
        small = accuracy.stayed_too_small(last.peak, least_scale) & (atol == 0)
        doubtful = (last.status == Status.SOLVED) & small.any() & ~jnp.asarray(lenient)
        status = jnp.where(doubtful, Status.DOUBTFUL, last.status)
        return ys, _outcome(status, last)

    def one_pass(before: _Pass) -> _Pass:
        # Under `vmap` a `cond` runs both branches, so a needless pass must also take no steps.
        return _judged(before, *solve(before.assumed, before.again), rtol, atol)

    def if_needed(before: _Pass, _: None) -> tuple[_Pass, None]:
        return lax.cond(before.again, one_pass, lambda same: same, before), None

    log = jnp.zeros(events.logged) if (events := dynamics.events) and events.logged else None
    nothing = jnp.zeros((len(stops), len(y0))), SolveOutcome(idle, jnp.zeros(()), count, log)
    done, _ = lax.scan(
        if_needed,
        _Pass(*nothing, Assumptions.first(size, least_scale), wanted, count),
        length=_PASSES_WITH_ROOTS if GuardKind.ROOT in dynamics.kinds else _PASSES,
    )
    status = done.outcome.status
    if dynamics.lacks_regimes:
        failed = (status >= Status.TOO_MANY_STEPS) & (status <= Status.UNDERFLOW)
        status = jnp.where(failed, Status.DOUBTFUL, status)
    return done.ys, done.outcome._replace(status=status)


def _outcome(status: Array, last: LoopState) -> SolveOutcome:
    log = last.watch.log if last.watch else None
    return SolveOutcome(status, lax.stop_gradient(last.position.t), last.steps, log)


def _run(
    dynamics: Dynamics, method: Method, settings: LoopSettings, start: LoopState
) -> tuple[Array, LoopState]:
    """Attempt steps until the solve ends. Each writes its states to the row of the next stop."""

    def advance(carry: tuple[Array, LoopState]) -> tuple[Array, LoopState]:
        ys, now = carry
        after, _, y1 = attempt(dynamics, method, settings, now)
        ys = lax.dynamic_update_index_in_dim(ys, y1, now.stop, 0, allow_negative_indices=False)
        return ys, after

    empty = jnp.zeros((len(settings.stops), len(start.position.y)))
    return lax.while_loop(lambda carry: carry[1].status == Status.RUNNING, advance, (empty, start))


def _cause(
    dynamics: Dynamics, y0: Array, least_scale: Array, span: Array, last: LoopState
) -> Array:
    """The status of a solve, with the reason why it got stuck where the end shows one."""
    t, y, _ = lax.stop_gradient(last.position)
    y0 = lax.stop_gradient(y0)
    status = last.status
    stuck = (status == Status.ABRUPT) | (status == Status.NOT_FINITE)
    usual = jnp.where(y0 != 0, least_scale, least_scale / accuracy.TRACE_LEVEL).max()
    exploded = (last.short_steps > 0) & (jnp.abs(y).max() > _EXPLODED * usual)
    cause = jnp.where((stuck | (status == Status.DOUBTFUL)) & exploded, Status.BLEW_UP, status)
    if last.watch:
        by_events = (status == Status.TOO_MANY_STEPS) & (
            _STEPS_A_FIRING * last.watch.total > last.steps
        )
        cause = jnp.where(by_events, Status.TOO_MANY_EVENTS, cause)
    if dynamics.algebraic and last.history:
        rate = lax.stop_gradient(dynamics.field(t, y, last.stop))
        ends = dynamics.algebraic.ends_at(
            t, y, last.stop, span, rate, last.peak, stuck | (status == Status.TOO_MANY_STEPS)
        )
        cause, stuck = jnp.where(ends, Status.NO_ROOT, cause), stuck & ~ends
    if not (dynamics.guards and last.history and GuardKind.POLE in dynamics.kinds):
        return cause
    (first_denominator, first_quotient), (denominator, quotient) = lax.stop_gradient(
        (dynamics.guards(0 * t, y0, 0 * last.stop), dynamics.guards(t, y, last.stop))
    )
    vanished = _EXPLODED * jnp.abs(denominator) <= jnp.abs(first_denominator)
    pole = (dynamics.kinds == GuardKind.POLE) & vanished
    pole &= ~(jnp.abs(quotient) < 1e6 * jnp.abs(first_quotient))  # so that NaN counts as large
    return jnp.where(stuck & pole.any(), Status.POLE, cause)


def _judged(
    before: _Pass, ys: Array, last: LoopState, rtol: Array | float, atol: accuracy.Atol
) -> _Pass:
    """A careful pass, checked against what it took for granted."""
    assumed, history, status = before.assumed, last.history, last.status
    assert history
    count = before.number + 1
    coarse = careful.too_coarse(assumed, history, last.peak, rtol, atol).any()
    coarse &= status == Status.SOLVED
    # What came back from below its floor is right if a far lower floor gives the same.
    change = lax.stop_gradient(jnp.abs(ys - before.ys))
    agrees = (before.number > 0) & (
        change <= _AGREEING * accuracy.loose_rtol(rtol) * last.peak
    ).all()
    regrew = careful.regrew(history, atol) & ~agrees & (status != Status.STIFF)
    hopeless = (regrew & (assumed.followed == 0)).any()
    status = jnp.where(regrew.any(), Status.UNDERFLOW, jnp.where(coarse, Status.ROUNDING, status))
    return _Pass(
        ys,
        _outcome(status, last),
        careful.revised(assumed, history, last.peak, rtol, atol),
        (coarse | regrew.any()) & ~hopeless,
        count,
    )
