"""Run a model to its steady state, before time 0."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .context import SolveContext, SteadyState
from .schedule import Schedule, VectorField
from .solver import Solver
from .sparse.network import going_on
from .status import SolveOutcome, Status

# Each stretch is this many times the length of the experiment. The first is long, since a slow
# process that has not yet begun to show looks steady too.
_STRETCHES = 10.0 ** np.arange(2, 13)
_STEADY = 100  # times rtol: what the errors of a stretch may add up to in a state that is steady
_FLOOR = 1e-4  # of its peak: a state that is smaller is judged as if it had this size


class _Approach(NamedTuple):
    t: Array
    y: Array
    peak: Array  # the largest size of each state so far
    report: Array  # the status, and the most steps of a stretch


def steady_state(
    solver: Solver,
    field: VectorField,
    inputs: dict[str, Array],
    y0: Array,
    span: Array,
    wanted: Array,
    key: Array,
) -> Array:
    """Solve `dy/dt = field(t, y, inputs)` over ever longer stretches, until one changes nothing.

    `span` is the length of the experiment, and `key` holds all that the steady state depends on.
    Nothing is solved if it is not `wanted`, or if the last one found had the same key.

    Newton's method would be quicker, but conserved sums make its matrix singular, and it can end
    in a state that the model never reaches. Nor does the end alone give the sensitivities, as where
    A turns into B or C. Time runs on from 0, and no doses are given.
    """
    if solver.calculus != "ode":
        raise ValueError(
            f"'equilibrate' needs the calculus 'ode', not {solver.calculus!r}. Use that, or remove "
            "the line and state the starts."
        )
    outer = solver.context or SolveContext(Schedule({}), solver.rtol, solver.max_steps)
    known = outer.steady_state or SteadyState(key + jnp.nan, span, y0)
    is_known = (key == known.key).all()
    unit = lax.stop_gradient(jnp.where(known.span > 0, known.span, 1.0))

    def stretch(now: _Approach, length: Array) -> _Approach:
        inner = SolveContext(
            Schedule({}), outer.rtol, outer.max_steps, outer.variant, outer.reverse
        )
        stiff = replace(solver, context=inner, method="stiff")
        [y] = stiff.solve(going_on(field, now.t, inputs), length[None], now.y)
        [outcome] = inner.outcomes
        size, change = lax.stop_gradient((jnp.abs(y), jnp.abs(y - now.y)))
        peak = jnp.maximum(now.peak, size)
        allowed = np.asarray(solver.atol) + _STEADY * outer.rtol * jnp.maximum(size, _FLOOR * peak)
        if_solved = jnp.where((change <= allowed).all(), Status.SOLVED, Status.RUNNING)
        asks_for_care = outcome.status == Status.DOUBTFUL
        if_failed = jnp.where(asks_for_care, outcome.status, Status.NO_STEADY_STATE)
        status = jnp.where(outcome.status == Status.SOLVED, if_solved, if_failed)
        t = now.t + length
        report = jnp.array([status, jnp.maximum(outcome.steps, now.report[1])], float)
        return _Approach(t, y, peak, report)

    def unless_ended(now: _Approach, length: Array) -> tuple[_Approach, None]:
        running = now.report[0] == Status.RUNNING
        return lax.cond(running, stretch, lambda same, _: same, now, length), None

    report = jnp.array([jnp.where(wanted & ~is_known, Status.RUNNING, Status.SOLVED), 0], float)
    first = _Approach(jnp.zeros(()), y0, lax.stop_gradient(jnp.abs(y0)), report)
    last, _ = lax.scan(unless_ended, first, unit * _STRETCHES)
    status, steps = last.report
    solved = status == Status.SOLVED
    status = jnp.where(status == Status.RUNNING, Status.NO_STEADY_STATE, status)
    outer.report(SolveOutcome(status, 0.0, steps))
    y = jnp.where(is_known, known.y, jnp.where(solved, last.y, jnp.nan))
    outer.steady_state = SteadyState(
        jnp.where(wanted, key, known.key), known.span, jnp.where(wanted, y, known.y)
    )
    return y
