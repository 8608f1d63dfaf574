"""FOCUS's error level: the least error, in percent, at which a fit passes a chi^2 test.

    level = 100 sqrt(sum (O - P)^2 / chi^2(0.95, n - p)) / mean(O)

O are the means of replicates, without those of a fixed start (FOCUS 2006, Sanco/10058/2005). For
one quantity, p counts the constants that it depends on and no quantity upstream of it does.
"""

import numpy as np

from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem

_SENSED = 1e-6  # of a constant's largest effect on any quantity: less is rounding


def error_levels(problem: Problem, point: Point) -> tuple[dict[str, float | None], float | None]:
    """That of each quantity, and of all together. `point` has derivatives.

    None where no freedom is left, and beside learned rates or random effects, which have no count.
    """
    found: dict[str, float | None] = dict.fromkeys(problem.noise)
    if problem.has_latent or problem.population:
        return found, None
    observations, slopes = problem.observations, np.abs(point.prediction.mean[:, 1:])
    time = problem.data.time[observations.row]
    counts = (time != 0) | slopes.any(axis=1)
    if observations.censored is not None:
        counts &= ~observations.censored
    means = [
        _means(problem, point, counts & (observations.quantity == q)) for q in range(len(found))
    ]
    constants = _constants(problem, slopes)
    for name, own, sensed in zip(problem.noise, means, constants):
        upstream = [other for other in constants if other < sensed]
        found[name] = _level(own, len(sensed.difference(*upstream)))
    return found, _level(np.hstack(means), len(set().union(*constants)))


def _means(problem: Problem, point: Point, chosen: np.ndarray) -> np.ndarray:
    """Two rows: the mean of each set of replicates, and its prediction."""
    observations, mean = problem.observations, point.mean[chosen]
    keys = observations.experiment[chosen], problem.data.time[observations.row[chosen]], mean
    order = np.lexsort(keys[::-1])
    is_new = np.ones(len(mean), bool)
    is_new[1:] = np.diff(np.array(keys)[:, order]).any(axis=0)
    group = np.cumsum(is_new) - 1
    observed = np.bincount(group, observations.observed[chosen][order]) / np.bincount(group)
    return np.array([observed, mean[order][is_new]])


def _constants(problem: Problem, slopes: np.ndarray) -> list[set[int]]:
    """For each quantity, the free unknowns that move it. One that moves none counts for all."""
    unknowns, observations = problem.unknowns, problem.observations
    own = [observations.quantity == q for q in range(len(problem.noise))]
    effects = np.array(
        [
            slopes[each].max(axis=0) / (np.abs(observations.observed[each]).max() or 1.0)
            for each in own
        ]
    )
    is_sensed, size = effects >= _SENSED * effects.max(axis=0), unknowns.model_size
    read = problem.columns.dependencies.solving.union(
        *map(problem.columns.dependencies.measuring, problem.program.layout.outputs[: len(own)])
    )
    names = [e.name for e in problem.values.shared for _ in range(e.value.size)]
    is_free = problem.searched.free[:size] & (
        effects[:, :size].any(axis=0) | np.array([n in read for n in names], bool)
    )
    found = [set(np.flatnonzero(row[:size] & is_free).tolist()) for row in is_sensed]
    for j, entry in enumerate(unknowns.local_entries):
        places = unknowns.in_experiments(entry.name)
        for sensed, each, counts in zip(found, own, is_sensed[:, size + j]):
            sensed.update(places[np.unique(observations.experiment[each])].tolist() * bool(counts))
    return found


def _level(means: np.ndarray, constants: int) -> float | None:
    from scipy.special import chdtri

    observed, predicted = means
    if len(observed) <= constants or not observed.mean() > 0:
        return None
    squares = ((observed - predicted) ** 2).sum()
    return float(100 * np.sqrt(squares / chdtri(len(observed) - constants, 0.05)) / observed.mean())
