"""The noise that `discover` assumes unless told: a variance `a^2 + (b x)^2` in each column."""

import numpy as np

from hybridmodels.discovery.search.ranking import FLOOR
from hybridmodels.inference.observations import Observations
from hybridmodels.inference.sigmas import Sigmas
from hybridmodels.inference.transforms import ParameterSpace

_CONSTANT_SHARES = np.array([1.0, 0.5, 0.1, 1e-2, 1e-3, 1e-4, 1e-5])[:, None]
"""The values of a^2 / (a^2 + (b size)^2) that are tried."""
_SECOND_CONSTANT = 2.0  # nats for b, about what BIC charges at 50 values
_ROUNDING = 1e-15  # as a relative error; it keeps the sigma of an exact fit above 0


def as_normal(observations: Observations) -> Observations:
    """The observations under normal noise, with a noise sd for each quantity."""
    families = (("normal", slice(None)),)
    return observations._replace(families=families, noise_sd=observations.quantity)


def likeliest_sigmas(observations: Observations, mean: np.ndarray) -> tuple[np.ndarray, float]:
    """The sigma of each value, and the cost in nats of the columns that need `b`.

    The observations must be `as_normal`. No sigma is below `FLOOR` times its column's size.
    """
    quantity, count = observations.quantity, observations.quantity.max() + 1
    shapes = np.sqrt(_CONSTANT_SHARES + (1 - _CONSTANT_SHARES) * (mean / observations.size) ** 2)
    each_shape = Sigmas(
        observations._replace(relative_sigma=shapes),
        np.arange(count),
        ParameterSpace.unbounded(count),
    )
    means = np.broadcast_to(mean, shapes.shape)
    _, sigmas = each_shape.estimate(np.ones((len(shapes), count)), means, None, _ROUNDING)
    sigmas = np.sqrt(sigmas**2 + (FLOOR * observations.size) ** 2)
    totals = observations.terms(mean, sigmas) @ (quantity[:, None] == np.arange(count))
    totals[1:] += _SECOND_CONSTANT
    best = totals.argmin(axis=0)
    cost = _SECOND_CONSTANT * int(np.count_nonzero(best))
    return sigmas[best[quantity], np.arange(len(mean))], cost
