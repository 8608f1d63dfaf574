"""How sure a fit is of the tied constants in any table, and how those of new runs scatter."""

from collections.abc import Callable, Iterator

import numpy as np

from hybridmodels.inference.forecast import Forecast

from .covariance import Covariance
from .covariance_factor import CovarianceFactor
from .mixed_covariance import covariance_root

_LEAST_DOF = 3.0  # of the t that effects are drawn from; fewer would draw absurd constants


def factor_for(covariance: Covariance, forecast: Forecast) -> CovarianceFactor:
    """The factor of the covariance, with local blocks for the experiments of a forecast."""
    problem, (shared, cross, local, flat) = covariance.problem, covariance.factor
    fitted, ties = forecast.fitted, problem.unknowns.ties
    factor = CovarianceFactor(shared, cross[fitted], local[fitted], flat[fitted])
    if ties is None:
        return factor
    slopes = ties.slopes(forecast.arguments(forecast.x)[1][:, ties.columns])
    for j, scale, slope in zip(ties.columns, ties.scales, slopes.T):
        if forecast.values.local[j].name not in forecast.held:
            places = forecast.places[:, j]
            factor.cross[:, j] = (slope / scale.slope(forecast.x[places]))[:, None] * shared[places]
    if covariance.variances is None:
        return factor
    linear = covariance.variances.linear
    population, blocks = linear.population, linear.blocks
    block, slot = _known_effects(forecast)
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


def knows_effects(covariance: Covariance, forecast: Forecast) -> np.ndarray:
    """For each experiment, whether the fit knows one of its random effects."""
    if covariance.variances is None:
        return np.zeros(len(forecast.columns.data), bool)
    return (_known_effects(forecast)[0] >= 0).any(axis=1)


def _known_effects(forecast: Forecast) -> np.ndarray:
    """The block and the slot of each effect, as `(2, experiments, terms)`; -1 for a new group."""
    population, values, data = forecast.problem.mixed, forecast.values, forecast.columns.data
    assert population is not None
    places = population.by_group(np.moveaxis(np.indices(population.blocks.term.shape), 0, -1))
    known = [groups for j in population.columns for groups in values.local[j].known_groups(data)]
    found = [np.where(groups[:, None] >= 0, own[groups], -1) for groups, own in zip(known, places)]
    return np.transpose(found, (2, 1, 0))


def drawn_runs(covariance: Covariance, forecast: Forecast, count: int) -> Iterator[np.ndarray]:
    """Local values for a forecast's experiments, with every effect drawn that is not known.

    `count` is a power of 2. As the variances are only estimates, effects follow Student's t.
    """
    from scipy.special import ndtr, ndtri, stdtrit
    from scipy.stats import qmc

    variances = covariance.variances
    assert variances is not None
    variance = variances.matrix.diagonal()
    # Sobol's points, moved to the middles of their cells, are far more even than random ones.
    uniform = qmc.Sobol(len(variance), scramble=False).random(count) + 0.5 / count
    dof = 2 * variance**2 / variances.covariance.diagonal()[: len(variance)]
    sd = np.sqrt(variance)
    normal = ndtri(uniform) @ covariance_root(variances.matrix).T / np.where(sd > 0, sd, 1)
    effects = sd * stdtrit(np.clip(dof, _LEAST_DOF, 1e6), ndtr(normal))
    shifted, known = adding_effects(forecast), forecast.arguments(forecast.x)[1]
    return (shifted(known, row) for row in effects)


def adding_effects(forecast: Forecast) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """From local values and an effect for each term, to those with the effects that are new."""
    population, entries = forecast.problem.mixed, forecast.values.local
    assert population is not None
    is_new = _known_effects(forecast)[0] < 0

    def shifted(known: np.ndarray, effects: np.ndarray) -> np.ndarray:
        local = known.copy()
        for j, effect in zip(
            population.columns, ((effects * is_new) @ population.blocks.adds_to).T
        ):
            if entries[j].name not in forecast.held:
                local[:, j] = entries[j].effect_scale.shifted(known[:, j], effect)
        return local

    return shifted
