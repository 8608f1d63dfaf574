"""`hm.fit`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hybridmodels.data import Dataset, read_data
from hybridmodels.data.dataset import listing
from hybridmodels.inference.joint import joined
from hybridmodels.inference.objective_priors import ObjectivePrior, merged
from hybridmodels.inference.point import solved
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.ranges import are_off, guessed_inputs
from hybridmodels.models import Model
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED
from hybridmodels.optimizers.multistart import Found, search
from hybridmodels.optimizers.refinement import Progress
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.runtime.workers import running
from hybridmodels.simulation.calculi import check_fittable
from hybridmodels.solvers import SolveError, Solver
from hybridmodels.uncertainty.extrapolation import Visited

from .arguments import as_solver, check_count
from .folds import check_enough_experiments
from .importing import PetabProblem
from .opening import as_model, opened
from .result import Fit, SearchRecord
from .searching import FitOptions, Unscaled, optimise
from .simulation import simulate

_WORSE = 10.0  # in log-likelihood: more than a smoother rate would lose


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
    cv: bool = False,
    profile: bool = False,
    bootstrap: int | None = None,
    scheduler: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Fit:
    """Estimate a model's constants and predictors from data, by maximum likelihood.

    - `model`, `data`: a `Model` or a model file; anything that `read_data` takes. A fit
      or a PEtab problem brings its own data. A list of pairs `(model, data)` is fitted together,
      and shares the predictors that have the same name.
    - `starts`: how many, or a dict of constants for each. By default, starts are added until
      several agree on the best optimum; a Python model with a network gets one.
    - `steps`: the limit for each start. 0 evaluates the starting values.
    - `shooting`: first fit each experiment in so many intervals with starts of their own. It helps
      with long oscillations.
    - `calculus`, `dt`: `"discrete"` fits the recurrence `x + dt * rate` in place of the ODE.
    - `holdout`: experiments to leave out of the fit, and score apart in `held_out`.
    - `penalty`: hold the weights of learned rates near their starting values, so many times as
      firmly as usual. By default the data set their prior.
    - `optimizer`: any Optax optimiser, in place of Levenberg-Marquardt. Adam is taken unasked for
      very large networks, and with `batch_size` (experiments in each step) or `loss` (a function
      of one predicted and one observed value, whose mean is minimised).
    - `cv`: also call `Fit.cross_validate`, which refits with each experiment left out.
    - `profile`, `bootstrap`: also call `Fit.profile`, or `Fit.bootstrap` with so many resamples.
    - `scheduler`: the address of a Dask scheduler, or a client, to run on its cluster.
    - `checkpoint`: a folder that keeps finished work, from which the same call resumes.
    - `progress`: show a progress bar; by default, if standard error is a terminal.

    The objective priors that a PEtab problem states are applied, which gives the posterior's mode.

    Ctrl-C returns the best fit so far. If no start can be solved, `SolveError` is raised.
    """
    check_fittable(calculus)
    parts = []
    if isinstance(model, list):
        solver, pairs = as_solver(None, solver, calculus, dt), _pairs(model, data)
        parts = [part for part, _ in pairs]
        model, data = joined([_model_and_table(*pair) for pair in pairs], solver, seed)
    subject = opened(model)
    solver = as_solver(subject, solver, calculus, dt)
    petab = subject if isinstance(subject, PetabProblem) else None
    model, table = _model_and_table(subject, data)
    priors = merged([*map(_objective_priors, parts or [subject])])
    if petab and steps == 0:
        model = petab.at_nominal_values()
    check_count("bootstrap", bootstrap, 2)
    options = FitOptions(
        starts, steps, shooting, seed, penalty, optimizer, batch_size, loss, petab is not None
    )

    table, left_out = _hold_out(table, holdout)

    def fitted(tell: Progress, visited: Visited | None = None) -> Fit:
        problem = Problem.build(
            model,
            table,
            solver,
            seed=seed,
            single_bucket=batch_size is not None,
            start_priors=petab.start_priors if petab else None,
            objective_priors=priors,
            visited=visited,
        )
        options.check_suits(problem)
        if cv:
            check_enough_experiments(len(np.unique(problem.observations.experiment)))
        result = _as_fit(*optimise(options.with_prior(problem), options, tell))
        is_unscaled = model.equations and model.equations.learned.keys() - model.predictors.keys()
        unscaled = Unscaled(model, visited) if is_unscaled else None
        return replace(result, options=replace(options, unscaled=unscaled))

    with running(scheduler, checkpoint), progress_bar(progress) as tell:
        try:
            result = fitted(tell)
        except SolveError:
            _check_settled(model, table, solver)
            raise
        guessed = guessed_inputs(model, result.problem)
        if guessed and steps != 0 and result.status != INTERRUPTED:
            with suppress(SolveError):  # the first fit stands
                if are_off(guessed, result.visited):
                    again = fitted(tell, {k: x for k, x in result.visited.items() if k in guessed})
                    is_as_good = again.log_likelihood > result.log_likelihood - _WORSE
                    if again.status == INTERRUPTED:
                        again = replace(result, status=INTERRUPTED)
                    result = again if is_as_good or again.status == INTERRUPTED else result

    where = {"scheduler": scheduler, "checkpoint": checkpoint, "progress": progress}
    if cv and result.status != INTERRUPTED:
        result = result.cross_validate(**where)
    if profile and result.status != INTERRUPTED:
        result = result.profile(**where)
    if bootstrap and result.status != INTERRUPTED:
        result = result.bootstrap(bootstrap, seed=seed, **where)
    return result if left_out is None else _with_held_out(result, left_out)


def _pairs(given: list[Any], data: Any) -> list[tuple[Any, Any]]:
    """The models, with their files opened, and their data."""
    are_pairs = all(isinstance(x, tuple | list) and len(x) == 2 for x in given)
    if data is not None or not given or not are_pairs:
        raise ValueError(
            "To fit models together, give each its data: fit([(model_a, data_a), (model_b, "
            "data_b)]). To choose among rivals, use compare."
        )
    return [(opened(model), table) for model, table in given]


def _objective_priors(subject: Any) -> Mapping[str, ObjectivePrior] | None:
    own = subject.problem if isinstance(subject, Fit) else subject
    return own.objective_priors if isinstance(own, Problem | PetabProblem) else None


def _check_settled(model: Model, table: Dataset, solver: Solver) -> None:
    """Raise a better error, if a model from PEtab has failed for want of a value at time inf."""
    from hybridmodels.formats.petab.settling import unsettled_flags

    flags = unsettled_flags(model.equations.definitions if model.equations else ())
    if not flags:
        return
    try:
        simulated = simulate(model, table, solver=solver)
    except SolveError:
        return
    if failed := [name for name, flag in flags.items() if simulated[flag].any()]:
        raise SolveError(
            f"At the starting values, {listing(failed)} has reached no steady state by t = "
            f"{table.time.max():g}, which stands for time inf: it still moves, or a timed change "
            "is yet to come. Look for a very slow process or one that never ends, or give a "
            "finite time in place of inf."
        ) from None


def _model_and_table(subject: Any, data: Any) -> tuple[Model, Dataset]:
    """What to fit to what. Without `data`, a fit or a PEtab problem gives its own."""
    if data is None and isinstance(subject, Fit | PetabProblem):
        data = subject.data
    elif data is None:
        raise ValueError("There are no data to fit. Pass a table, or a PEtab problem as the model.")
    model = as_model(subject)
    return model, read_data(data, timeless=model.timeless)


def _hold_out(data: Dataset, holdout: str | Iterable[str]) -> tuple[Dataset, Dataset | None]:
    """The experiments to fit, and those named in `holdout` if there are any."""
    names = [holdout] if isinstance(holdout, str) else list(holdout)
    if not names:
        return data, None
    apart = data.select(names)
    if len(apart) == len(data):
        raise ValueError("holdout names every experiment. Leave at least one to fit.")
    return data.select(name for name in data.names if name not in apart.names), apart


def _as_fit(problem: Problem, found: Found) -> Fit:
    """The result of a search as a `Fit`, with the record of how it was found."""
    record = SearchRecord(
        found.path, found.optima, found.starts, found.failed_starts, found.failed_solves
    )
    return Fit(found.settings_in(problem), found.point.x, found.status, record, known=found.point)


def _with_held_out(fitted: Fit, data: Dataset) -> Fit:
    """The fit with its score on `data`, or with a warning if it cannot be solved there."""
    try:
        return replace(fitted, held_out=_on_other_experiments(fitted, data))
    except SolveError as error:
        note = f"The fit cannot predict what was held out, {listing(data.names)}. {error}"
        return replace(fitted, problem=fitted.problem.with_note(note))


def _on_other_experiments(fitted: Fit, data: Dataset) -> Fit:
    """The fitted model on `data`. Only what the fit has no value for is fitted to them."""
    problem = Problem.build(fitted.model, data, fitted.solver).with_penalty(0.0).with_effects_held()
    unknowns, known = problem.unknowns, fitted.problem.unknowns.index
    # Free are the constants of new experiments and labels, and the noise sds of new quantities.
    free, start = np.zeros(len(unknowns), bool), unknowns.start.copy()
    for label, i in unknowns.index.items():
        free[i] = label not in known
        if label in known and i in unknowns.noise_sds:
            start[i] = fitted.point.x[known[label]]
    problem = problem.with_space(free=free)
    if problem.searched.free.any():
        return _as_fit(problem, search(problem, [start]))
    point = solved(problem.evaluate(start, derivatives=False))
    return Fit(problem, start, "evaluated", SearchRecord(), known=point)
