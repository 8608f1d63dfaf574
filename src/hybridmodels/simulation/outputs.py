"""One experiment, from its arrays to the outputs at its samples, in JAX."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.expressions import Expr, Name
from hybridmodels.models.model import Model
from hybridmodels.solvers.context import SolveContext, SteadyState
from hybridmodels.solvers.fixed_step import brownian
from hybridmodels.solvers.schedule import Schedule
from hybridmodels.solvers.solver import Solver
from hybridmodels.solvers.status import Variant

from .batches import Batch, BatchLayout
from .regimens import given_doses, only_if, with_doses
from .steady_doses import steady_start

MOST_FIRINGS = 2000


def run_experiment(
    model: Model,
    layout: BatchLayout,
    solver: Solver,
    predictors: Any,
    batch: Batch,
    tolerances: Array,
    *,
    variant: Variant | None,
    reverse: bool,
) -> tuple[Array, Array]:
    """The outputs, a row for each sample, and the `SolveOutcome` as three numbers.

    `tolerances` is as in `Tolerances.numbers`. With `batch.paths` the outputs have a first axis
    over paths, and the outcome is the worst of them.
    """
    if batch.paths is not None:

        def path(label: Array) -> tuple[Array, Array]:
            own = replace(solver, seed=reduce(brownian.output, label))
            one = batch._replace(paths=None)
            return run_experiment(
                model, layout, own, predictors, one, tolerances, variant=variant, reverse=reverse
            )

        tables, outcomes = jax.vmap(path)(batch.paths)
        return tables, outcomes[jnp.argmax(outcomes[:, 0])]
    ys, outcome, _ = solve_experiment(
        model, layout, solver, predictors, batch, tolerances, variant=variant, reverse=reverse
    )
    return measure(model, layout, predictors, batch, ys, reverse=reverse), outcome


def _constant_inputs(layout: BatchLayout, batch: Batch) -> dict[str, Any]:
    """By name. Those that a Python model may ask for, but that reach no result, are NaN."""
    unread: dict[str, Any] = dict.fromkeys(layout.unread, np.float64("nan"))
    return unread | {name: batch.constant[i] for i, name in enumerate(layout.constant)}


def solve_experiment(
    model: Model,
    layout: BatchLayout,
    solver: Solver,
    predictors: Any,
    batch: Batch,
    tolerances: Array,
    *,
    variant: Variant | None,
    reverse: bool,
    steady_state: SteadyState | None = None,
) -> tuple[Array, Array, SteadyState | None]:
    """The states at `batch.ts`, the outcome, and the last steady state if the model has any."""
    rtol, max_steps, lenient = tolerances
    settings = SolveContext(
        Schedule({}), rtol, max_steps, variant, reverse, steady_state, lenient > 0
    )
    ys, context = _solve(model, layout, solver, predictors, batch, settings)
    return ys, context.overall_outcome(), context.steady_state


def firing_times(
    model: Model,
    layout: BatchLayout,
    solver: Solver,
    predictors: Any,
    batch: Batch,
    tolerances: Array,
    variant: Variant,
) -> tuple[Array, Array]:
    """The first `MOST_FIRINGS` times at which events fire, padded by inf; and the outcome."""
    rtol, max_steps, _ = tolerances
    settings = SolveContext(Schedule({}), rtol, max_steps, variant, logged=MOST_FIRINGS)
    _, context = _solve(model, layout, solver, predictors, batch, settings)
    logs = [outcome.firings for outcome in context.outcomes if outcome.firings is not None]
    times = jnp.concatenate([*logs, np.full(MOST_FIRINGS, np.inf)])
    return times[jnp.argsort(lax.stop_gradient(times))[:MOST_FIRINGS]], context.overall_outcome()


def _solve(
    model: Model,
    layout: BatchLayout,
    solver: Solver,
    predictors: Any,
    batch: Batch,
    settings: SolveContext,
) -> tuple[Array, SolveContext]:
    """The states at `batch.ts`; and the `settings`, with the schedule and how the solves ended."""
    constant = _constant_inputs(layout, batch)
    schedule = inputs = Schedule(constant, layout.varying, batch.knots, batch.pieces)
    if model.doses:
        given = given_doses(model, predictors, batch, inputs)
        schedule = with_doses(model, predictors, given, inputs)
    if batch.restarts:
        schedule = schedule._replace(doses=batch.restarts.among(schedule.doses))
    context = replace(settings, schedule=schedule)
    solver = replace(solver, context=context)
    y0 = steady_start(model, predictors, batch, inputs, solver)
    # Before time 0 the states are at their start.
    ts = jnp.maximum(batch.ts, 0.0) if layout.starts_early else batch.ts
    ys = model.simulate(predictors, ts, constant, solver, y0)
    if batch.restarts:
        if not context.outcomes:
            raise ValueError("Only solver.solve can solve in intervals. Solve with it.")
        ys = batch.restarts.shown_in(ys)
    return ys, context


def measure(
    model: Model, layout: BatchLayout, predictors: Any, batch: Batch, ys: Array, *, reverse: bool
) -> Array:
    """The outputs at each sample, from the states at `batch.ts`."""
    constant = _constant_inputs(layout, batch)

    def at_sample(t: Array, y: Array, own: Array, wanted: Array) -> Array:
        inputs = constant | {name: own[i] for i, name in enumerate(layout.per_sample)}
        if not reverse:
            return _stack(model.evaluate(layout.outputs, predictors, t, y, inputs))
        # Going backwards, even an unused 0/0 would spoil the gradient. Cut it off at its inputs.
        found = []
        for output, keep in zip(layout.outputs, wanted):
            own_predictors, own_y = predictors, y
            if not _is_state(model, output):
                own_predictors, own_y = only_if(keep, (predictors, y))
            found += model.evaluate([output], own_predictors, t, own_y, inputs, reverse=True)
        return _stack(found)

    ts, ys = (batch.ts, ys) if batch.stop is None else (batch.ts[batch.stop], ys[batch.stop])
    if all(_is_state(model, output) for output in layout.outputs):
        index = [model.states.index(o.name) for o in layout.outputs if isinstance(o, Name)]
        return ys if index == list(range(ys.shape[1])) else ys[:, np.array(index)]
    return jax.vmap(at_sample)(ts, ys, batch.per_sample, batch.wanted)


def _stack(values: Sequence[Array]) -> Array:
    return jnp.stack([value.reshape(()) for value in values])


def _is_state(model: Model, output: Expr) -> bool:
    return isinstance(output, Name) and output.name in model.states and model.observe is None
