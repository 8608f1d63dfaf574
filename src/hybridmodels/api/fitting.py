"""`hm.fit`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hybridmodels.data import Dataset, read_data
from hybridmodels.data.dataset import listing
from hybridmodels.inference.latent import PENALTY
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.descent import STEPS
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED, STEP_LIMIT
from hybridmodels.optimizers.multistart import Found, Optimiser, Progress, search
from hybridmodels.optimizers.shooting import shoot
from hybridmodels.optimizers.starts import named_start, scatter
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.runtime.workers import running
from hybridmodels.simulation.calculi import check_fittable
from hybridmodels.solvers import SolveError, Solver

from .arguments import as_model, as_solver, check_count, opened
from .exchange import PetabProblem
from .optimum import find_optimum, weigh_short_columns
from .result import Fit, SearchRecord

_MOST_UNKNOWNS, _MOST_DERIVATIVES = 1500, 50_000_000  # beyond these, Jacobians no longer pay
_SHOOTING_STARTS = 8  # if some constant has no start of the user's: one round of a multistart


def fit(
    model: Any,
    data: Any = None,
    *,
    starts: int | Sequence[Mapping[str, float]] | None = None,
    steps: int | None = None,
    shooting: int | None = None,
    seed: int = 0,
    solver: Solver | None = None,
    calculus: str | None = None,
    dt: float | None = None,
    holdout: str | Iterable[str] = (),
    penalty: float | None = None,
    optimizer: Any = None,
    batch_size: int | None = None,
    loss: Callable[[Any, Any], Any] | None = None,
    profile: bool = False,
    bootstrap: int | None = None,
    scheduler: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Fit:
    """Estimate a model's constants and predictors from data, by maximum likelihood.

    - `model`, `data`: a `Model` or a model file; anything that `read_data` takes. A fit
      or a PEtab problem brings its own data.
    - `starts`: how many, or a dict of constants for each. By default, starts are added until
      several agree on the best optimum; a Python model with a network gets one.
    - `steps`: the limit for each start. 0 evaluates the starting values.
    - `shooting`: first fit each experiment in so many intervals with starts of their own. It helps
      with long oscillations.
    - `calculus`, `dt`: `"discrete"` fits the recurrence `x + dt * rate` in place of the ODE.
    - `holdout`: experiments to leave out of the fit, and score apart in `held_out`.
    - `penalty`: how strongly network weights are held near their starting values. By default
      mildly, and less still where the data call for it.
    - `optimizer`: any Optax optimiser, in place of Levenberg-Marquardt. Adam is taken unasked for
      very large networks, and with `batch_size` (experiments in each step) or `loss` (a function
      of one predicted and one observed value, whose mean is minimised).
    - `profile`, `bootstrap`: also call `Fit.profile`, or `Fit.bootstrap` with so many resamples.
    - `scheduler`: the address of a Dask scheduler, or a client, to run on its cluster.
    - `checkpoint`: a folder that keeps finished work, from which the same call resumes.
    - `progress`: show a progress bar; by default, if standard error is a terminal.

    Ctrl-C returns the best fit so far. If no start can be solved, `SolveError` is raised.
    """
    check_fittable(calculus)
    solver = as_solver(model := opened(model), solver, calculus, dt)
    petab = model if isinstance(model, PetabProblem) else None
    data = model.data if data is None and isinstance(model, Fit) else data
    if data is None and petab is None:
        raise ValueError("There are no data to fit. Pass a table, or a PEtab problem as the model.")
    model = as_model(model)
    data = read_data(petab.table_to_fit(data) if petab else data, timeless=model.timeless)
    check_count("steps", steps, 0)
    check_count("shooting", shooting, 1)
    check_count("seed", seed, 0)
    check_count("bootstrap", bootstrap, 2)
    check_count("batch_size", batch_size, 1)
    check_count("starts", len(starts) if isinstance(starts, Sequence) else starts, 1)
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise ValueError("optimizer must be an Optax optimiser, such as optax.adam(1e-2).")
    tune = penalty is None
    if penalty is None:
        penalty = PENALTY if loss is None else 0.0  # a custom loss has units that we cannot know
    if not 0 <= penalty < np.inf:
        raise ValueError(f"penalty must be 0 or more; got {penalty}.")
    data, apart = _hold_out(data, holdout)
    problem = Problem.build(
        model,
        data,
        solver,
        penalty=penalty,
        seed=seed,
        single_bucket=batch_size is not None,
        start_priors=petab.start_priors if petab else None,
    )
    if loss is not None and problem.observations.below is not None:
        raise ValueError("A custom loss cannot weigh values below a limit. Use a noise model.")
    if not problem.searched.free.any() and steps != 0:
        raise ValueError(
            "The model has nothing to fit. Declare constants with 'fit k', or in Python as "
            "hm.Parameter; plain numbers stay fixed. To score the model as it is, use steps=0."
        )
    given = [named_start(problem, x) for x in starts] if isinstance(starts, Sequence) else starts
    if shooting and shooting > 1 and steps != 0:
        problem, given = _after_shooting(problem, given, shooting, seed)
    trains = steps != 0 and bool(optimizer or batch_size or loss or is_large(problem))
    with running(scheduler, checkpoint), progress_bar(progress) as tell:

        def run(problem: Problem, starts: Any = given, tune: bool = tune) -> Found:
            if trains:
                method = _first_order(optimizer, steps, batch_size, loss, seed, tell)
                return search(problem, starts, seed=seed, optimiser=method)
            limit = STEPS if steps is None else steps
            return search(problem, starts, steps=limit, seed=seed, tune=tune, progress=tell)

        def resume(problem: Problem, found: Found) -> Found:
            spent = steps == 0 or (found.status == STEP_LIMIT and not trains)
            if spent or loss or is_large(problem):
                return found
            return run(problem.with_latent(found.latent), [found.point.x], False)

        if petab:  # its likelihood is defined for us, with every row
            found = run(_with_stated_noise(problem) if steps == 0 else problem)
        else:
            fits = steps != 0 and not is_large(problem)  # or there is no Jacobian at an optimum
            problem, found = find_optimum(problem, run, resume, trains=trains, checked=fits)
            found = weigh_short_columns(problem, found, resume) if fits else found
    result = _as_fit(problem, found)
    where = {"scheduler": scheduler, "checkpoint": checkpoint, "progress": progress}
    if result.status != INTERRUPTED:
        result = result.profile(**where) if profile else result
        result = result.bootstrap(bootstrap, seed=seed, **where) if bootstrap else result
    if apart is None:
        return result
    try:
        held_out = score(result, apart)
        held_out.point  # noqa: B018
    except SolveError as error:
        note = f"The fit cannot predict what was held out, {listing(apart.names)}. {error}"
        return replace(result, problem=result.problem.with_note(note))
    return replace(result, held_out=held_out)


def _after_shooting(
    problem: Problem, starts: int | list[np.ndarray] | None, intervals: int, seed: int
) -> tuple[Problem, int | list[np.ndarray] | None]:
    """With the listed starts, or else the model's own, moved to where multiple shooting ends."""
    if not problem.model.states:
        raise ValueError("The model has no states, so there is nothing for shooting to cut.")
    if is_large(problem):
        raise ValueError("Shooting needs Jacobians, and this network is too large. Leave it out.")
    if isinstance(starts, list):
        return problem, [shoot(problem, start, intervals) for start in starts]
    others = ()
    if problem.unknowns.guessed.any():
        others = scatter(problem, _SHOOTING_STARTS - 1, np.random.default_rng(seed))
    return problem.with_start(shoot(problem, problem.unknowns.start, intervals, others)), starts


def _with_stated_noise(problem: Problem) -> Problem:
    """PEtab's nominal values include the deviations, which a fit would set to their best."""
    noise_sds = problem.unknowns.noise_sds
    return problem.holding(noise_sds[problem.unknowns.stated[noise_sds]])


def is_large(problem: Problem) -> bool:
    size, cells = problem.unknowns.shared_size, len(problem.observations.observed)
    too_many = size > _MOST_UNKNOWNS or size * cells > _MOST_DERIVATIVES
    return too_many and bool(problem.has_latent)


def score(fitted: Fit, data: Dataset) -> Fit:
    """The fitted model on other experiments. Only constants of their own are fitted to them."""
    problem = Problem.build(fitted.model, data, fitted.problem.solver, penalty=0.0)
    free = np.arange(len(problem.unknowns)) >= problem.unknowns.shared_size
    start = problem.unknowns.start.copy()
    for name, i in problem.unknowns.index.items():
        if i in problem.unknowns.noise_sds:
            known = fitted.problem.unknowns.index.get(name)
            free[i], start[i] = known is None, start[i] if known is None else fitted.point.x[known]
    problem = problem.with_space(free=free)
    if problem.searched.free.any():
        return _as_fit(problem, search(problem, [start]))
    return Fit(problem, start, "evaluated", SearchRecord())


def _as_fit(problem: Problem, found: Found) -> Fit:
    record = SearchRecord(
        found.path, found.optima, found.starts, found.failed_starts, found.failed_solves
    )
    problem = problem.with_latent(found.latent)
    return Fit(problem, found.point.x, found.status, record, known=found.point)


def _hold_out(data: Dataset, holdout: str | Iterable[str]) -> tuple[Dataset, Dataset | None]:
    names = [holdout] if isinstance(holdout, str) else list(holdout)
    if not names:
        return data, None
    apart = data.select(names)
    if len(apart) == len(data):
        raise ValueError("holdout names every experiment. Leave at least one to fit.")
    return data.select(name for name in data.names if name not in apart.names), apart


def _first_order(
    optimizer: Any, steps: int | None, batch_size: int | None, loss: Any, seed: int, tell: Progress
) -> Optimiser:
    from hybridmodels.optimizers import first_order  # imports Optax

    steps = first_order.STEPS if steps is None else steps
    return first_order.FirstOrder(optimizer, steps, batch_size, loss, seed, tell)
