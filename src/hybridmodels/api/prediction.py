"""Solve a model into a table: the work behind `hm.simulate` and `Fit.predict`."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hybridmodels.data import Dataset, read_data
from hybridmodels.models import Model
from hybridmodels.models.values import split
from hybridmodels.reporting.sections import MOST_ROWS, Section, as_text, number
from hybridmodels.runtime.workers import run_all
from hybridmodels.simulation.batches import Samples, at_samples
from hybridmodels.simulation.columns import Columns, read_columns
from hybridmodels.simulation.inputs import read_input
from hybridmodels.simulation.overrides import override_inputs, override_model
from hybridmodels.simulation.paths import Paths
from hybridmodels.simulation.trajectories import needs_experiments, trajectories
from hybridmodels.solvers import Solver
from hybridmodels.uncertainty.bands import Band
from hybridmodels.uncertainty.extrapolation import Visited, rows_extrapolated

from .arguments import check_count

Bands = Callable[[Dataset, Sequence[str], Samples], Band]


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """A table: `time`, the states and the other quantities, and `experiment` if there are several.

    Several stochastic paths follow each other, numbered in `path`. A fit with learned rates adds
    `extrapolated`, which is 1 from where a run gives them inputs that the fitted runs did not.
    `simulation["A"]` is a column, and `pandas.DataFrame(simulation.columns)` the whole.
    """

    columns: dict[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def to_dict(self) -> dict[str, list[Any]]:
        """A list for each column, with None where a quantity is not defined, such as 0/0."""
        return {
            name: [None if isinstance(v, float) and not math.isfinite(v) else v for v in x.tolist()]
            for name, x in self.columns.items()
        }

    def __str__(self) -> str:
        count = len(self["time"])
        cells = [map(_cell, x[:MOST_ROWS].tolist()) for x in self.columns.values()]
        notes = [f"The first {MOST_ROWS} of {count:,} rows."] * (count > MOST_ROWS)
        return as_text([Section("Simulation", list(self.columns), list(zip(*cells)), notes)])

    def __repr__(self) -> str:
        return f"<Simulation: {len(self['time'])} rows of {', '.join(self.columns)}>"


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else number(value)


def solve_table(
    model: Model,
    solver: Solver,
    data: Any,
    fitted: Columns | None = None,
    visited: Visited | None = None,
    bands: Bands | None = None,
    *,
    times: Any = None,
    set: Mapping[str, float] | None = None,
    paths: int | None = None,
    seed: int | None = None,
) -> Simulation:
    """Solve the model for each experiment of `data`, into a table of times and quantities.

    The arguments are those of `hm.simulate`. `fitted` has the data of a fit, to fall back on,
    and `visited` the inputs that its learned rates have seen. `bands` adds columns for those.
    """
    solver, drawn = _stochastic(solver, paths, seed)
    model, inputs = override_model(model, set or {})
    if times is not None:
        times = _checked_times(times)
    table = table_to_solve(model, data, fitted, times, inputs)

    order = None if times is None else np.argsort(times, kind="stable")
    rising = None if times is None else times[order]
    table = override_inputs(model, table, inputs)
    samples, found = trajectories(model, table, rising, solver, drawn)
    columns = {"time": samples.time} | found
    if bands:
        for name, value, lower, upper in zip(
            found, *np.transpose(bands(table, [*found], samples), (0, 2, 1))
        ):
            columns[name] = value
            if not np.isnan(lower).all() or np.isnan(value).all():
                columns = columns | {f"{name}_lower": lower, f"{name}_upper": upper} | columns
    if visited:
        inputs = found | _other_inputs(model, table, solver, samples, visited.keys() - found.keys())
        marks = rows_extrapolated(visited, model, inputs, samples.experiment)
        columns = (
            columns if marks is None else {**columns, "extrapolated": marks.astype(int)} | columns
        )
    if len(table) > 1:
        columns = {"experiment": np.array(table.names)[samples.experiment]} | columns
    if order is not None and (np.diff(order) < 0).any():  # back into the order asked for
        rows = (np.argsort(order) + len(order) * np.arange(len(table))[:, None]).ravel()
        columns = {name: x[..., rows] for name, x in columns.items()}
    return Simulation(_path_after_path(columns, drawn.number if drawn else 1))


def table_to_solve(
    model: Model, data: Any, fitted: Columns | None, times: Any, given: Collection[str]
) -> Dataset:
    """`data`, or else the fitted table if it is needed beside the inputs that are `given`."""
    if data is not None:
        return read_data(data, timeless=model.timeless)
    if fitted and (times is None or needs_experiments(model, fitted, given)):
        return fitted.data
    if times is None:
        raise ValueError("There are no times to simulate at. Give times, or a table of data.")
    one_row = ("1",), np.array([0, 1]), np.zeros(1)
    return Dataset(*one_row, {}, source="the simulation", is_named=False)


def _other_inputs(
    model: Model, table: Dataset, solver: Solver, samples: Samples, keys: Set[str]
) -> dict[str, np.ndarray]:
    """Time, and those of the `keys` that are columns of the table, at the samples."""
    columns = read_columns(model, split(model.predictors), table, solver)
    return {"t": samples.time} | {
        key: at_samples(read_input(columns, key), samples, table.offsets)
        for key in keys
        if key != "t" and columns.find(key)
    }


def _checked_times(times: Any) -> np.ndarray:
    times = np.atleast_1d(np.asarray(times, float))
    if times.ndim > 1 or not times.size or not np.isfinite(times).all():
        raise ValueError("times must be a list of finite numbers, such as 0, 1, 2.")
    return times


def _path_after_path(columns: dict[str, np.ndarray], paths: int) -> dict[str, np.ndarray]:
    """Flat, writable columns from arrays of `(rows,)` or `(paths, rows)`."""
    shape = paths, columns["time"].shape[-1]
    if paths > 1:
        if "path" in columns:
            raise ValueError("The model has a quantity 'path', as has the result. Rename it.")
        columns = {"path": np.arange(1, paths + 1)[:, None]} | columns
    flat = {name: np.broadcast_to(x, shape).ravel() for name, x in columns.items()}
    return {name: np.require(x, requirements="W") for name, x in flat.items()}


def _stochastic(solver: Solver, paths: int | None, seed: int | None) -> tuple[Solver, Paths | None]:
    """The solver with its seed, and the paths to draw; None unless the calculus is "sde"."""
    check_count("paths", paths, 1)
    if solver.calculus != "sde":
        if paths not in (None, 1):
            raise ValueError(
                f"Under the {solver.calculus} calculus all paths are the same. Choose the calculus "
                "'sde' (--calculus sde), or leave out paths."
            )
        return solver, None
    chosen: int = solver.seed if seed is None else seed
    check_count("seed", chosen, 0)
    return replace(solver, seed=int(chosen) % 2**63), Paths(paths or 1, run_all)
