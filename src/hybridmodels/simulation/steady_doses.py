"""The start of an experiment whose doses have long been repeated."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.equations.writing import event_text
from hybridmodels.expressions import names
from hybridmodels.models.model import Model
from hybridmodels.runtime.unstable import inputs_used_by
from hybridmodels.solvers.context import SolveContext
from hybridmodels.solvers.periodic import Period, periodic_state
from hybridmodels.solvers.schedule import Schedule
from hybridmodels.solvers.solver import Solver
from hybridmodels.solvers.status import SolveOutcome

from .batches import Batch
from .regimens import given_doses, with_doses

_LOOKS = 8  # times in a period, at which the size of each state is taken


def steady_start(
    model: Model, predictors: Any, batch: Batch, inputs: Schedule, solver: Solver
) -> Array | None:
    """The states at time 0 under doses that have long been repeated; None if there are none.

    Other doses are left out of that past, and inputs had the values that they start with.
    """
    context = solver.context
    assert context is not None
    if not any(
        dose.steady or (x.rows and x.rows.period is not None)
        for dose, x in zip(model.doses, batch.doses)
    ):
        return None
    if solver.calculus != "ode":
        raise ValueError(f"Steady doses need the calculus 'ode', not {solver.calculus!r}.")
    still, past = Schedule(inputs.inputs(0.0)), _without_events(model)
    is_guess = np.isin(model.states, [equation.state for equation in model.algebraic])

    def period_under(predictors: Any, reverse: bool) -> tuple[Period, Array]:
        given = given_doses(model, predictors, batch, inputs, endless=True)
        given = [
            x.only(x.periods > 0 if x.periods is not None else jnp.array(False)) for x in given
        ]
        length = jnp.concatenate([x.periods for x in given if x.periods is not None])
        length = length[jnp.argmax(length)]
        schedule = with_doses(model, predictors, given, still)
        # An infusion that outlasts the interval would need a longer past.
        durations = [x.durations * jnp.isfinite(x.times) for x in given if x.durations is not None]
        longest = jnp.concatenate([jnp.zeros(1), *durations]).max()
        times = jnp.where(longest > length, jnp.nan, length * np.linspace(0, 1, _LOOKS + 1)[1:])

        def period(y: Array) -> tuple[Array, tuple[Array, Array]]:
            inner = SolveContext(
                schedule, context.rtol, context.max_steps, context.variant, reverse
            )
            ys = past.simulate(
                predictors, times, inputs.constant, replace(solver, context=inner), y
            )
            after = jnp.where(is_guess, y, ys[-1]) if model.algebraic else ys[-1]
            return after, lax.stop_gradient((jnp.abs(ys).max(axis=0), inner.overall_outcome()))

        return period, length

    period, length = period_under(predictors, context.reverse)
    plain = period_under(jax.tree.map(_stopped, predictors), reverse=False)[0]
    y0 = model.start(predictors, still.constant)
    if not model.equations and not inputs_used_by(jax.make_jaxpr(plain)(y0).jaxpr, 0)[0]:
        raise ValueError("Steady doses set the start, but simulate_fn ignores y0. Solve from y0.")
    y0, outcome = periodic_state(period, plain, y0, context.rtol, length > 0)
    context.report(SolveOutcome(*outcome))
    return y0


def _without_events(model: Model) -> Model:
    """The model before time 0, where events that read t do not fire. Others are refused."""
    system = model.equations
    for event in model.events:
        if "t" not in (system.depends(event.condition) if system else names(event.condition)):
            raise ValueError(
                f"Steady doses cannot be combined with the event '{event_text(event)}', with which "
                "the states need not repeat. Leave out 'steady', and simulate the earlier doses."
            )
    if not model.events:
        return model
    return Model.from_equations(replace(system, events=())) if system else replace(model, events=())


def _stopped(x: Any) -> Any:
    return lax.stop_gradient(x) if eqx.is_inexact_array(x) else x
