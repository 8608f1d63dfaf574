"""Put the times T of the conditions `t >= T` and `t > T` among the stops of a solve.

At one time the order is: `t >= T`, the samples, the knots and doses, and `t > T`. Whether such a
condition holds then follows from the count of stops, with no rounding.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.solvers.events import Clocks
from hybridmodels.solvers.schedule import Stops

_EARLY, _SAMPLE, _BREAK, _LATE = range(4)


class Timetable(NamedTuple):
    settles: Array
    """For each stop, whether it is the last of some jumps that come together."""
    is_early: Array
    """For each stop, whether it comes before the samples at its time."""
    places: Array
    """For each clock, the stop after which it has passed."""


def with_clocks(stops: Stops, clocks: Clocks) -> tuple[Stops, Timetable]:
    count, end = len(stops.times), stops.times[-1]
    breaks = np.zeros(count, bool) if stops.breaks is None else stops.breaks
    own = jnp.where(clocks.times >= 0, jnp.where(clocks.times > end, end, clocks.times), 0.0)
    times = jnp.concatenate([stops.times, own])
    ranks = jnp.append(jnp.where(breaks, _BREAK, _SAMPLE), np.where(clocks.strict, _LATE, _EARLY))
    order = jnp.lexsort((ranks, lax.stop_gradient(times)))
    place, is_old = jnp.argsort(order), order < count
    # Times out of order must still be found out.
    times = jnp.where((stops.times[1:] >= stops.times[:-1]).all(), times[order], jnp.nan)
    ranks = ranks[order]
    is_last = jnp.append((times[1:] != times[:-1]) | (ranks[1:] != ranks[:-1]), True)
    last = lax.cummin(jnp.where(is_last, np.arange(len(order)), len(order)), reverse=True)
    always = jnp.where(clocks.strict, clocks.times < 0, clocks.times <= 0)
    places = jnp.where(always, -1, jnp.where(clocks.times <= end, last[place[count:]], len(order)))
    following = jnp.minimum(jnp.cumsum(is_old) - is_old, count - 1)  # the old stop here, or next

    def spread(old: Array | None, at_clocks: int) -> Array | None:
        return None if old is None else jnp.where(is_old, old[following], at_clocks)

    merged = Stops(
        times,
        place[:count][stops.samples],
        None if stops.piece is None else stops.piece[following],
        spread(stops.statement, -1),
        spread(stops.cell, 0),
        ranks != _SAMPLE,
    )
    return merged, Timetable(is_last & (ranks != _SAMPLE), ranks == _EARLY, places)
