"""The search for the best fit, with what the noise asks for before and after it."""

from collections.abc import Callable

import numpy as np

from hybridmodels.inference.exact import check_noiseless, with_exact_values
from hybridmodels.inference.point import Failure, Point, solved
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.dose_timing import check_samples_at_doses
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED
from hybridmodels.optimizers.multistart import Found
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty import short_columns
from hybridmodels.uncertainty.information import Information, with_derivatives

Searcher = Callable[[Problem], Found]
Resume = Callable[[Problem, Found], Found]
"""Goes on from where a search ended, or gives that back if no steps are left."""

_SEARCHES = 2  # more after the first; which values are exact seldom changes even once
_ROUNDS = 10  # of weighting and refitting; most fits settle in three
_MOST_UNKNOWNS, _MOST_DERIVATIVES = 1500, 50_000_000  # beyond these, Jacobians no longer pay


def has_large_networks(problem: Problem) -> bool:
    """Whether there are too many weights for Levenberg-Marquardt, or for a covariance."""
    size, count = problem.unknowns.shared_size, len(problem.observations.observed)
    too_many = size > _MOST_UNKNOWNS or size * count > _MOST_DERIVATIVES
    return too_many and problem.has_latent


def _marked_at_start(problem: Problem, derivatives: bool) -> Problem:
    """The problem with the observations marked that the starting values show to have no noise.

    Such are the zeros that the model gives whatever its constants. If it cannot be solved at the
    start, nothing is marked.
    """
    start = problem.unknowns.start
    prediction = problem.predict(start, derivatives=derivatives)
    if isinstance(prediction, Failure):
        return problem
    return with_exact_values(problem, start, prediction)


def find_optimum(
    problem: Problem, search: Searcher, resume: Resume, trains: bool = False, checked: bool = True
) -> tuple[Problem, Found]:
    """Run `search`. Gives the problem with its noiseless observations marked, and the optimum.

    `resume` goes on from where a search ended, should marking have changed the problem.
    A search that `trains` has no Jacobians, and is too slow to repeat where that can be helped.
    With `checked`, rows that the optimum shows to be misread are refused.
    """
    try:
        problem, found = _searched(problem, search, resume, trains)
    except SolveError:
        if checked:
            check_samples_at_doses(problem, problem.unknowns.start)
        raise
    if checked and found.status != INTERRUPTED:
        check_samples_at_doses(problem, found.point.x, found.point.prediction)
        check_noiseless(problem, found.point)
    return problem, found


def _searched(
    problem: Problem, search: Searcher, resume: Resume, trains: bool
) -> tuple[Problem, Found]:
    """Search, mark the observations that have no noise at the optimum, and go on if they changed.

    Those would drive their noise sd to 0. `resume` continues a finished search, and `trains` says
    that the search has no Jacobians.
    """
    if trains or not problem.observations.observed.all():  # zeros could lead the search astray
        problem = _marked_at_start(problem, derivatives=not trains)
    found = search(short_columns.guarded(problem))
    for _ in range(_SEARCHES):
        if found.status == INTERRUPTED:
            break
        marked = with_exact_values(problem, found.point.x, found.point.prediction)
        if marked is problem:
            break
        problem, guarded = marked, short_columns.guarded(marked)
        if problem.observations.sigma_at is not None:
            found = search(guarded)
        else:
            found = _continued(guarded, found, resume(guarded, found))
    if short_columns.may_be_short(problem).any():  # the guard is for the search alone
        found = _continued(problem, found, found)
    return problem, found


def weigh_short_columns(problem: Problem, found: Found, resume: Resume) -> Found:
    """Refit with fair weights for measured columns that have too few values for their noise sd.

    Maximum likelihood could fit such a column exactly, at the others' expense. So it starts with
    next to no weight, and refits by `resume` alternate with new weights until those settle.
    """
    if not short_columns.may_be_short(problem).any():
        return found
    problem, index = problem.with_latent(found.latent), problem.unknowns.noise_sds
    latest = found
    try:
        point = with_derivatives(problem, _scored(problem, found.point))
        short = short_columns.short(Information.at(problem, point, np.ones(len(point.mean))))
        inflation = short_columns.most_inflation(problem, point)
        held_sds = np.full(len(index), np.inf)
        for _ in range(_ROUNDS if short.any() else 0):
            wanted_sds = point.x[index] * np.sqrt(inflation)
            settled = np.abs(wanted_sds / held_sds - 1)[short].max() < short_columns.SETTLED
            if settled or latest.status == INTERRUPTED:
                break
            held_sds = wanted_sds
            x = point.x.copy()
            x[index[short]] = held_sds[short]
            start = latest._replace(point=point._replace(x=x))
            latest = resume(problem.holding(index[short]), start)
            point = with_derivatives(problem, _scored(problem, latest.point))
            inflation = short_columns.inflation_of(problem, point, short)
    except SolveError:  # there are no derivatives here, which the errors will report
        pass
    return _continued(problem, found, latest)


def _scored(problem: Problem, point: Point) -> Point:
    """The same predictions under the objective of `problem`."""
    return solved(problem.score(point.x, point.prediction))


def _continued(problem: Problem, first: Found, last: Found) -> Found:
    """The record of the search `first`, made to end at the point and status of its sequel `last`.

    The objective may have changed in between. So all recorded losses are shifted alike, to end on
    the loss that `problem` gives at that point.
    """
    point = _scored(first.settings_in(problem), last.point)
    shift = point.value - first.point.value
    path = [(value + shift, x) for value, x in first.path]
    optima = [(value + shift, x) for value, x in first.optima]
    if last is not first:
        path[-1:] = [(point.value, point.x)]
    return first._replace(point=point, status=last.status, path=path, optima=optima)
