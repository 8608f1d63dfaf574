"""How sure a fit is of the tied constants in any table, and how those of new runs scatter."""

from collections.abc import Iterator

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.data.labels import find_places, read_labels
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.inference.unknowns import local_label
from hybridmodels.models.values import Entry, Values

from .covariance import Covariance
from .covariance_factor import CovarianceFactor
from .mixed_covariance import covariance_root

_LEAST_DOF = 3.0  # of the t that effects are drawn from; fewer would draw absurd constants


def factor_for(
    covariance: Covariance, values: Values, data: Dataset, fitted: np.ndarray
) -> CovarianceFactor:
    """The factor of the covariance, with local blocks for the experiments of `data`.

    `values` are the fit's, with the effects that are to count as known. `fitted` has, for each
    experiment, the fitted one whose own constants it has.
    """
    problem, (shared, cross, local, flat) = covariance.problem, covariance.factor
    factor, ties = (
        CovarianceFactor(shared, cross[fitted], local[fitted], flat[fitted]),
        problem.unknowns.ties,
    )
    if ties is None:
        return factor
    entries, table = [values.local[j] for j in ties.columns], values.local_matrix(data)
    slopes = ties.slopes(table[:, ties.columns])
    for entry, j, scale, slope in zip(entries, ties.columns, ties.scales, slopes.T):
        places = _typical_places(problem.unknowns.index, entry, data)
        factor.cross[:, j] = (slope / scale.slope(covariance.point.x[places]))[:, None] * shared[
            places
        ]
    if covariance.variances is None:
        return factor
    linear = covariance.variances.linear
    population, blocks = linear.population, linear.blocks
    block, slot = _known_effects(covariance, values, data)
    is_known, to_constants = block >= 0, slopes[:, population.random, None] * blocks.adds_to.T
    response = linear.response[block, slot] * is_known[..., None]
    factor.cross[:, population.columns] += to_constants @ response @ shared
    own = linear.covariance[block[..., None], slot[..., None], slot[:, None]]
    own = own * (is_known[..., None] & (block[..., None] == block[:, None]))
    columns = population.columns
    factor.local[:, columns[:, None], columns] = covariance_root(
        to_constants @ own @ to_constants.mT
    )
    return factor


def _typical_places(index: dict[str, int], entry: Entry, data: Dataset) -> np.ndarray:
    per = EXPERIMENT if entry.per_experiment else entry.per
    if per is None:
        return np.full(len(data), index[entry.name])
    known = entry.experiments or entry.labels
    places = find_places(read_labels(data, per), known)
    return np.array([index[local_label(entry.name, known[i])] for i in places])


def _known_effects(covariance: Covariance, values: Values, data: Dataset) -> np.ndarray:
    """The block and the slot of each effect, as `(2, experiments, terms)`; -1 for a new group."""
    population = covariance.problem.mixed
    assert population is not None
    places = population.by_group(np.moveaxis(np.indices(population.blocks.term.shape), 0, -1))
    known = [groups for j in population.columns for groups in values.local[j].known_groups(data)]
    found = [np.where(groups[:, None] >= 0, own[groups], -1) for groups, own in zip(known, places)]
    return np.transpose(found, (2, 1, 0))


def drawn_runs(
    covariance: Covariance, values: Values, data: Dataset, uniform: np.ndarray
) -> Iterator[np.ndarray]:
    """Local values for the experiments of `data`, with every effect drawn that is not known.

    `uniform` has a row of numbers in (0, 1) for each draw, one for each term. As the variances are
    only estimates, effects follow Student's t.
    """
    from scipy.special import ndtr, ndtri, stdtrit

    variances = covariance.variances
    assert variances is not None
    population, variance = variances.linear.population, variances.matrix.diagonal()
    dof = 2 * variance**2 / variances.covariance.diagonal()[: len(variance)]
    sd = np.sqrt(variance)
    normal = ndtri(uniform) @ covariance_root(variances.matrix).T / np.where(sd > 0, sd, 1)
    effects = sd * stdtrit(np.clip(dof, _LEAST_DOF, 1e6), ndtr(normal))
    is_new, known = _known_effects(covariance, values, data)[0] < 0, values.local_matrix(data)
    for row in effects:
        local = known.copy()
        for j, effect in zip(population.columns, ((row * is_new) @ population.blocks.adds_to).T):
            local[:, j] = values.local[j].effect_scale.shifted(known[:, j], effect)
        yield local
