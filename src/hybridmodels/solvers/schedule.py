"""An experiment's inputs and doses, as the solver meets them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class Doses(NamedTuple):
    times: Array
    kinds: np.ndarray  # which of the model's dose statements each one follows
    cells: Array  # the value in its column, where it has one
    increment: Callable[[Array, Array, dict[str, Array], Array, Array], Array]
    """(t, y, inputs, kind, cell) -> what is added to y."""


class Schedule(NamedTuple):
    """Varying inputs are straight on each piece of time: before, between and after the knots."""

    constant: dict[str, Any]
    varying: tuple[str, ...] = ()
    knots: Any = None
    pieces: Any = None  # (len(knots) + 1, 3, len(varying)): a time, the value then, the slope
    doses: Doses | None = None

    def varying_at(self, t: Array, piece: Array) -> Array:
        if not self.varying:
            return jnp.zeros(0)
        anchor, value, slope = self.pieces[piece]
        return value + slope * (t - anchor)

    def named(self, varying: Array) -> dict[str, Array]:
        return self.constant | {name: varying[i] for i, name in enumerate(self.varying)}

    def inputs(self, t: Any) -> dict[str, Array]:
        piece = jnp.sum(self.knots <= t) if self.varying else jnp.zeros((), int)
        return self.named(self.varying_at(t, piece))


class Stops(NamedTuple):
    """Samples, knots and doses in one order of time. At one time, samples come first."""

    times: Array
    samples: Any  # where the samples are among them
    piece: Any  # the piece of the inputs that leads up to each
    kind: Any  # -1 where there is no dose
    cell: Any
    breaks: Any  # whether each is a knot or a dose


def merge(ts: Array, schedule: Schedule) -> Stops:
    if not schedule.varying and schedule.doses is None:
        return Stops(ts, slice(None), None, None, None, None)
    knots = schedule.knots if schedule.varying else np.zeros(0)
    dose_times, kinds, cells = (schedule.doses or (np.zeros(0), np.zeros(0, int), np.zeros(0)))[:3]
    # What comes after the last sample is never reached. Not `minimum`: at a tie it would give the
    # time half of its derivative.
    events = jnp.concatenate([knots, dose_times])
    times = jnp.concatenate([ts, jnp.where(events > ts[-1], ts[-1], events)])
    order = jnp.argsort(lax.stop_gradient(times), stable=True)
    plain = len(ts) + len(knots)
    is_knot = (order >= len(ts)) & (order < plain)
    return Stops(
        # Times out of order must still be found out, and sorting would hide them.
        jnp.where((ts[1:] >= ts[:-1]).all(), times[order], jnp.nan),
        jnp.argsort(order)[: len(ts)],
        jnp.cumsum(is_knot) - is_knot,
        jnp.concatenate([np.full(plain, -1), kinds])[order],
        jnp.concatenate([np.zeros(plain), cells])[order],
        order >= len(ts),
    )
