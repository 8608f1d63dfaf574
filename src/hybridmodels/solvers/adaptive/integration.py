"""The loops that drive a Diffrax solver from stop to stop.

`diffeqsolve` checks its save times through host callbacks, which keep a program out of the
compilation cache and out of a single kernel. It also cannot apply a dose, locate a switch or
scale its tolerances, so the loops are ours.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from hybridmodels.solvers.status import SolveOutcome, Status

from . import accuracy, careful
from .careful import Assumptions
from .dynamics import Dynamics
from .guards import GuardKind
from .stepping import LoopSettings, LoopState, attempt, begin

_PASSES = 3  # the scales that a far too coarse solve has found may themselves be wrong
_EXPLODED = 1e10  # times the largest start, or the first value of a quotient


class _Pass(NamedTuple):
    ys: Array
    outcome: SolveOutcome
    assumed: Assumptions  # for the next pass
    again: Array
    number: Array


def integrate(
    dynamics_with: Callable[[Sequence[Any]], Dynamics],
    constants: Sequence[Any],
    stops: Array,
    y0: Array,
    method: Any,
    *,
    rtol: Any,
    atol: Any,
    max_steps: Any,
    reverse: bool,
    carefully: bool = False,
    skip: Any = False,
    detect_stiffness: bool = False,
) -> tuple[Array, SolveOutcome]:
    """The states on arrival at each of the sorted `stops`, starting from time 0.

    Steps end exactly on the stops, so nothing is interpolated. Step sizes carry no derivatives.
    A solve ends with `Status.DOUBTFUL` where it has to be done `carefully`, and under
    `detect_stiffness` with `Status.STIFF` where it needs a stiff method.
    """
    dynamics, count = dynamics_with(constants), jnp.zeros((), jnp.int32)
    end = lax.stop_gradient(stops[-1])
    size, rate = lax.stop_gradient((jnp.abs(y0), jnp.abs(dynamics.field(jnp.zeros(()), y0, count))))
    timescale = jnp.min(jnp.where((size > 0) & (rate > 0), size / rate, end), initial=jnp.inf)
    timescale = jnp.clip(timescale, 1e-12 * end, end)
    ordered = (stops[0] >= 0) & (stops[1:] >= stops[:-1]).all() & jnp.isfinite(end)
    if reverse:
        from .adjoint import run_for_reverse

        run = partial(run_for_reverse, dynamics_with, constants)
    else:
        run = partial(_run, dynamics)

    least = accuracy.least_scale(size, rate * timescale)
    wanted = ordered & ~jnp.asarray(skip)
    idle = jnp.where(ordered, Status.SOLVED, Status.BAD_TIMES).astype(jnp.int32)

    def solve(assumed: Assumptions | None) -> tuple[Array, LoopState]:
        settings = LoopSettings(
            stops, timescale, rtol, atol, max_steps, assumed.least if assumed else least, assumed
        )
        status = jnp.where(wanted, Status.RUNNING, idle)
        ys, last = run(
            method, settings, begin(dynamics, method, settings, y0, status, detect_stiffness)
        )
        # Stops that repeat the last time, such as padding, cost no steps.
        reached = (jnp.arange(len(ys)) < last.stop)[:, None]
        ys = jnp.where(reached, ys, ys[jnp.maximum(last.stop - 1, 0)])
        ys -= lax.stop_gradient(jnp.where(ys == accuracy.TINY, ys, 0.0))
        return ys, last._replace(status=_cause(dynamics, y0, least, last))

    if not carefully:
        ys, last = solve(None)
        small = accuracy.stayed_too_small(last.peak, least) & (atol == 0)
        status = jnp.where(
            (last.status == Status.SOLVED) & small.any(), Status.DOUBTFUL, last.status
        )
        return ys, SolveOutcome(status, lax.stop_gradient(last.position.t), last.steps)

    def one_pass(before: _Pass) -> _Pass:
        return _judged(before, *solve(before.assumed), rtol, atol)

    def if_needed(before: _Pass, _: None) -> tuple[_Pass, None]:
        return lax.cond(before.again, one_pass, lambda same: same, before), None

    nothing = jnp.zeros((len(stops), len(y0))), SolveOutcome(idle, jnp.zeros(()), count)
    done, _ = lax.scan(
        if_needed, _Pass(*nothing, Assumptions.first(size, least), wanted, count), length=_PASSES
    )
    return done.ys, done.outcome


def _run(
    dynamics: Dynamics, method: Any, settings: LoopSettings, start: LoopState
) -> tuple[Array, LoopState]:
    def advance(carry: tuple[Array, LoopState]) -> tuple[Array, LoopState]:
        ys, now = carry
        after, _, y1 = attempt(dynamics, method, settings, now)
        return lax.dynamic_update_index_in_dim(
            ys, y1, now.stop, 0, allow_negative_indices=False
        ), after

    empty = jnp.zeros((len(settings.stops), len(start.position.y)))
    return lax.while_loop(lambda carry: carry[1].status == Status.RUNNING, advance, (empty, start))


def _cause(dynamics: Dynamics, y0: Array, least: Array, last: LoopState) -> Array:
    """The status of a solve, with the reason why it got stuck where the end shows one."""
    (t, y, _), y0, status = lax.stop_gradient(last.position), lax.stop_gradient(y0), last.status
    stuck = (status == Status.ABRUPT) | (status == Status.NOT_FINITE)
    usual = jnp.where(y0 != 0, least, least / accuracy.SEED).max()
    exploded = (last.short_steps > 0) & (jnp.abs(y).max() > _EXPLODED * usual)
    cause = jnp.where((stuck | (status == Status.DOUBTFUL)) & exploded, Status.BLEW_UP, status)
    if not (dynamics.guards and last.record and GuardKind.POLE in dynamics.kinds):
        return cause
    (first, before), (final, after) = lax.stop_gradient(
        (dynamics.guards(0 * t, y0, 0 * last.stop), dynamics.guards(t, y, last.stop))
    )
    vanished = _EXPLODED * jnp.abs(final) <= jnp.abs(first)
    pole = (dynamics.kinds == GuardKind.POLE) & vanished & ~(jnp.abs(after) < 1e6 * jnp.abs(before))
    return jnp.where(stuck & pole.any(), Status.POLE, cause)


def _judged(before: _Pass, ys: Array, last: LoopState, rtol: Any, atol: Any) -> _Pass:
    """A careful pass, checked against what it took for granted."""
    assumed, record, status, count = before.assumed, last.record, last.status, before.number + 1
    coarse = careful.too_coarse(assumed, record, last.peak, rtol, atol).any()
    coarse &= status == Status.SOLVED
    # What came back from below its floor is right if a far lower floor gives the same.
    change = lax.stop_gradient(jnp.abs(ys - before.ys))
    agrees = (before.number > 0) & (change <= 100 * accuracy.loose(rtol) * last.peak).all()
    regrew = careful.regrew(record, atol) & ~agrees & (status != Status.STIFF)
    hopeless = (regrew & (assumed.followed == 0)).any()
    status = jnp.where(regrew.any(), Status.UNDERFLOW, jnp.where(coarse, Status.ROUNDING, status))
    return _Pass(
        ys, SolveOutcome(status, lax.stop_gradient(last.position.t), last.steps),
        careful.revised(assumed, record, last.peak, rtol, atol),
        (coarse | regrew.any()) & ~hopeless, count,
    )  # fmt: skip
