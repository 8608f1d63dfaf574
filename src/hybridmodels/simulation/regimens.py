"""An experiment's doses in JAX: boluses, their repeats, and infusions.

Times may follow fitted constants, so all is laid out in arrays of a fixed length, whose size costs
no compilation. An infusion is an input that is constant between its start and its end.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.equations import Dose
from hybridmodels.expressions import Expr
from hybridmodels.models.model import Model
from hybridmodels.solvers.schedule import Doses, Schedule

from .batches import Batch
from .dose_tables import SAME_TIME, DoseArrays


class Given(NamedTuple):
    """The doses of one statement. Those that are not given lie at an infinite time."""

    times: Array
    cells: Array
    durations: Array | None = None
    """0 for a bolus. Like `rates`, None if all are."""
    rates: Array | None = None
    periods: Array | None = None
    """For those that keep up a steady state, their interval; else 0. None if none does."""

    def only(self, kept: Array) -> "Given":
        return self._replace(times=jnp.where(kept, self.times, jnp.inf))


def only_if(keep: Array, tree: Any) -> Any:
    """The same values, which have derivatives only if `keep` holds."""

    def guard(x: Any) -> Any:
        return jnp.where(keep, x, lax.stop_gradient(x)) if eqx.is_inexact_array(x) else x

    return jax.tree.map(guard, tree)


def given_doses(
    model: Model, predictors: Any, batch: Batch, inputs: Schedule, endless: bool = False
) -> list[Given]:
    """For each statement. With `endless`, `until` is ignored."""

    def of(dose: Dose, arrays: DoseArrays) -> Given:
        def at(expr: Expr, t: Array, cell: Array) -> Array:
            t = lax.stop_gradient(jnp.where(jnp.isfinite(t), t, 0.0))
            own = inputs.inputs(t) | ({dose.column: cell} if dose.column else {})
            y = jnp.zeros(len(model.states))
            return model.evaluate([expr], predictors, t, y, own)[0].reshape(())

        def at_each(expr: Expr, times: Array, cells: Array) -> Array:
            return jax.vmap(lambda t, cell: at(expr, t, cell))(times, cells)

        return _given(dose, arrays, at_each, batch.ts, endless)

    return list(map(of, model.doses, batch.doses))


def _given(
    dose: Dose,
    arrays: DoseArrays,
    at_each: Callable[[Expr, Array, Array], Array],
    ts: Array,
    endless: bool,
) -> Given:
    """`at_each` evaluates an expression at the times and cells of some doses."""
    rows, rates, periods = arrays.rows, None, None
    if rows is None:
        zero = jnp.zeros(1)
        times = jnp.concatenate([at_each(time, zero, zero) for time in dose.times])
        cells = jnp.ones_like(times)
    else:
        _, times, cells, rates, periods = rows
    durations = None if dose.duration is None else at_each(dose.duration, times, cells)
    if durations is not None or rates is not None:
        durations, rates = _infusions(at_each(dose.amount, times, cells), durations, rates)
    found = Given(times, cells, durations, rates, periods)
    if dose.period is not None:
        until = None if dose.until is None or endless else at_each(dose.until, times, cells)
        found = _repeated(
            found, at_each(dose.period, times, cells), until, arrays.repeats, dose.steady
        )
    return found._replace(times=_on_samples(found.times, ts)) if dose.period else found


def _infusions(amounts: Array, durations: Array | None, rates: Array | None) -> tuple[Array, Array]:
    """The duration and the rate of each dose, from the model's durations or the table's rates."""
    if rates is not None:
        by_rate = jnp.where(rates > 0, amounts / jnp.where(rates > 0, rates, 1.0), 0.0)
        durations = by_rate if durations is None else jnp.where(rates < 0, durations, by_rate)
    assert durations is not None
    lasts = durations > 0
    rates = jnp.where(lasts, amounts / jnp.where(lasts, durations, 1.0), 0.0)
    return durations, jnp.where(durations >= 0, rates, jnp.nan)


def _repeated(
    first: Given, period: Array, until: Array | None, numbers: Array, steady: bool
) -> Given:
    """Each dose of `first` again and again. A `steady` one begins one period before time 0."""
    is_given = jnp.isfinite(first.times)
    start = jnp.where(is_given, first.times, 0.0)
    back = jnp.floor(lax.stop_gradient(start / period) + SAME_TIME) + 1 if steady else 0 * start
    times = start[:, None] + period[:, None] * (numbers - back[:, None])
    is_due = is_given[:, None] & (period[:, None] > 0)
    if until is not None:
        is_due &= times <= (until + SAME_TIME * period)[:, None]
    first = first._replace(periods=period * is_given if steady else None)
    each = jax.tree.map(lambda x: x.repeat(len(numbers)), first)
    return each._replace(times=jnp.where(is_due, times, jnp.inf).ravel())


def _on_samples(times: Array, ts: Array) -> Array:
    """With each time that is 0 or a sample's but for rounding made exactly that."""
    known, slack = jnp.append(0.0, jnp.maximum(ts, 0)), SAME_TIME * jnp.abs(ts[-1])
    plain = lax.stop_gradient(times)
    next_one = known[jnp.minimum(jnp.searchsorted(known, plain - slack), len(ts))]
    is_same = jnp.abs(next_one - plain) <= slack
    return jnp.where(is_same, next_one + (times - jnp.where(is_same, plain, 0.0)), times)


def with_doses(model: Model, predictors: Any, given: Sequence[Given], inputs: Schedule) -> Schedule:
    """The schedule with these boluses and infusions. Only what is left of one at time 0 counts."""

    def increment(
        t: Array, y: Array, inputs: dict[str, Array], statement: Array, cell: Array
    ) -> Array:
        total = jnp.zeros_like(y)
        for i, dose in enumerate(model.doses):
            own = inputs | {dose.column: cell} if dose.column else inputs
            own_predictors, own_t, own_y = only_if(statement == i, (predictors, t, y))
            [amount] = model.evaluate([dose.amount], own_predictors, own_t, own_y, own)
            target = np.array([state == dose.state for state in model.states])
            total += jnp.where((statement == i) & target, amount, 0.0)
        return total

    times = jnp.concatenate([_boluses(each) for each in given])
    statements = np.repeat(np.arange(len(given)), [len(each.times) for each in given])
    doses = Doses(times, statements, jnp.concatenate([each.cells for each in given]), increment)
    infusions = [
        (model.states.index(dose.state), each)
        for dose, each in zip(model.doses, given)
        if each.durations is not None
    ]
    return (_with_infusions(inputs, infusions) if infusions else inputs)._replace(doses=doses)


def _boluses(given: Given) -> Array:
    if given.durations is not None:
        given = given.only(given.durations == 0)
    return given.times if given.periods is None else given.only(given.times >= 0).times


def _with_infusions(inputs: Schedule, infusions: Sequence[tuple[int, Given]]) -> Schedule:
    """With one more varying input for each statement, whose knots are its starts and ends."""
    old = jnp.zeros(0) if inputs.knots is None else inputs.knots
    edges, changes = [old], [jnp.zeros((len(old), 2, len(infusions)))]
    for own, (_, given) in zip(np.eye(len(infusions)), infusions):
        assert given.durations is not None and given.rates is not None
        edges += [given.times, given.times + given.durations]
        change = jnp.stack([given.rates, given.rates != 0], axis=1)[..., None] * own
        changes += [change, -change]
    knots = jnp.concatenate(edges)
    knots = jnp.where(knots < 0, 0.0, knots)
    order = jnp.argsort(lax.stop_gradient(knots), stable=True)
    totals = jnp.cumsum(jnp.pad(jnp.concatenate(changes)[order], ((1, 0), (0, 0), (0, 0))), axis=0)
    rates = jnp.where(totals[:, 1] == 0, 0.0, totals[:, 0])  # and no rounding left over
    pieces = rates[:, None] * np.array([0.0, 1, 0])[:, None]
    if inputs.pieces is not None:
        pieces = jnp.dstack([inputs.pieces[jnp.append(0, jnp.cumsum(order < len(old)))], pieces])
    names = tuple(f"infusion {i}" for i in range(len(infusions)))
    infused = tuple(zip(names, (state for state, _ in infusions)))
    return Schedule(inputs.constant, inputs.varying + names, knots[order], pieces, None, infused)
