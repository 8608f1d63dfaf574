"""An experiment's inputs and doses, as the solver meets them."""

from collections.abc import Callable
from operator import add
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

VectorField = Callable[[Array, Array, dict[str, Array]], Array]
"""(t, y, inputs) -> dy/dt."""

Rate = Callable[[Array | float, Array], Array]
"""(the time since the start of a step, y) -> dy/dt."""

State = TypeVar("State", Array, list[Array])


class Doses(NamedTuple):
    times: Array
    statements: np.ndarray  # which of the model's dose statements each one follows
    cells: Array  # the value in its column, where it has one
    increment: Callable[[Array, Array, dict[str, Array], Array, Array], Array]
    """(t, y, inputs, statement, cell) -> what is added to y."""


def give_dose(
    y: State, undosed: State, time_has_passed: Array, increment: Callable[[State], State]
) -> tuple[State, State]:
    """The state after a dose, and the `undosed` state to pass on to the next.

    Doses at one time all take their amounts from the state before the first of them, so their
    order does not matter. That is `y` if time has passed since the last dose, and else `undosed`.
    """
    undosed = jax.tree.map(lambda new, old: jnp.where(time_has_passed, new, old), y, undosed)
    return jax.tree.map(add, y, increment(undosed)), undosed


class Schedule(NamedTuple):
    """Varying inputs are straight on each piece of time: before, between and after the knots."""

    constant: dict[str, Array]
    varying: tuple[str, ...] = ()
    knots: Array | None = None
    pieces: Array | None = None
    """`(len(knots) + 1, 3, len(varying))`: a time, the value then, and the slope."""
    doses: Doses | None = None
    infused: tuple[tuple[str, int], ...] = ()
    """The varying inputs that are rates of infusion, each with the position of its state."""

    def infusing(self, f: VectorField) -> VectorField:
        """The vector field with those rates added."""

        def field(t: Array, y: Array, inputs: dict[str, Array]) -> Array:
            rates = sum(inputs[name] * (np.arange(y.size) == i) for name, i in self.infused)
            return (flat_rates(f, t, y, inputs) + rates).reshape(y.shape)

        return field if self.infused else f

    def piece_at(self, t: Array | float) -> Array:
        """The piece that holds at `t`. At a knot, that is the one which begins there."""
        return jnp.zeros((), int) if self.knots is None else jnp.sum(self.knots <= t)

    def varying_at(self, t: Array | float, piece: Array | None) -> Array:
        """The values of the varying inputs, on the straight line of this piece."""
        if self.pieces is None:
            return jnp.zeros(0)
        anchor, value, slope = self.pieces[piece]
        return value + slope * (t - anchor)

    def named(self, varying: Array) -> dict[str, Array]:
        """All inputs by name, given the values of those that vary."""
        return self.constant | {name: varying[i] for i, name in enumerate(self.varying)}

    def inputs(self, t: Array | float) -> dict[str, Array]:
        return self.named(self.varying_at(t, self.piece_at(t)))


class Stops(NamedTuple):
    """Samples, knots and doses in one order of time. At one time, samples come first."""

    times: Array
    samples: Array | slice  # where the samples are among them
    # These are None if there are only samples.
    piece: Array | None = None  # of the inputs, on the way to each stop
    statement: Array | None = None  # as in `Doses`; -1 where there is no dose
    cell: Array | None = None
    breaks: Array | None = None  # whether each is a knot or a dose


def merge(ts: Array, schedule: Schedule) -> Stops:
    """The stops of a solve that is sampled at `ts`."""
    doses = schedule.doses
    if not schedule.varying and doses is None:
        return Stops(ts, slice(None))
    knots = np.zeros(0) if schedule.knots is None else schedule.knots
    if doses is None:
        dose_times, statements, cells = np.zeros(0), np.zeros(0, int), np.zeros(0)
    else:
        dose_times, statements, cells = doses.times, doses.statements, doses.cells
    # What comes after the last sample is never reached. Not `minimum`: at a tie it would give the
    # time half of its derivative.
    events = jnp.concatenate([knots, dose_times])
    times = jnp.concatenate([ts, jnp.where(events > ts[-1], ts[-1], events)])
    order = jnp.argsort(lax.stop_gradient(times), stable=True)
    first_dose = len(ts) + len(knots)
    is_knot = (order >= len(ts)) & (order < first_dose)
    return Stops(
        # Times out of order must still be found out, and sorting would hide them.
        times=jnp.where((ts[1:] >= ts[:-1]).all(), times[order], jnp.nan),
        samples=jnp.argsort(order)[: len(ts)],
        piece=jnp.cumsum(is_knot) - is_knot,
        statement=jnp.concatenate([np.full(first_dose, -1), statements])[order],
        cell=jnp.concatenate([np.zeros(first_dose), cells])[order],
        breaks=order >= len(ts),
    )


def varying_inputs(schedule: Schedule, stops: Stops, t: Array, stop: Array) -> Array:
    """Their values on the way to this stop."""
    piece = stops.piece[stop] if schedule.varying and stops.piece is not None else None
    return schedule.varying_at(t, piece)


def flat_rates(f: VectorField, t: Array, y: Array, inputs: dict[str, Array]) -> Array:
    """`f(t, y, inputs)` as a vector, checked to have one rate for each state."""
    dy = jnp.asarray(f(t, y, inputs), float)
    if dy.size != y.size:
        raise ValueError(
            f"The vector field returns shape {dy.shape}, but y0 has shape {y.shape}. "
            "Return one rate for each state."
        )
    return dy.ravel()
