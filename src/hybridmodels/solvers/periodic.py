"""The state that comes back after each period of a regimen: y = F(y), by Newton's method.

The iteration carries no derivatives. Those come from its last step, by the implicit function
theorem: dy = (I - F')^-1 dF.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .sensitivities import jacobian
from .status import Status

Period = Callable[[Array], tuple[Array, tuple[Array, Array]]]
"""From y: F(y), and beside it the largest size of each state on the way, and a `SolveOutcome`."""

_MOST_STEPS = 40
_STEADY, _FLOOR = 30, 1e-4  # times rtol; and of its peak, the least size by which a state is judged
# A conserved sum makes I - F' singular. With a small multiple of I added, each step conserves it.
_DAMPING = 1e-8
_UNTOUCHED = 1e-10  # a column of F' that is so near the unit vector belongs to a mere tally


class _Iterate(NamedTuple):
    y: Array
    inverse: Array
    """Of I - F', with zeros for tallies."""
    outcome: Array
    steps: Array


def periodic_state(
    period: Period, without_derivatives: Period, y0: Array, rtol: Array | float, wanted: Array
) -> tuple[Array, Array]:
    """The periodic state near the start `y0`, and the outcome. If it is not `wanted`, y0 itself.

    Conserved sums keep their start, as do states that only count up, such as an area.
    """
    start, unit = lax.stop_gradient(y0), jnp.eye(len(y0))

    def step(now: _Iterate) -> _Iterate:
        after, derivative, (peak, outcome) = jacobian(
            without_derivatives, now.y, jnp.ones_like(y0) * jnp.abs(now.y).max()
        )
        # A state that dies out has no size of its own, but for that of its start.
        size = jnp.maximum(jnp.abs(after), _FLOOR * jnp.maximum(peak, _FLOOR * jnp.abs(start)))
        scale = jnp.where(peak > 0, peak, 1.0)
        matrix = (unit - derivative) * scale / scale[:, None]
        moves = (jnp.abs(matrix) > _UNTOUCHED).any(axis=0)
        kept = jnp.outer(moves, moves)
        inverse = jnp.linalg.inv(jnp.where(kept, matrix + _DAMPING * unit, unit)) * kept
        inverse *= scale[:, None] / scale
        is_steady = (~moves | (jnp.abs(after - now.y) <= _STEADY * rtol * size)).all()
        # Only a rate that can grow no further lets a state that is dosed rise for ever.
        status = jnp.where(is_steady, Status.SOLVED, Status.RUNNING)
        status = jnp.where(outcome[0] == Status.SOLVED, status, outcome[0])
        has_stopped = (now.inverse.any(axis=0) & ~moves).any()
        status = jnp.where(has_stopped, Status.NO_STEADY_STATE, status)
        y = now.y + inverse @ (after - now.y)
        return _Iterate(y, inverse, outcome.at[0].set(status), now.steps + 1)

    def goes_on(now: _Iterate) -> Array:
        return (now.outcome[0] == Status.RUNNING) & (now.steps < _MOST_STEPS)

    outcome = jnp.array([jnp.where(wanted, Status.RUNNING, Status.SOLVED), 0, 0], float)
    first = _Iterate(start, 0 * unit, outcome, jnp.zeros((), int))
    y, inverse, outcome, _ = lax.stop_gradient(lax.while_loop(goes_on, step, first))
    status = jnp.where(outcome[0] == Status.RUNNING, Status.NO_STEADY_STATE, outcome[0])

    # A change of y0 goes on in what is conserved, and the step takes the rest of it back.
    y = y + (y0 - start)
    after, (_, last) = period(y)
    change = after - y
    y += inverse @ (change - lax.stop_gradient(change))
    outcome = jnp.where(status == Status.SOLVED, last, outcome.at[0].set(status))
    return jnp.where(outcome[0] == Status.SOLVED, y, jnp.nan), outcome
