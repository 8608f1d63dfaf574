"""Run a model to its steady state, before time 0."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .schedule import Schedule
from .solver import Run, Solver
from .status import Outcome, Status

# Each stretch is this many times the length of the experiment. The first is long, since a slow
# process that has not yet begun to show looks steady too.
_STRETCHES = 10.0 ** np.arange(2, 13)


class SteadyState(NamedTuple):
    """The steady state that was found last, for the next experiment that needs the same."""

    key: Array  # all that it depends on; NaN until there is one
    span: Array  # of the longest experiment that may take it
    y: Any


def steady_state(
    solver: Solver, field: Callable[[Array, Array], Array], y0: Array,
    span: Array, wanted: Any, key: Array,
) -> Array:  # fmt: skip
    """Solve over ever longer stretches, until one of them changes nothing.

    Newton's method would be quicker, but conserved sums make its matrix singular, and it can end
    in a state that the model never reaches. Time runs on from 0, and no doses are given.
    """
    if solver.calculus != "ode":
        raise ValueError(
            f"'equilibrate' needs the calculus 'ode', not {solver.calculus!r}. Use that, or remove "
            "the line and state the starts."
        )
    outer = solver.run or Run(Schedule({}), solver.rtol, solver.max_steps)
    known = outer.rest or SteadyState(key + jnp.nan, span, y0)
    span, same = known.span, (key == known.key).all()
    unit = lax.stop_gradient(jnp.where(span > 0, span, 1.0))

    def stretch(t: Array, y: Array, peak: Array, report: Array, length: Array) -> Any:
        run = Run(Schedule({}), outer.rtol, outer.max_steps, outer.variant, outer.reverse)
        own = replace(solver, run=run, method="stiff")
        [new] = own.solve(lambda since, y, _: field(t + since, y), length[None], y)
        status, _, steps = run.outcomes[0]
        size, change = lax.stop_gradient((jnp.abs(new), jnp.abs(new - y)))
        peak = jnp.maximum(peak, size)
        allowed = np.asarray(solver.atol) + 100 * outer.rtol * jnp.maximum(size, 1e-4 * peak)
        calm = jnp.where((change <= allowed).all(), Status.SOLVED, Status.RUNNING)
        failure = jnp.where(status == Status.DOUBTFUL, status, Status.NO_STEADY_STATE)
        status = jnp.where(status == Status.SOLVED, calm, failure)
        return t + length, new, peak, jnp.array([status, jnp.maximum(steps, report[1])], float)

    def step(carry: Any, length: Array) -> tuple[Any, None]:
        running = carry[3][0] == Status.RUNNING
        return lax.cond(running, stretch, lambda *same: same[:4], *carry, length), None

    report = jnp.array([jnp.where(wanted & ~same, Status.RUNNING, Status.SOLVED), 0], float)
    first = jnp.zeros(()), y0, lax.stop_gradient(jnp.abs(y0)), report
    (_, y, _, (status, steps)), _ = lax.scan(step, first, unit * _STRETCHES)
    solved = status == Status.SOLVED
    status = jnp.where(status == Status.RUNNING, Status.NO_STEADY_STATE, status)
    outer.outcomes.append(Outcome(status, 0.0, steps))
    y = jnp.where(same, known.y, jnp.where(solved, y, jnp.nan))
    outer.rest = SteadyState(jnp.where(wanted, key, known.key), span, jnp.where(wanted, y, known.y))
    return y
