"""The loop that drives a Diffrax solver from stop to stop.

`diffeqsolve` checks its save times through host callbacks, which keep a program out of the
compilation cache and out of a single kernel. It also cannot apply a dose, locate a switch or
scale its tolerances, so the loop is ours.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array, lax

from .accuracy import Gauge
from .status import Outcome, Status


class Flow(NamedTuple):
    """What is integrated. `stop` counts the stops that have been reached."""

    field: Callable[[Array, Array, Array], Array]  # (t, y, stop) -> dy/dt
    gaps: Callable[[Array, Array, Array], Array] | None  # changes sign where the field switches
    jump: Callable[[Array, Array, Array], Array] | None  # what is added to the state at a stop
    timed: Callable[[Array, Array, Array], Array] | None = None  # what steps must resolve in time


class _Carry(NamedTuple):
    t: Array
    y: Array
    undosed: Array  # y before any of the doses at time t
    dt: Array  # what the error allows
    reach: Array  # a shorter step, while closing in on a switch
    gauge: Gauge
    stop: Array
    steps: Array
    strain: Array  # steps that were limited by stability
    status: Array
    solver_state: Any
    ys: Any


def _cross(flow: Flow, now: _Carry, t1: Array, y1: Array) -> tuple[Array, Array, Array]:
    """Whether a step met a switch, roughly how far along, and its effect on derivatives.

    A switch that comes later by dt shifts the state by (rate before - rate after) * dt. The
    term has the value zero and carries only that derivative.
    """
    assert flow.gaps is not None
    before = flow.gaps(now.t, now.y, now.stop)
    t0, y0, t1, y1, start = lax.stop_gradient((now.t, now.y, t1, y1, before))
    after = lax.stop_gradient(flow.gaps(t1, y1, now.stop))
    crossed = (jnp.sign(start) != jnp.sign(after)) & jnp.isfinite(start + after)
    # A gap that was exactly zero may have left zero at any time since.
    share = jnp.where(crossed, jnp.where(start == 0, 0.1, start / (start - after)), 2.0)
    first = jnp.min(share)

    old, new = lax.stop_gradient((flow.field(t0, y0, now.stop), flow.field(t1, y1, now.stop)))
    _, speed = jax.jvp(lambda t, y: flow.gaps(t, y, now.stop), (t0, y0), (jnp.ones(()), old))  # pyright: ignore[reportOptionalCall]
    speed = lax.stop_gradient(speed)
    chosen = crossed & (share == first) & (jnp.abs(speed) > 0)
    late = jnp.where(chosen, start - before, 0.0) / jnp.where(chosen, speed, 1.0)
    change = jnp.where(chosen.any(), old - new, 0.0)
    return crossed.any(), first, change * late.sum() / jnp.maximum(chosen.sum(), 1)


def _bend(timed: Callable[..., Array], t: Array, h: Array, y: Array, stop: Array) -> Array:
    """Above 1 if a gap is so far from straight that it could change sign twice within the step.

    The error of the states does not show a pulse, such as `sin(t) > 0.99` or a narrow bell
    curve, that no stage has met.
    """
    start, speed = jax.jvp(lambda t: timed(t, y, stop), (t,), (jnp.ones(()),))
    end = timed(t + h, y, stop)
    bend = 2 * jnp.abs(end - start - h * speed) / jnp.maximum(jnp.abs(start), jnp.abs(end))
    return lax.stop_gradient(jnp.where(jnp.isfinite(bend), bend, 0.0).max())


def integrate(
    flow: Flow,
    stops: Array,
    y0: Array,
    method: Any,
    *,
    rtol: Any,
    atol: Any,
    max_steps: Any,
    reverse: bool,
    skip: Any = False,
    watch_stiffness: bool = False,
) -> tuple[Array, Outcome]:
    """The states on arrival at each of the sorted `stops`, starting from time 0.

    Steps end exactly on the stops, so nothing is interpolated. Step sizes carry no derivatives.
    """
    zero, count = jnp.zeros(()), jnp.zeros((), jnp.int32)
    end = lax.stop_gradient(stops[-1])
    size, rate = lax.stop_gradient((jnp.abs(y0), jnp.abs(flow.field(zero, y0, count))))
    timescale = jnp.min(jnp.where((size > 0) & (rate > 0), size / rate, end), initial=jnp.inf)
    timescale = jnp.clip(timescale, 1e-12 * end, end)
    term = diffrax.ODETerm(lambda *arguments: flow.field(*arguments))
    exponent = -1 / method.order(term)

    def advance(now: _Carry) -> _Carry:
        target = stops[now.stop]
        wish = now.dt if flow.gaps is None else jnp.minimum(now.dt, now.reach)
        arrives = now.t + 1.01 * wish >= target
        t1 = jnp.where(arrives, target, now.t + wish)
        y1, error, info, solver_state, result = method.step(
            term, now.t, t1, now.y, now.stop, now.solver_state, True
        )
        t, h, old, new, error = lax.stop_gradient((now.t, t1 - now.t, now.y, y1, error))
        effort = now.steps - now.stop
        excess, allowed, gauge = now.gauge.judge(
            old, new, error, t=t, h=h, timescale=timescale, rtol=rtol, atol=atol,
            crawling=(effort > 500) & (h < 1e-5 * (end - t)),
        )  # fmt: skip
        finite = jnp.isfinite(new + error).all() & (result == diffrax.RESULTS.successful)
        excess = jnp.where(finite, excess, jnp.inf)
        accept = excess <= 1
        dt = h * jnp.clip(0.9 * excess**exponent, 0.2, 10.0)
        dt = jnp.where(accept & (h < 0.99 * now.dt), jnp.maximum(dt, now.dt), dt)

        reach, hair = now.reach, 1e-13 * t + 1e-3 * rtol * timescale
        if flow.timed is not None:
            bend = jnp.where(h > 2 * hair, _bend(flow.timed, t, h, old, now.stop), 0.0)
            accept &= bend <= 1
            dt = jnp.minimum(dt, hair + 0.7 * (h + hair) / jnp.sqrt(jnp.minimum(bend, 25)))
        if flow.gaps is not None:
            # Close in on a switch, then cross it in a step too short for its error to matter.
            crossed, share, shift = _cross(flow, now, t1, y1)
            met = crossed & finite
            accept = jnp.where(met, h <= 2 * hair, accept)
            closer = jnp.maximum(jnp.where(share < 0.99, share, 0.9) * h - hair / 2, hair)
            reach = jnp.where(met, jnp.where(accept, jnp.inf, closer), 2 * now.reach)
            dt = jnp.where(met, now.dt, dt)
            y1 = y1 + shift

        strain = now.strain
        if watch_stiffness:
            moved, pushed = (jnp.sum(lax.stop_gradient(v / allowed) ** 2) for v in info["probe"])
            strain += accept & (pushed > moved) & (end - t > 1000 * h)

        arrived = accept & arrives
        # Going backwards, a row that is written twice would count twice in the gradient.
        ys = now.ys.at[now.stop].set(y1, **{"pred": arrived} if reverse else {})
        undosed = now.undosed
        if flow.jump is not None:
            undosed = jnp.where(accept & (h > 0), y1, undosed)
            y1 = jnp.where(arrived, y1 + flow.jump(t1, undosed, now.stop), y1)
        stuck = ~accept & (dt <= 1e-14 * t + 1e-30 * timescale)
        status = jnp.where(effort >= max_steps, Status.TOO_MANY_STEPS, Status.RUNNING)
        status = jnp.where(strain >= 15, Status.STIFF, status)
        status = jnp.where(stuck, jnp.where(finite, Status.BLEW_UP, Status.NOT_FINITE), status)
        status = jnp.where(arrived & (target >= end), Status.SOLVED, status)
        t1, y1, peak, solver_state = jax.tree.map(
            lambda taken, kept: jnp.where(accept, taken, kept),
            (t1, y1, jnp.maximum(gauge.peak, jnp.abs(new)), solver_state),
            (now.t, now.y, gauge.peak, now.solver_state),
        )
        stop, steps, status = now.stop + arrived, now.steps + 1, status.astype(jnp.int32)
        gauge = gauge._replace(peak=peak)
        return _Carry(
            t1, y1, undosed, dt, reach, gauge, stop, steps, strain, status, solver_state, ys
        )

    ordered = (stops[0] >= 0) & (stops[1:] >= stops[:-1]).all() & jnp.isfinite(end)
    status = jnp.where(ordered, jnp.where(skip, Status.SOLVED, Status.RUNNING), Status.BAD_TIMES)
    first = (1e-6 if flow.timed else 0.02) * timescale
    start = _Carry(
        zero, y0, y0, first, zero + jnp.inf, Gauge.at(size), count, count, count,
        status.astype(jnp.int32), method.init(term, zero, first, y0, count),
        jnp.zeros((len(stops), len(y0))),
    )  # fmt: skip

    def running(now: _Carry) -> Array:
        return now.status == Status.RUNNING

    if reverse:
        last = eqxi.while_loop(
            running, advance, start, kind="checkpointed", checkpoints=64, buffers=lambda c: c.ys
        )
    else:
        last = lax.while_loop(running, advance, start)
    # Stops that repeat the last time, such as padding, cost no steps.
    final = last.ys[jnp.maximum(last.stop - 1, 0)]
    ys = jnp.where((jnp.arange(len(stops)) < last.stop)[:, None], last.ys, final)
    unsound = (last.status == Status.SOLVED) & ~last.gauge.sound(end, rtol)
    status = jnp.where(unsound, Status.ROUNDING, last.status)
    return ys, Outcome(status, lax.stop_gradient(last.t), last.steps)
