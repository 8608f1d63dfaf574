"""The work behind `Fit.cross_validate`: refit without some experiments, and predict those.

A fold is searched for as the fit was, from the model's own start and prior. From the full fit, it
would keep whatever only the left-out experiments determine.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np

from hybridmodels.data.dataset import counted
from hybridmodels.inference.point import Point, solved
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.subsets import restricted
from hybridmodels.optimizers.descent import COARSE, descend, threads_for
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED, INTERRUPTED
from hybridmodels.optimizers.multistart import Found, search
from hybridmodels.optimizers.refinement import Progress
from hybridmodels.runtime.workers import run_all, share_out
from hybridmodels.simulation.program import Tolerances
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.cross_validation import (
    LINEARISED,
    REFITS,
    CrossValidation,
    inside_intervals,
)
from hybridmodels.uncertainty.information import with_derivatives

from .optimum import has_large_networks
from .searching import FitOptions, optimise

_MOST_FOLDS = 10
_CLEARLY_BETTER = 3.0  # in log-likelihood: odds of 20 to 1
_CHECK_STEPS, _CHECK_TOLERANCE = 15, 0.5  # of the descent that only has to show that
_STEPS = 3  # in a fold of the linearised estimate


class Fold(NamedTuple):
    """As in `CrossValidation`, for the observations that were left out."""

    predicted: np.ndarray
    inside: np.ndarray
    converged: bool
    failure: str | None = None


def check_enough_experiments(count: int) -> None:
    if count < 2:
        raise ValueError(
            "Cross-validation leaves out whole experiments, so it needs 2 or more with "
            f"measurements, and the fit has {counted(count, 'experiment')}. If the table holds "
            "several, name them in a column 'experiment'."
        )


def refitted(
    problem: Problem, x: np.ndarray, options: FitOptions, progress: Progress
) -> CrossValidation:
    """Cross-validate the fit `x`. Over ten experiments are dealt in turn to ten folds."""
    folds = _folds(problem)
    stop = Event()

    def check_stop(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt  # ends a worker's search

    job = partial(_fold, _with_first_prior(problem), x, options)
    if options.optimizer or options.loss:  # users' functions cannot be recognised in a checkpoint
        results = run_all(partial(job, tell=check_stop), folds)
    else:
        results = share_out(job, folds, tell=check_stop)
    try:
        return _joined(problem, REFITS, folds, results, progress)
    finally:
        stop.set()


def stepped(problem: Problem, point: Point) -> CrossValidation:
    """The linearised estimate beside random effects: in each fold, a few steps from the fit."""

    def fold(members: np.ndarray) -> Fold:
        is_left_out = np.isin(problem.observations.experiment, members)
        others = restricted(problem, ~is_left_out)
        found = descend(others, point.x, _coarse(point), steps=_STEPS, tolerance=_CHECK_TOLERANCE)
        if found.point is None:
            return _failed(is_left_out, "The others cannot be solved.")
        return _scored(problem, is_left_out, others, found.point, converged=True)

    folds = _folds(problem)
    return _joined(problem, LINEARISED, folds, run_all(fold, folds), lambda *_: None)


def _folds(problem: Problem) -> list[np.ndarray]:
    measured = np.unique(problem.observations.experiment)
    check_enough_experiments(len(measured))
    return [measured[i::_MOST_FOLDS] for i in range(min(len(measured), _MOST_FOLDS))]


def _joined(
    problem: Problem,
    method: str,
    folds: list[np.ndarray],
    results: Iterable[Fold],
    progress: Progress,
) -> CrossValidation:
    experiment, names = problem.observations.experiment, problem.data.names
    predicted, inside = np.full((2, len(experiment)), np.nan)
    failed, unconverged = {}, []
    with threads_for(problem):
        for done, (members, fold) in enumerate(zip(folds, results), 1):
            own = np.isin(experiment, members)
            predicted[own], inside[own] = fold.predicted, fold.inside
            if fold.failure is not None:
                failed |= {names[e]: fold.failure for e in members}
            elif not fold.converged:
                unconverged += [names[e] for e in members]
            progress("folds", done, len(folds))
    return CrossValidation(problem, method, predicted, inside, len(folds), failed, unconverged)


def _coarse(point: Point) -> Tolerances:
    tolerances = point.prediction.tolerances
    return tolerances._replace(rtol=max(tolerances.rtol, COARSE))


def _with_first_prior(problem: Problem) -> Problem:
    """Without what the evidence of all experiments has made of the prior."""
    latent = problem.latent
    if not latent.is_estimated:
        return problem
    first = latent._replace(precision=latent.usual, widening=np.ones(len(latent.usual)))
    return problem.with_latent(first)


def _fold(
    problem: Problem,
    x: np.ndarray,
    options: FitOptions,
    members: np.ndarray,
    tell: Callable[..., None] = lambda *_: None,
) -> Fold:
    """Fit without the experiments `members`, and predict them. `x` is the full fit."""
    is_left_out = np.isin(problem.observations.experiment, members)
    full_fit = x
    if options.unscaled is not None:  # the weights of the full fit then mean something else
        problem, full_fit = _scaled_to_others(problem, options, members), None
    others = restricted(problem, ~is_left_out).with_observations(exact=None)  # as in a new fit
    try:
        fitted, found = _refit(others, full_fit, options, tell)
    except SolveError as error:
        return _failed(is_left_out, f"The others cannot be fitted. {error}")
    converged = found.status == CONVERGED or options.steps == 0
    return _scored(problem, is_left_out, fitted, found.point, converged)


def _failed(is_left_out: np.ndarray, why: str) -> Fold:
    nothing = np.full(is_left_out.sum(), np.nan)
    return Fold(nothing, nothing, False, why)


def _scored(
    problem: Problem, is_left_out: np.ndarray, fitted: Problem, best: Point, converged: bool
) -> Fold:
    """Predict what `is_left_out`, from the optimum `best` of the others."""
    try:
        left_out, point = _predict(restricted(problem, is_left_out), fitted, best.x)
    except SolveError as error:
        return _failed(is_left_out, str(error))
    inside = np.full(len(point.mean), np.nan)
    if not has_large_networks(problem):
        with suppress(SolveError):  # without derivatives there are no intervals
            covariance = Covariance.at(fitted, best)
            inside = inside_intervals(covariance, left_out, with_derivatives(left_out, point))
    return Fold(point.mean.copy(), inside, converged)


def _scaled_to_others(problem: Problem, options: FitOptions, members: np.ndarray) -> Problem:
    """With learned rates whose ranges, and so priors, owe nothing to the experiments `members`."""
    assert options.unscaled is not None
    (model, visited), data, solver = options.unscaled, problem.data, problem.solver
    others = data.select(np.delete(np.array(data.names, object), members))
    model = Problem.build(model, others, solver, seed=options.seed, visited=visited).model
    whole = Problem.build(model, data, solver, single_bucket=options.batch_size is not None)
    return options.with_prior(whole).with_observations(exact=problem.observations.exact)


def _refit(
    problem: Problem, x: np.ndarray | None, options: FitOptions, tell: Progress
) -> tuple[Problem, Found]:
    """The problem under the prior that its own search chose, and what that search found.

    The full fit `x` is a start only if the search has failed, or has clearly missed the optimum.
    """

    def search_from(start: np.ndarray | None) -> tuple[Problem, Found]:
        marked, found = optimise(problem, options, tell, start, checked=False)
        return _uninterrupted(found).settings_in(marked), found

    try:
        fitted, found = search_from(None)
    except SolveError:
        if x is None:
            raise
        return search_from(x)
    if x is None or options.steps == 0 or options.trains(problem):
        return fitted, found
    tolerances = _coarse(found.point)
    warm = descend(fitted, x, tolerances, steps=_CHECK_STEPS, tolerance=_CHECK_TOLERANCE)
    if warm.point is not None and warm.value < found.point.value - _CLEARLY_BETTER:
        return search_from(warm.point.x)
    return fitted, found


def _predict(left_out: Problem, fitted: Problem, x: np.ndarray) -> tuple[Problem, Point]:
    """The problem `left_out` at the fit `x` of the others, with only its own constants fitted.

    They start from the median of the others'. A noise sd that the others lack is fitted too.
    Random effects are not: only those of a group that the others share are known.
    """
    unknowns, x = left_out.unknowns, x.copy()
    left_out, local = left_out.with_effects_held(x), unknowns.split(x)[1]
    others = np.median(local[np.unique(fitted.observations.experiment)], axis=0)
    local[np.unique(left_out.observations.experiment)] = others
    is_held = np.arange(len(x)) < unknowns.shared_size
    is_held[unknowns.noise_sds] = fitted.sigmas.counts > 0
    if ties := unknowns.ties:  # a label that the others lack
        is_held[np.setdiff1d(ties.typical_at, ties.typical_at[fitted.observations.experiment])] = (
            False
        )
    left_out = left_out.with_latent(fitted.latent).holding(is_held)
    if left_out.searched.free.any():
        return left_out, _uninterrupted(search(left_out, [x])).point
    return left_out, solved(left_out.evaluate(x, derivatives=False))


def _uninterrupted(found: Found) -> Found:
    """A search answers Ctrl-C with its best so far, which is no result for a fold."""
    if found.status == INTERRUPTED:
        raise KeyboardInterrupt
    return found
