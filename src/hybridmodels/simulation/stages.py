"""Run the experiments of a text model in two stages, solving and measuring, where that saves work.

Constants that only measuring reads, such as gains and deviations, then cost the solver no
derivatives, and experiments in a row that start from one steady state find it once.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.models.from_text import equilibration_reads
from hybridmodels.models.model import Model
from hybridmodels.models.tracing import find_dependencies
from hybridmodels.models.values import Values
from hybridmodels.runtime.devices import over_experiments, side_by_side
from hybridmodels.solvers.context import SteadyState
from hybridmodels.solvers.sensitivities import push_forward, units
from hybridmodels.solvers.solver import Solver
from hybridmodels.solvers.status import Variant

from .batches import Batch, BatchLayout
from .outputs import measure, solve_experiment

_WORTH_SPLITTING = 0.9  # of the values: stages pay if the solver needs fewer than these


def solving(model: Model, values: Values) -> np.ndarray:
    """Which of the shared and local values the states can depend on."""
    assert model.equations is not None
    idle = model.equations.constants.keys() - find_dependencies(model, values, ()).solving
    sizes = [entry.value.size for entry in values.shared] + [1] * len(values.local)
    entries = (*values.shared, *values.local)
    return np.repeat(np.array([entry.name not in idle for entry in entries], bool), sizes)


def stages_pay(model: Model, values: Values, batches: Batch, derivatives: bool) -> bool:
    """Whether `run_in_stages` can run these experiments, and would save work."""
    if model.equations is None or not model.states or batches.paths is not None or batches.restarts:
        return False
    if side_by_side():  # stages take the experiments in turn
        return False
    if model.equations.equilibration:
        return True
    moves_states = solving(model, values)
    return derivatives and bool(moves_states.sum() < _WORTH_SPLITTING * len(moves_states))


def run_in_stages(
    model: Model,
    values: Values,
    layout: BatchLayout,
    solver: Solver,
    shared: Array,
    locals_: Array,
    fixed: list[Array],
    batches: Batch,
    tolerances: Array,
    typical: Array | None,
    *,
    variant: Variant,
    derivatives: bool,
) -> tuple[Array, Array]:
    """For each experiment, its table as in `Solved.outputs`, and its outcome."""
    assert model.equations is not None
    moves_states = solving(model, values)
    # One unit for all experiments, since they pass on the sensitivities of a steady state.
    unit = units(jnp.concatenate([shared, jnp.abs(locals_).max(axis=0)]), typical)
    if not derivatives:
        unit = unit[:0]
    directions = np.eye(len(unit), len(moves_states)) * unit[:, None]
    through_solver = np.flatnonzero(moves_states & derivatives)

    def predictors(x: Array) -> Any:
        return values.skeleton.build(x[: len(shared)], x[len(shared) :], fixed)

    def one(carry: Any, experiment: tuple[Array, Batch]) -> tuple[Any, tuple[Array, Array]]:
        """`carry` has the last steady state and its sensitivities, or None for both."""
        steady, steady_tangents = carry
        local, batch = experiment
        x = jnp.concatenate([shared, local])

        def solve(x: Array, steady_y: Array | None) -> tuple[Any, Any]:
            ys, outcome, found = solve_experiment(
                model,
                layout,
                solver,
                predictors(x),
                batch,
                tolerances,
                variant=variant,
                reverse=False,
                steady_state=steady._replace(y=steady_y) if steady else None,
            )
            return (ys, found.y if found else None), (outcome, found)

        def outputs(x: Array, ys: Array) -> tuple[Array, None]:
            return measure(model, layout, predictors(x), batch, ys, reverse=False), None

        (ys, _), (tangents, steady_tangents), (outcome, steady) = push_forward(
            solve, (x, steady.y if steady else None), (directions[through_solver], steady_tangents)
        )
        tangents = jnp.zeros((len(directions), *ys.shape)).at[through_solver].set(tangents)
        table, jacobian, _ = push_forward(outputs, (x, ys), (directions, tangents))
        both = jnp.concatenate([table[None], jacobian / unit[:, None, None]])
        return (steady, steady_tangents), (jnp.moveaxis(both, 0, -1), outcome)

    if not model.equations.equilibration:
        return over_experiments(lambda own: one((None, None), own)[1], (locals_, batches))
    unknown = jnp.full(len(equilibration_reads(model.equations)) + 1, jnp.nan)
    y = jnp.zeros(len(model.states))
    first = SteadyState(unknown, batches.ts.max(), y), jnp.zeros((len(through_solver), len(y)))
    return lax.scan(one, first, (locals_, batches))[1]
