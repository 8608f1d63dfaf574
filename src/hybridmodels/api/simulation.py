"""`hm.simulate`."""

from collections.abc import Mapping
from typing import Any

from hybridmodels.models.effects import without_effects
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
    typical: bool = False,
    level: float | None = None,
    interval: str | None = None,
) -> Simulation:
    """Solve a fit, a posterior, or a model at its starting values.

    `data` gives the experiments with their inputs and doses, and the times unless `times` does. A
    fit falls back on its own data. `set` overrides constants, inputs and starts such as `"A(0)"`.
    A failed solve raises `SolveError`.

    `calculus`, `dt`, `system_size` and `seed` are those of `Solver`, and a fit remembers its own.
    Under `"sde"` there are `paths` paths of each experiment, one after the other.

    A run or group that a fit has seen keeps its random effects, unless `typical` is set. With
    `level` or `interval`, a fit adds `NAME_lower` and `NAME_upper`, as `Fit.band` gives them.
    """
    subject = opened(model)
    is_solver_given = any((solver, calculus, dt, system_size))
    solver = as_solver(subject, solver, calculus, dt, system_size)
    if data is None and isinstance(subject, PetabProblem):
        data = subject.data
    if data is None and times is None:
        times = getattr(subject, "times", None)  # of an iteration
    options: dict[str, Any] = {"times": times, "set": set, "paths": paths, "seed": seed}
    if isinstance(subject, Fit):
        options |= {"typical": typical, "level": level, "interval": interval}
        return subject.predict(data, solver=solver, **options)
    if hasattr(subject, "predict"):  # a posterior, whose class is slow to import
        if is_solver_given:
            raise ValueError("A posterior is solved as it was sampled. For another way, use a fit.")
        given = {"level": level, "interval": interval}
        options |= {name: x for name, x in given.items() if x is not None}
        return subject.predict(data, typical=typical, **options)  # pyright: ignore[reportAttributeAccessIssue]
    if level is not None or interval is not None:
        raise ValueError("Only a fit has bands. Fit the model first, or leave out the level.")
    model = as_model(subject)
    return solve_table(without_effects(model) if typical else model, solver, data, **options)
