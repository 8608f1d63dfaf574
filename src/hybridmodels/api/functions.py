"""The work behind `Fit.function`."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.equations import did_you_mean
from hybridmodels.expressions import Name
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.simulation.columns import read_columns
from hybridmodels.simulation.dose_tables import DoseRows, has_last_dose
from hybridmodels.simulation.overrides import as_inputs, override_inputs, places_of_constants
from hybridmodels.simulation.runs import (
    Conditions,
    Course,
    Run,
    Setting,
    check_may_vary,
    conditions_and_reach,
    conditions_of,
)
from hybridmodels.simulation.trajectories import shown
from hybridmodels.solvers.sensitivities import by_jacobian
from hybridmodels.solvers.status import Status

from .forecasting import Fitted


def as_function(
    problem: Problem, x: np.ndarray, until: float | None
) -> Callable[..., dict[str, Any]]:
    """`(ts, inputs) -> dict of arrays`, for a typical run of the fit `x`."""
    problem.check_code_unchanged()
    prepared = cache(lambda names: _Function(problem, x, until, names))

    @jax.jit
    def solve(ts: Array, inputs: dict[str, Any]) -> dict[str, Array]:
        return prepared(tuple(sorted(inputs)))(ts, inputs)

    def function(ts: Any, inputs: Mapping[str, Any] | None = None) -> dict[str, Array]:
        """Each quantity at the times `ts`. After a failed solve all are NaN."""
        ts = jnp.asarray(ts, float)
        if ts.ndim != 1 or not ts.size:
            raise ValueError(f"ts has shape {ts.shape}. Give a flat array of at least one time.")
        return solve(ts, {name: _as_input(name, own) for name, own in (inputs or {}).items()})

    return function


def _as_input(name: str, given: Any) -> Array | Course:
    if not isinstance(given, tuple | list) and jnp.ndim(given) == 0:
        return jnp.asarray(given, float)
    parts = [jnp.asarray(part, float) for part in given] if isinstance(given, tuple | list) else []
    if len(parts) != 2 or parts[0].ndim != 1 or parts[0].shape != parts[1].shape:
        raise ValueError(
            f"The input {name!r} must be one number, or a pair (times, values) of one length. "
            "For several runs, use jax.vmap."
        )
    order = jnp.argsort(jax.lax.stop_gradient(parts[0]))
    return Course(*(part[order] for part in parts))


class _Function:
    """For inputs of these `names`. The others must have been the same in all fitted runs."""

    def __init__(
        self, problem: Problem, x: np.ndarray, until: float | None, names: tuple[str, ...]
    ) -> None:
        self.problem, self.places = problem, places_of_constants(problem.values, names)
        model = as_inputs(problem.model, [name for name in names if name not in self.places])
        new = {name: 1.0 for name in names if name not in (*self.places, *problem.inputs())}
        table = override_inputs(model, problem.data, new)
        self.columns = read_columns(model, problem.values, table, problem.solver)
        self.quantities = shown(self.columns)
        outputs = tuple(map(Name, self.quantities))
        ends = np.full(len(table), float(table.time.max()) if until is None else until)
        conditions, reach = conditions_and_reach(self.columns, outputs, ends)
        if until is not None and np.isfinite(reach).all():
            conditions, reach = conditions_of(self.columns, outputs, ends), ends
        self.outputs, self.like, self.reach = outputs, conditions[0], float(reach[0])
        self.shared, local = Fitted(problem, x, "none").forecast(problem.data, {}).arguments(x)
        self.local = local[0]
        own = [{e.name: value for e, value in zip(problem.values.local, row)} for row in local]
        each = [_by_name(self.columns.model, c) | values for c, values in zip(conditions, own)]
        for name in (name for name in each[0] if name not in names):
            leaves = [jax.tree.leaves(run[name]) for run in each]
            if not all(all(map(np.array_equal, leaves[0], other)) for other in leaves):
                raise ValueError(
                    f"{name!r} differs between the fitted runs, so give it among the inputs. "
                    f"{did_you_mean(name, names)}"
                )
        self._check_repeats(names)

    def _check_repeats(self, names: tuple[str, ...]) -> None:
        for dose in self.columns.model.doses:
            counted = [dose.period, dose.until if has_last_dose(self.columns, dose) else None]
            for expr in filter(None, counted if dose.period else ()):
                for name in self.columns.dependencies.measuring(expr).intersection(names):
                    raise ValueError(
                        f"{name!r} sets how many doses there are, and JAX must know that "
                        "beforehand. Give the doses as a column, with (times, values)."
                    )

    def __call__(self, ts: Array, inputs: dict[str, Any]) -> dict[str, Array]:
        problem, model = self.problem, self.columns.model
        numbers = jnp.append(self.shared, self.local)
        for name, place in self.places.items():
            numbers = numbers.at[place].set(inputs[name])
        given = self.like.constant | self.like.varying
        given = {name: inputs.get(name, own) for name, own in given.items()}
        varying = {name: own for name, own in given.items() if isinstance(own, Course)}
        check_may_vary(self.columns.dependencies.as_constants, varying)
        doses = []
        for dose, arrays in zip(model.doses, self.like.doses):
            own = inputs.get(dose.column or "")
            if own is not None:
                own = own if isinstance(own, Course) else Course(jnp.zeros(1), own[None])
            doses.append(arrays if own is None else arrays._replace(rows=DoseRows(None, *own)))
        constant = {name: own for name, own in given.items() if name not in varying}
        shared, local = jnp.split(numbers, [len(self.shared)])
        setting = Setting(shared, local, Conditions(constant, varying, tuple(doses)))
        solver, held = problem.solver, frozenset(model.hold)
        run = Run(self.columns, problem.values, solver, self.outputs, setting, held)
        tolerances: Any = np.array(problem.tolerances.numbers, float)

        order = jnp.argsort(ts)

        def solve(setting: Setting, ts: Array) -> Array:
            found, outcome = run.traced(setting, ts, tolerances, problem.values.fixed, None)
            is_right = (outcome[0] == Status.SOLVED) & (ts[-1] <= self.reach)
            return found * jnp.where(is_right, 1.0, jnp.nan)

        found = by_jacobian(
            solve, setting, jnp.maximum(ts[order], 0.0) if model.states else ts[order]
        )
        return dict(zip(self.quantities, found[jnp.argsort(order)].T))


def _by_name(model: Model, conditions: Conditions) -> dict[str, Any]:
    doses = {dose.column: x.rows for dose, x in zip(model.doses, conditions.doses) if dose.column}
    return conditions.constant | conditions.varying | doses
