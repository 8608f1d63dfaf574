"""Fire the events whose conditions have turned true.

The comparisons in a condition are guards, so the step in which it turns true is a very short one.
After an event, and after doses, the next step has the length 0, and only looks at the conditions
again. A cascade is a row of such steps, which reverse mode takes again like any others.

If a guard g changes by dg, its event comes later by dt = -dg / (the speed of g). That derivative is
added to the time, and times dy/dt to the states, before the event sets them. The next step that
ends on a stop is shorter by as much.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.solvers.events import Clocks
from hybridmodels.solvers.status import Status

from . import accuracy
from .clocks import Timetable
from .derivatives import value_of

Rate = Callable[[Array, Array], Array]

_MOST_ROUNDS = 10_000  # of a cascade
_TOO_SOON = 1e4  # event tolerances, between two firings of one event
_NEXT_STEP = 0.02  # of the time since an event last fired, so that a quick return is not missed
_WITHIN = 10  # steps: a guard that would be at 0 this soon has come there at its own speed


class Watch(NamedTuple):
    """What the loop remembers about events."""

    holds: Array  # each condition, when it was last looked at
    pending: Array  # whether the next step only looks at the conditions
    rounds: Array  # of the cascade so far
    last: Array  # when the motion of the states last fired each event
    total: Array  # of the cascades
    ceiling: Array  # on the scale of each state: its largest size since an event set it
    log: Array | None  # as in `SolveOutcome.firings`, with derivatives


class Firing(NamedTuple):
    """What happened in one step."""

    fired: Array  # for each event
    moved: Array  # whether the step had a length
    clocks: Array  # those that have passed just now


class Events(NamedTuple):
    conditions: Callable[..., Array]
    """`(t, y, stop, the guards that slide or None)` -> whether each holds."""
    values: tuple[Callable[..., Array], ...]
    """`(t, y, stop)`"""
    targets: tuple[np.ndarray, ...]
    guards: np.ndarray
    """`(events, guards)`: the switches in each condition."""
    clocks: Clocks
    timetable: Timetable
    logged: int

    def sets(self, states: int) -> np.ndarray:
        """`(events, states)`"""
        return np.array([np.isin(np.arange(states), own) for own in self.targets])

    def at_start(self, y0: Array) -> Watch:
        count = jnp.zeros((), jnp.int32)
        holds = self.conditions(jnp.zeros(()), y0, count, None)
        never = jnp.full(len(holds), -jnp.inf)
        ceiling = jnp.full(len(y0), jnp.inf)
        log = jnp.full(self.logged, jnp.inf) if self.logged else None
        return Watch(holds, jnp.array(False), count, never, count, ceiling, log)

    def look(
        self, watch: Watch, t: Array, y: Array, stop: Array, h: Array, sliding: Array | None
    ) -> tuple[Array, Firing]:
        """The conditions at the end of a step, and what fires if it is accepted.

        Between doses that come together, nothing does.
        """
        looks = watch.pending | (h > 0)
        holds = jnp.where(looks, self.conditions(t, y, stop, sliding), watch.holds)
        passed = (self.timetable.places == stop - 1) & watch.pending & (watch.rounds == 0)
        return holds, Firing(holds & ~watch.holds, h > 0, passed)

    def after(
        self,
        watch: Watch,
        holds: Array,
        firing: Firing,
        t: Array,
        y: Array,
        settles: Array,
        least_scale: Array,
    ) -> Watch:
        """After an accepted step that has left the states at `y`."""
        fires, size = firing.fired.any(), jnp.abs(y)
        is_first = fires & (watch.rounds == 0)
        place = jnp.where(is_first, watch.total, self.logged)
        is_set = (self.sets(len(y)) & firing.fired[:, None]).any(axis=0)
        empty = jnp.minimum(least_scale.min(), accuracy.TRACE_LEVEL * least_scale)
        ceiling = jnp.where(is_set, jnp.where(size > 0, size, empty), watch.ceiling)
        return Watch(
            holds,
            fires | settles,
            jnp.where(fires, watch.rounds + 1, 0),
            jnp.where(firing.fired & firing.moved, lax.stop_gradient(t), watch.last),
            watch.total + is_first,
            jnp.maximum(ceiling, size),
            None if watch.log is None else watch.log.at[place].set(t, mode="drop"),
        )

    def delays(
        self,
        firing: Firing,
        t: Array,
        gaps: Array,
        speeds: Array,
        crossed: Array | np.ndarray,
        h: Array,
    ) -> Array:
        """For each event 0, with the derivatives of how much later than `t` it comes.

        Its time is that of its clock, or of its guard that is nearest to 0 at the start of the
        step. Failing that, a switch elsewhere has thrown an algebraic state across.
        """
        distance = jnp.abs(lax.stop_gradient(gaps) / speeds)
        is_near = crossed & (distance <= _WITHIN * h)
        rank = jnp.where(self.guards, distance, jnp.where(is_near, distance + _WITHIN * h, jnp.inf))
        rank = jnp.where(firing.moved & jnp.isfinite(rank), rank, jnp.inf)
        clocks = jnp.where(self.clocks.read_by & firing.clocks, 0.0, jnp.inf)
        rank = jnp.concatenate([rank, clocks], axis=1)
        gaps = jnp.append(gaps, t - self.clocks.times)
        speeds = jnp.append(speeds, np.ones(len(self.clocks.times)))
        if not len(gaps):
            return jnp.zeros(len(rank))
        chosen, exists = rank.argmin(axis=1), firing.fired & (rank.min(axis=1) < jnp.inf)
        gap = jnp.where(exists, gaps[chosen], 0.0)
        return (lax.stop_gradient(gap) - gap) / jnp.where(exists, speeds[chosen], 1.0)

    def fire(
        self, fired: Array, delays: Array, t: Array, y: Array, stop: Array, rate: Rate
    ) -> tuple[Array, Array]:
        """The time and the states after these events."""

        def held(t: Array, y: Array) -> Array:
            return _finite(lax.stop_gradient(rate(*lax.stop_gradient((t, y)))))

        delay = delays.sum() / jnp.maximum(fired.sum(), 1)
        t, y = value_of(t, t + delay), value_of(y, y + delay * held(t, y))
        after = self._set(fired, t, y, stop)
        if len(fired) > 1:
            effects = lax.cond(
                fired.sum() > 1,
                lambda: lax.stop_gradient(self._effects(fired, t, y, stop, held)),
                lambda: jnp.zeros((len(fired), len(y))),
            )
            later = ((delays - delay) * fired)[:, None]
            after = value_of(after, after + (later * effects).sum(axis=0))
        return t, after

    def _set(self, fired: Array, t: Array, y: Array, stop: Array) -> Array:
        """All values come from `y`, and a later event overrules an earlier one."""
        after = y
        for i, (targets, values) in enumerate(zip(self.targets, self.values)):
            # Not by `where`: going backwards, a value that does not exist now would spoil all.
            own = lax.cond(fired[i], values, lambda *_, old=after[targets]: old, t, y, stop)
            after = after.at[targets].set(own, unique_indices=True)
        return after

    def _effects(self, fired: Array, t: Array, y: Array, stop: Array, rate: Rate) -> Array:
        """Where events coincide, a row for each: how the states differ if it alone is late."""
        t, y, index = *lax.stop_gradient((t, y)), jnp.arange(len(fired))

        def of_late(i: Array) -> Array:
            others = self._set(fired & (index != i), t, y, stop)
            along = jnp.ones(()), rate(t, others)
            return jax.jvp(lambda t, y: self._set(index == i, t, y, stop), (t, others), along)[1]

        rows = lax.map(of_late, jnp.append(index, -1))
        return _finite(rows[:-1] - rows[-1])


def next_step(watch: Watch, firing: Firing, t: Array, event_tolerance: Array) -> Array:
    """The longest step to try after these events."""
    since = jnp.where(firing.fired, t - jnp.maximum(watch.last, 0.0), jnp.inf).min()
    return jnp.maximum(_NEXT_STEP * since, _TOO_SOON * event_tolerance)


def failures(
    watch: Watch, firing: Firing, t: Array, y: Array, event_tolerance: Array
) -> list[tuple[Array, int]]:
    """The ways in which events can end a solve, and whether each does, with `y` just set."""
    too_soon = firing.fired & firing.moved & (t - watch.last < _TOO_SOON * event_tolerance)
    return [
        (too_soon.any(), Status.ZENO),
        (watch.rounds > _MOST_ROUNDS, Status.CASCADE),
        (firing.fired.any() & ~jnp.isfinite(y).all(), Status.BAD_EVENT),
    ]


def _finite(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0.0)
