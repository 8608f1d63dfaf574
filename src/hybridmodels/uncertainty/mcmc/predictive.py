"""The posterior predictive distribution."""

import numpy as np

from hybridmodels.inference.point import solved
from hybridmodels.inference.problem import Problem


def simulated_data(problem: Problem, mode: np.ndarray, draws: np.ndarray, seed: int) -> np.ndarray:
    """For each of the `draws`, a row of new values for all observations.

    The weights of networks act to first order around the `mode`, as they did in sampling: on the
    logarithm of a mean that has to be positive, and else on the mean itself.
    """
    rng, network = np.random.default_rng(seed), problem.unknowns.network
    size = problem.unknowns.model_size
    held = problem.holding(slice(None))  # so that the noise sds keep their drawn values
    positive = problem.observations.where_family(lambda family: family.positive_mean)
    found = []
    for x in draws:
        point = solved(held.with_effects_held(x).evaluate(np.where(network, mode, x)))
        mean, jacobian = point.mean.copy(), point.prediction.mean[:, 1 : size + 1]
        change = jacobian @ ((x - mode) * network)[:size]
        by_factor = positive & (mean > 0)
        mean[by_factor] *= np.exp(change[by_factor] / mean[by_factor])
        mean[~by_factor] += change[~by_factor]
        found.append(problem.observations.draw(mean, point.sigma, rng))
    return np.array(found)
