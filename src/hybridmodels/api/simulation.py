"""`hm.simulate`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hybridmodels.data import Dataset, read_data
from hybridmodels.runtime.workers import run_all
from hybridmodels.simulation.overrides import override_inputs, override_model
from hybridmodels.simulation.paths import Paths
from hybridmodels.simulation.trajectories import needs_experiments, trajectories
from hybridmodels.solvers import Solver

from .arguments import as_model, as_solver, check_count, opened
from .exchange import PetabProblem
from .result import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """A table: `time`, the states and the other quantities, and `experiment` if there are several.

    Several stochastic paths follow each other, numbered in `path`.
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

    def __repr__(self) -> str:
        return f"<Simulation: {len(self['time'])} rows of {', '.join(self.columns)}>"


def simulate(
    model: Any,
    data: Any = None,
    *,
    times: Any = None,
    set: Mapping[str, float] | None = None,
    solver: Solver | None = None,
    calculus: str | None = None,
    dt: float | None = None,
    system_size: float | None = None,
    paths: int | None = None,
    seed: int | None = None,
) -> Simulation:
    """Solve a fit, or a model at its starting values.

    `data` gives the experiments with their inputs and doses, and the times unless `times` does. A
    fit falls back on its own data. `set` overrides constants, inputs and starts such as `"A(0)"`.
    A failed solve raises `SolveError`.

    `calculus`, `dt`, `system_size` and `seed` are those of `Solver`, and a fit remembers its own.
    Under `"sde"` there are `paths` paths of each experiment, one after the other.
    """
    solver = as_solver(model := opened(model), solver, calculus, dt, system_size)
    solver, drawn = _stochastic(solver, paths, seed)
    if isinstance(model, PetabProblem) and data is None:
        data = model.data
    if data is None and times is None:
        times = getattr(model, "times", None)  # of an iteration
    fitted = model if isinstance(model, Fit) else None
    model, inputs = override_model(fitted.model if fitted else as_model(model), set or {})
    if times is not None:
        times = np.atleast_1d(np.asarray(times, float))
        least = 0 if model.states else -np.inf
        if times.ndim > 1 or not times.size or not np.all(np.isfinite(times) & (times >= least)):
            raise ValueError("times must be a list of finite numbers, 0 or more, such as 0, 1, 2.")
    if data is not None:
        table = read_data(data, timeless=model.timeless)
    elif fitted and (times is None or needs_experiments(model, fitted.problem.columns, inputs)):
        table = fitted.data
    elif times is None:
        raise ValueError("There are no times to simulate at. Give times, or a table of data.")
    else:
        table = Dataset(("1",), np.array([0, 1]), np.zeros(1), {}, source="the simulation")
    order = None if times is None else np.argsort(times, kind="stable")
    samples, found = trajectories(
        model,
        override_inputs(model, table, inputs),
        None if times is None else times[order],
        solver,
        drawn,
    )
    columns = {"time": samples.time} | found
    if len(table) > 1:
        columns = {"experiment": np.array(table.names)[samples.experiment]} | columns
    if order is not None and (np.diff(order) < 0).any():  # in the order asked for
        rows = (np.argsort(order) + len(order) * np.arange(len(table))[:, None]).ravel()
        columns = {name: x[..., rows] for name, x in columns.items()}
    count = drawn.number if drawn else 1
    if count > 1:
        if "path" in columns:
            raise ValueError("The model has a quantity 'path', as has the result. Rename it.")
        columns = {"path": np.arange(1, count + 1)[:, None]} | columns
    shape = count, len(samples.time)
    flat = {name: np.broadcast_to(x, shape).ravel() for name, x in columns.items()}
    return Simulation({name: np.require(x, requirements="W") for name, x in flat.items()})


def _stochastic(solver: Solver, paths: int | None, seed: int | None) -> tuple[Solver, Paths | None]:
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
