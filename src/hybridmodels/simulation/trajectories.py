"""Solve a model at its present values, for all that it gives."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.data.labels import read_labels
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.expressions import Expr, Name
from hybridmodels.models.dependencies import inputs_of
from hybridmodels.models.from_text import reached
from hybridmodels.models.model import Model
from hybridmodels.models.values import Values, split
from hybridmodels.solvers.solver import Solver
from hybridmodels.solvers.status import SolveError

from .batches import Samples, pack
from .columns import Columns, read_columns
from .paths import Paths, solve_paths
from .program import Program


def shown(columns: Columns) -> list[str]:
    """Every quantity but those that exist only at a dose or in the noise of a measurement."""
    model, dependencies = columns.model, columns.dependencies
    apart = {dose.column for dose in model.doses}
    system = model.equations
    if system:
        of_noise = reached(system, [arg for noise in model.noise.values() for arg in noise.args])
        measured = [*columns.measured, *(name for name in model.noise if name != "all")]
        apart |= of_noise - reached(system, map(Name, measured))
    return [q for q in dependencies.quantities if apart.isdisjoint(inputs_of(dependencies, [q]))]


def needs_experiments(model: Model, columns: Columns, given: Collection[str]) -> bool:
    """Whether the model has inputs, doses or constants that only a table can supply."""
    dependencies = columns.dependencies
    needed = {
        *filter(dependencies.is_input, dependencies.solving),
        *inputs_of(dependencies, shown(columns)),
    }
    if model.equations:  # what was set may have cut some off
        needed &= reached(model.equations, model.equations.expressions())
    needed |= {dose.column for dose in model.doses if dose.column}
    by_label = any(e.per_experiment or e.labels for e in split(model.predictors).local)
    has_events = bool(columns.data.dosing) and any(dose.column for dose in model.doses)
    return bool(needed - set(given)) or by_label or has_events


def samples_at(data: Dataset, times: np.ndarray | None) -> Samples:
    """The same sorted `times` in every experiment, or else the rows of the table."""
    if times is None:
        return Samples(data.experiment_of_rows(), data.time, np.arange(len(data.time)))
    return Samples(np.repeat(np.arange(len(data)), len(times)), np.tile(times, len(data)))


def solve_at(
    columns: Columns,
    values: Values,
    quantities: Sequence[str],
    samples: Samples,
    solver: Solver,
    derivatives: bool = False,
) -> np.ndarray:
    """Solve for these quantities, as an array `(samples, quantities, 1 + derivatives)`.

    The derivatives are by the shared values, and then by the experiment's own local ones.
    """
    local = values.local_matrix(columns.data)
    check_values(columns.model, values, local, columns.data)
    solve = solver_at(columns, values, list(map(Name, quantities)), samples, solver)
    return solve(values.shared_vector(), local, derivatives)


def solver_at(
    columns: Columns, values: Values, outputs: Sequence[Expr], samples: Samples, solver: Solver
) -> Callable[[np.ndarray, np.ndarray, bool], np.ndarray]:
    """`solve_at` as a function of shared and local values, and of whether to differentiate."""
    data = columns.data
    layout, buckets = pack(columns, outputs, samples)
    program = Program(columns.model, values, layout, buckets, solver)

    def solve(shared: np.ndarray, local: np.ndarray, derivatives: bool) -> np.ndarray:
        solved = program(shared, local, program.tolerances, derivatives)
        if solved.failure is not None:
            raise SolveError(solved.why(data.names))
        table = np.empty((len(samples.time), *solved.outputs[0].shape[2:]))
        for bucket, own in zip(buckets, solved.outputs):
            table[bucket.samples[bucket.real]] = own[bucket.real]
        return table

    return solve


def trajectories(
    model: Model,
    data: Dataset,
    times: np.ndarray | None,
    solver: Solver,
    paths: Paths | None = None,
) -> tuple[Samples, dict[str, np.ndarray]]:
    """Each quantity at the samples; with `paths`, a row of those for each path."""
    values = split(model.predictors)
    columns, samples = read_columns(model, values, data, solver), samples_at(data, times)
    quantities = shown(columns)
    if paths is not None:
        check_values(model, values, values.local_matrix(data), data)
        table = solve_paths(columns, values, quantities, samples, solver, paths)
        return samples, dict(zip(quantities, table))
    table = solve_at(columns, values, quantities, samples, solver)[..., 0]
    broken = ~np.isfinite(table[:, : len(model.states)])
    if broken.any():
        row, state = np.argwhere(broken)[0]
        raise SolveError(
            f"{model.states[state]!r} is {table[row, state]} at t = {samples.time[row]:g} in "
            f"experiment {data.names[samples.experiment[row]]!r}: the solve failed there or before."
        )
    return samples, dict(zip(quantities, table.T))


def check_values(model: Model, values: Values, local: np.ndarray, data: Dataset) -> None:
    """Raise if a learned function or a constant has no value to simulate with."""
    for name in model.equations.learned if model.equations else ():
        if name not in model.predictors:
            raise ValueError(
                f"{name!r} has yet to be learned. Fit the model, then simulate the fit."
            )
    for entry in (*values.shared, *values.local):
        if np.isnan(entry.value).any():
            raise ValueError(
                f"{entry.name!r} has no value yet. Give it a start in the model, set it for this "
                f"simulation (--set {entry.name}=VALUE), or simulate a fit."
            )
    for experiment, column in np.argwhere(np.isnan(local)):
        name, per = values.local[column].name, values.local[column].per or EXPERIMENT
        raise ValueError(
            f"{name!r} was fitted for each {per}, and {read_labels(data, per)[experiment]!r} was "
            f"not among them. Set it for this simulation (--set {name}=VALUE)."
        )
