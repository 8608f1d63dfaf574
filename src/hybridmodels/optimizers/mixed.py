"""Find the best optimum of a model with random effects, without starting values.

An evaluation of the marginal likelihood costs several solves. So the search first takes all runs to
be alike, which is an ordinary fit. Its best few optima are then the starts.
"""

from collections.abc import Sequence

import numpy as np

from hybridmodels.inference.kinetic_rates import levels_of_positive_rates
from hybridmodels.inference.linear_mixed import noise_columns
from hybridmodels.inference.point import Point
from hybridmodels.inference.population import FIRST_VARIANCE, Population
from hybridmodels.inference.problem import Problem

from .descent import learns
from .levenberg_marquardt import INTERRUPTED, STEPS
from .multistart import Found, search
from .refinement import Progress

_MOST_STARTS = 3
_RIVAL = 0.05  # in log-likelihood for each observation; effects may well make up for so much
_APART = 0.5  # steps, in some constant
_HIDDEN = 3  # times its error in one run: the least size of a constant with a linear effect
_FADED = 0.1  # of a sigma: a constant that never accounts for more starts afresh
_PARALLEL = 1e-6  # the relative gap between two columns of the Jacobian that are one


def search_mixed(
    problem: Problem,
    starts: int | Sequence[np.ndarray] | None = None,
    *,
    steps: int = STEPS,
    seed: int = 0,
    progress: Progress = lambda what, done, total: None,
) -> Found:
    """As `search`. With no `steps`, the constants keep their starts, but the variances are set."""
    population = problem.mixed
    assert population is not None
    alike = search(problem.with_effects_held(), starts, steps=steps, seed=seed, progress=progress)
    places = _distinct(problem, alike.point, alike.optima)
    problem = _with_scales(problem, alike.point)
    problem, places = _without_absorbed(problem, alike.point, places)
    new = population.first + np.flatnonzero([t.effect.variance is None for t in population.terms])
    for x in places:
        x[new] = FIRST_VARIANCE * problem.space.scale[new]
    places = [*places, *_inside(problem, alike.point, places[0])] if steps else places
    if alike.status == INTERRUPTED:
        return search(problem, places[:1], steps=0)._replace(status=INTERRUPTED)
    moved = problem
    if not steps:
        is_set = np.zeros(len(problem.unknowns), bool)
        is_set[problem.unknowns.noise_sds] = is_set[new] = True
        moved = problem.holding(~is_set)
    found = search(moved, places, steps=steps or STEPS, tune=True, windows=False, progress=progress)
    return found._replace(
        space=problem.space,
        starts=alike.starts,
        failed_starts=alike.failed_starts,
        failed_solves=alike.failed_solves + found.failed_solves,
    )


def _distinct(
    problem: Problem, best: Point, optima: Sequence[tuple[float, np.ndarray]]
) -> list[np.ndarray]:
    """The best optimum, and any others apart from it that fit nearly as well; with one noise."""
    space, noise = problem.with_effects_held().searched, _revived_noise(problem, best)
    places, limit = [best.x.copy()], best.value + _RIVAL * len(best.mean)
    unit = np.where(space.free & np.isnan(noise), space.with_known_scales().unit(best.x), np.inf)
    for value, x in () if learns(problem) else optima:
        is_new = all((np.abs(x - other) / unit).max() > _APART for other in places)
        if value < limit and is_new and len(places) < _MOST_STARTS:
            places.append(x.copy())
    return [np.where(np.isnan(noise), x, noise) for x in places]


def _inside(problem: Problem, point: Point, x: np.ndarray) -> list[np.ndarray]:
    """Another start, if a random constant is at an end of its scale, where effects cannot move it.

    There it lies as far inside as a single run could hide, with wide effects.
    """
    population, x = problem.mixed, x.copy()
    assert population is not None
    ties, hidden, moved = population.ties, _hidden(population, point), False
    for i, j in enumerate(population.random):
        scale, places = ties.scales[j], np.unique(ties.typical_at[:, j])
        lower, upper = (0.0 if scale.name == "log" else scale.lower), scale.upper
        margin = min(hidden[j] / _HIDDEN, (upper - lower) / 10)
        inside = np.clip(x[places], lower + margin, upper - margin)
        inside = np.clip(inside, problem.space.lower[places], problem.space.upper[places])
        if (np.abs(inside - x[places]) > margin / 2).any() and problem.space.free[places].all():
            x[places], moved = inside, True
            x[population.first + np.flatnonzero(population.blocks.adds_to[:, i])] = 1.0
    return [ties.with_effects(x, np.zeros(ties.typical_at.shape))] if moved else []


def _hidden(population: Population, point: Point) -> np.ndarray:
    """For each tied constant, a difference between runs that their noise might hide."""
    assert point.gauss_newton.local is not None
    seen = point.gauss_newton.local.diagonal(0, 1, 2).mean(axis=0)[population.ties.columns]
    return _HIDDEN / np.sqrt(np.where(seen > 0, seen, _HIDDEN**2))


def _revived_noise(problem: Problem, point: Point) -> np.ndarray:
    """Starts for the constants in expressions for the noise, and NaN for all other unknowns.

    What differs between runs can crowd out a part of the noise, which might not come back from 0.
    """
    found, given = np.full(len(point.x), np.nan), point.prediction.sigma
    size, start = problem.unknowns.model_size, problem.unknowns.start
    for i in np.flatnonzero(noise_columns(point.prediction)[:size]):
        assert given is not None
        share = np.abs(point.x[i] * given[:, 1 + i] / point.sigma).max()
        found[i] = point.x[i] if share > _FADED else start[i]
    return found


def _with_scales(problem: Problem, point: Point) -> Problem:
    """With the sizes of the noise sds, and those of effects that have their constant's units."""
    population, scale = problem.mixed, problem.space.scale.copy()
    assert population is not None
    ties, noise_sds = population.ties, problem.unknowns.noise_sds
    scale[noise_sds] = point.x[noise_sds]
    sizes = np.maximum(np.abs(point.x[ties.typical_at]).mean(axis=0), _hidden(population, point))
    sizes = np.where([each.name == "linear" for each in ties.scales], sizes, 1.0)
    of_terms, (rows, columns) = (
        population.blocks.adds_to @ sizes[population.random],
        population.pairs,
    )
    scale[population.places] = np.append(of_terms**2, of_terms[rows] / of_terms[columns])
    return problem.with_space(scale=scale)


def _without_absorbed(
    problem: Problem, point: Point, places: list[np.ndarray]
) -> tuple[Problem, list[np.ndarray]]:
    """Hold a random factor at its start, where a constant or a learned rate's level does the same.

    Then `a * r`, with `fit a = 1` and `random a`, makes r the rate of a typical run.
    """
    population, unknowns, jacobian = problem.mixed, problem.unknowns, point.prediction.mean[:, 1:]
    assert population is not None
    size, levels = unknowns.model_size, list(levels_of_positive_rates(problem))
    constants = np.flatnonzero((problem.space.free & ~unknowns.network)[:size]).tolist()
    for rival in (*levels, *constants):
        by_rival = jacobian[:, rival] * (1.0 if rival in levels else point.x[rival])
        for j, column in zip(population.random, population.columns):
            place, *others = np.unique(population.ties.typical_at[:, j])
            by_factor = jacobian[:, size + column] * point.x[place]
            gap = np.linalg.norm(by_factor - by_rival)
            if rival not in levels and (unknowns.guessed[place] or unknowns.start[place] != 1):
                continue  # nothing says that it is a mere factor
            if others or not gap < _PARALLEL * np.linalg.norm(by_factor):
                continue
            start = 1.0 if unknowns.guessed[place] else unknowns.start[place]
            start = np.clip(start, problem.space.lower[place], problem.space.upper[place])
            problem = problem.holding(place)
            for x in places:
                ratio = x[place] / start
                x[rival] = x[rival] + np.log(ratio) if rival in levels else x[rival] * ratio
                x[population.ties.local_at[:, j]] /= ratio
                x[place] = start
    return problem, places
