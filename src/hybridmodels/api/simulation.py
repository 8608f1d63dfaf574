"""`hm.simulate`."""

from collections.abc import Mapping
from typing import Any

from hybridmodels.solvers import Solver

from .arguments import as_solver
from .importing import PetabProblem
from .opening import as_model, opened
from .prediction import Simulation, solve_table
from .result import Fit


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
    subject = opened(model)
    solver = as_solver(subject, solver, calculus, dt, system_size)
    if data is None and isinstance(subject, PetabProblem):
        data = subject.data
    if data is None and times is None:
        times = getattr(subject, "times", None)  # of an iteration
    options: dict[str, Any] = {"times": times, "set": set, "paths": paths, "seed": seed}
    if isinstance(subject, Fit):
        return subject.predict(data, solver=solver, **options)
    return solve_table(as_model(subject), solver, data, **options)
