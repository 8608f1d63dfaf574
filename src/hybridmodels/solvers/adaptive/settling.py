"""What a step does beside the method's work, in a model with events or algebraic states."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, jvp, lax

from .dynamics import Dynamics, Position, Regime, arrive
from .firing import Firing


class StepRecord(NamedTuple):
    """All that is needed to take an attempted step again."""

    taken: Array  # whether it was accepted
    h: Array
    arrives: Array  # whether it ends on a stop
    regime: Regime | None
    crossed: Array | None  # the switches that it crosses
    firing: Firing | None = None
    root: Array | None = None  # the algebraic states after any jump at its end

    @property
    def reaches_stop(self) -> Array:
        """Events come first, and leave the stop to a later step of the length 0."""
        return self.arrives if self.firing is None else self.arrives & ~self.firing.fired.any()


def at_rest(
    dynamics: Dynamics, start: Position, end: Position, stop: Array, allowed: Array
) -> Array:
    """The states at the `end` of a step, where those with no rate have not moved at all.

    The rounding of a stiff method's matrix would else make `flag > 0` true.
    """
    (t0, y0, _), (t1, y1, _) = lax.stop_gradient((start, end))
    rates = lax.map(lambda x: dynamics.field(*x, stop), (jnp.stack([t0, t1]), jnp.stack([y0, y1])))
    return jnp.where((rates == 0).all(axis=0) & (jnp.abs(y1 - y0) <= allowed), y0, y1)


def sliding_guards(dynamics: Dynamics, regime: Regime | None) -> Array | None:
    """For each guard, whether the solution slides along it. None if it cannot."""
    if regime is None or not len(regime.flips):
        return None
    none = jnp.zeros(len(dynamics.kinds), bool)
    return none.at[np.flatnonzero(dynamics.slides)].set(regime.flips.any(axis=0))


def on_the_root(dynamics: Dynamics, t: Array, y: Array, stop: Array) -> Array:
    """The same states, with the derivatives that the algebraic ones have as roots."""
    algebraic = dynamics.algebraic
    return algebraic.at_root(t, y, stop, y[algebraic.positions]) if algebraic else y


def settle(
    dynamics: Dynamics, start: Position, t1: Array, y1: Array, stop: Array, record: StepRecord
) -> tuple[Position, StepRecord, Array | None]:
    """The position after a step to `(t1, y1)`, and after the dose or the events that are due.

    The root after those is sought unless the `record` has it. It is returned in the record, with
    whether there is none.
    """
    arrived = record.taken & record.reaches_stop
    t, y, undosed = arrive(dynamics, start, t1, y1, stop, arrived)
    fires, rootless = jnp.array(False), None
    if record.firing:
        fires = record.firing.fired.any()
        t, y = lax.cond(fires, lambda: _fire(dynamics, start, t1, y1, stop, record), lambda: (t, y))
    if (algebraic := dynamics.algebraic) and dynamics.breaks is not None:
        jumped, then, before = fires | (arrived & dynamics.breaks[stop]), stop + arrived, y
        if (root := record.root) is None:
            branch = algebraic.branch_at(t1, y1, stop)
            root, found = algebraic.after_jump(t, y, then, jumped, branch)
            record, rootless = record._replace(root=root), jumped & ~found
        y = lax.cond(jumped, lambda: algebraic.at_root(t, before, then, root), lambda: before)
    if record.firing and undosed is not None:
        undosed = jnp.where(fires, y, undosed)
    return Position(t, y, undosed), record, rootless


def _fire(
    dynamics: Dynamics, start: Position, t1: Array, y1: Array, stop: Array, record: StepRecord
) -> tuple[Array, Array]:
    events, firing, regime = dynamics.events, record.firing, record.regime
    assert events and firing
    if regime is not None:
        regime = regime._replace(sides=0 * regime.sides)

    def rate(t: Array, y: Array) -> Array:
        return dynamics.rate(t, y, stop, regime)

    def gaps(t: Array, y: Array) -> Array:
        return dynamics.guards(t, y, stop)[0] if dynamics.guards else jnp.zeros(0)

    at = lax.stop_gradient((start.t, start.y))
    speeds = jvp(gaps, at, (jnp.ones(()), rate(*at)))[1]
    if (sliding := sliding_guards(dynamics, regime)) is not None:  # at which it has just arrived
        free = jvp(gaps, at, (jnp.ones(()), dynamics.field(*at, stop)))[1]
        speeds = jnp.where(sliding, free, speeds)
    crossed = np.zeros(len(speeds), bool) if record.crossed is None else record.crossed
    gap = gaps(start.t, start.y)
    delays = events.delays(firing, t1, gap, lax.stop_gradient(speeds), crossed, record.h)
    return events.fire(firing.fired, delays, t1, y1, stop, rate)
