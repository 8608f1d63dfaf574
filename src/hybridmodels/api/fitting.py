"""`hm.fit`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hybridmodels.data import Dataset, read_data
from hybridmodels.data.dataset import listing
from hybridmodels.inference.problem import Problem, solved
from hybridmodels.inference.ranges import are_off, guessed_inputs
from hybridmodels.models import Model
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED, STEP_LIMIT, STEPS
from hybridmodels.optimizers.multistart import Found, Optimiser, Progress, search
from hybridmodels.optimizers.shooting import shoot
from hybridmodels.optimizers.starts import named_start, scatter
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.runtime.workers import running
from hybridmodels.simulation.calculi import check_fittable
from hybridmodels.solvers import SolveError, Solver
from hybridmodels.uncertainty.extrapolation import Visited

from .arguments import as_solver, check_count
from .importing import PetabProblem
from .opening import as_model, opened
from .optimum import find_optimum, has_large_networks, weigh_short_columns
from .result import Fit, SearchRecord

_SHOOTING_STARTS = 8  # if some constant has no start of the user's: one round of a multistart

_Starts = int | list[np.ndarray] | None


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
    - `penalty`: hold the weights of learned rates near their starting values, so many times as
      firmly as usual. By default the data set their prior.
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
    subject = opened(model)
    solver = as_solver(subject, solver, calculus, dt)
    petab = subject if isinstance(subject, PetabProblem) else None
    model, table = _model_and_table(subject, data)
    check_count("bootstrap", bootstrap, 2)
    options = _FitOptions(starts, steps, shooting, seed, penalty, optimizer, batch_size, loss)

    table, left_out = _hold_out(table, holdout)

    def fitted(tell: Progress, visited: Visited | None = None) -> Fit:
        problem = Problem.build(
            model,
            table,
            solver,
            seed=seed,
            single_bucket=batch_size is not None,
            start_priors=petab.start_priors if petab else None,
            visited=visited,
        )
        options.check_suits(problem)
        problem = options.with_prior(problem)
        first = (
            [named_start(problem, each) for each in starts]
            if isinstance(starts, Sequence)
            else starts
        )
        return _as_fit(*_optimise(problem, first, options, tell, is_petab=petab is not None))

    with running(scheduler, checkpoint), progress_bar(progress) as tell:
        result = fitted(tell)
        guessed = guessed_inputs(model, result.problem)
        if guessed and steps != 0 and result.status != INTERRUPTED:
            with suppress(SolveError):  # the first fit stands
                if are_off(guessed, result.visited):
                    result = fitted(tell, {k: x for k, x in result.visited.items() if k in guessed})

    where = {"scheduler": scheduler, "checkpoint": checkpoint, "progress": progress}
    if profile and result.status != INTERRUPTED:
        result = result.profile(**where)
    if bootstrap and result.status != INTERRUPTED:
        result = result.bootstrap(bootstrap, seed=seed, **where)
    return result if left_out is None else _with_held_out(result, left_out)


@dataclass(frozen=True)
class _FitOptions:
    """The arguments of `fit` that say how to search, checked."""

    starts: int | Sequence[Mapping[str, float]] | None
    steps: int | None
    shooting: int | None
    seed: int
    penalty: float | None
    optimizer: Any
    batch_size: int | None
    loss: Callable[[Any, Any], Any] | None

    def __post_init__(self) -> None:
        check_count("steps", self.steps, 0)
        check_count("shooting", self.shooting, 1)
        check_count("seed", self.seed, 0)
        check_count("batch_size", self.batch_size, 1)
        starts = len(self.starts) if isinstance(self.starts, Sequence) else self.starts
        check_count("starts", starts, 1)
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise ValueError("optimizer must be an Optax optimiser, such as optax.adam(1e-2).")
        if self.penalty is not None and not 0 <= self.penalty < np.inf:
            raise ValueError(f"penalty must be 0 or more; got {self.penalty}.")

    def with_prior(self, problem: Problem) -> Problem:
        """The problem with the prior on weights that these options ask for."""
        if not problem.has_latent:
            return problem
        if self.penalty is not None or self.loss is not None:
            return problem.with_penalty(self.penalty or 0.0)  # we cannot know the units of a loss
        if self._trains(problem):  # there is no evidence without Jacobians, so err on the wide side
            latent = problem.latent
            return problem.with_latent(latent.fixed(latent.usual * np.exp(-2 * latent.spread)))
        return problem

    def _trains(self, problem: Problem) -> bool:
        return bool(self.optimizer or self.batch_size or self.loss or has_large_networks(problem))

    @property
    def shoots(self) -> bool:
        return self.shooting is not None and self.shooting > 1 and self.steps != 0

    def check_suits(self, problem: Problem) -> None:
        """Refuse options that this problem cannot take, and a fit with nothing to move."""
        if self.shoots and not problem.model.states:
            raise ValueError("The model has no states, so there is nothing for shooting to cut.")
        if self.shoots and has_large_networks(problem):
            raise ValueError(
                "Shooting needs Jacobians, and this network is too large. Leave it out."
            )
        if self.loss is not None and problem.observations.below is not None:
            raise ValueError("A custom loss cannot weigh values below a limit. Use a noise model.")
        if not problem.searched.free.any() and self.steps != 0:
            raise ValueError(
                "The model has nothing to fit. Declare constants with 'fit k', or in Python as "
                "hm.Parameter; plain numbers stay fixed. To score the model as it is, use steps=0."
            )

    def first_order(self, problem: Problem, tell: Progress) -> Optimiser | None:
        """The Optax optimiser to use, or None for Levenberg-Marquardt."""
        if self.steps == 0 or not self._trains(problem):
            return None
        from hybridmodels.optimizers.first_order import STEPS, FirstOrder  # imports Optax

        steps = STEPS if self.steps is None else self.steps
        return FirstOrder(self.optimizer, steps, self.batch_size, self.loss, self.seed, tell)


def _model_and_table(subject: Any, data: Any) -> tuple[Model, Dataset]:
    """What to fit to what. Without `data`, a fit or a PEtab problem gives its own."""
    if isinstance(subject, PetabProblem):
        data = subject.table_to_fit(data)
    elif data is None and isinstance(subject, Fit):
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


def _shoot_each(
    problem: Problem, places: list[np.ndarray], options: _FitOptions, tell: Progress
) -> None:
    """Move each of `places` to where multiple shooting ends. On Ctrl-C they stay where they are."""
    assert options.shooting is not None
    others = ()
    if problem.unknowns.guessed.any() and not isinstance(options.starts, Sequence):
        others = scatter(problem, _SHOOTING_STARTS - 1, np.random.default_rng(options.seed))
    stages = 0
    for i, start in enumerate(list(places)):
        for place in shoot(problem, start, options.shooting, others):
            places[i] = place
            stages += 1
            tell("stages of shooting", stages, None)


def _optimise(
    problem: Problem, starts: _Starts, options: _FitOptions, tell: Progress, is_petab: bool
) -> tuple[Problem, Found]:
    """Search for the best fit. Gives the problem with noiseless values marked, and what was found.

    `tell` is told of progress. A PEtab problem is searched just as it is stated.
    """
    steps, seed = options.steps, options.seed
    first_order, is_large = options.first_order(problem, tell), has_large_networks(problem)

    if options.shoots:
        places = starts if isinstance(starts, list) else [problem.unknowns.start]
        try:
            _shoot_each(problem, places, options, tell)
        except KeyboardInterrupt:
            return problem, search(problem, places, steps=0)._replace(status=INTERRUPTED)
        if places is not starts:
            problem = problem.with_start(places[0])

    def run(problem: Problem, starts: _Starts, tune: bool) -> Found:
        """One search from `starts`; with `tune`, it also sets the prior on weights."""
        if first_order is not None:
            return search(problem, starts, seed=seed, optimiser=first_order)
        limit = STEPS if steps is None else steps
        return search(problem, starts, steps=limit, seed=seed, tune=tune, progress=tell)

    def afresh(problem: Problem) -> Found:
        return run(problem, starts, tune=True)

    def resume(problem: Problem, found: Found) -> Found:
        """Go on from where `found` ended, unless the steps are used up or it would be slow."""
        out_of_steps = steps == 0 or (found.status == STEP_LIMIT and first_order is None)
        if out_of_steps or options.loss or is_large:
            return found
        return run(problem.with_latent(found.latent), [found.point.x], tune=False)

    if is_petab:  # its likelihood is defined for us, with every row
        return problem, afresh(_with_stated_noise(problem) if steps == 0 else problem)
    has_jacobian = steps != 0 and not is_large  # at an optimum
    problem, found = find_optimum(
        problem, afresh, resume, trains=first_order is not None, checked=has_jacobian
    )
    return problem, weigh_short_columns(problem, found, resume) if has_jacobian else found


def _with_stated_noise(problem: Problem) -> Problem:
    """Hold the noise sds at PEtab's nominal values, where a fit would set them to their best."""
    noise_sds = problem.unknowns.noise_sds
    return problem.holding(noise_sds[problem.unknowns.stated[noise_sds]])


def _as_fit(problem: Problem, found: Found) -> Fit:
    """The result of a search as a `Fit`, with the record of how it was found."""
    record = SearchRecord(
        found.path, found.optima, found.starts, found.failed_starts, found.failed_solves
    )
    problem = problem.with_latent(found.latent)
    return Fit(problem, found.point.x, found.status, record, known=found.point)


def _with_held_out(fitted: Fit, data: Dataset) -> Fit:
    """The fit with its score on `data`, or with a warning if it cannot be solved there."""
    try:
        return replace(fitted, held_out=_on_other_experiments(fitted, data))
    except SolveError as error:
        note = f"The fit cannot predict what was held out, {listing(data.names)}. {error}"
        return replace(fitted, problem=fitted.problem.with_note(note))


def _on_other_experiments(fitted: Fit, data: Dataset) -> Fit:
    """The fitted model on `data`. Only what the fit has no value for is fitted to them."""
    problem = Problem.build(fitted.model, data, fitted.solver).with_penalty(0.0)
    unknowns, known = problem.unknowns, fitted.problem.unknowns.index
    # Free are the new experiments' own constants, and the noise sds of newly measured quantities.
    free = np.arange(len(unknowns)) >= unknowns.shared_size
    start = unknowns.start.copy()
    for label, i in unknowns.index.items():
        if i in unknowns.noise_sds:
            free[i] = label not in known
            if label in known:
                start[i] = fitted.point.x[known[label]]
    problem = problem.with_space(free=free)
    if problem.searched.free.any():
        return _as_fit(problem, search(problem, [start]))
    point = solved(problem.evaluate(start, derivatives=False))
    return Fit(problem, start, "evaluated", SearchRecord(), known=point)
