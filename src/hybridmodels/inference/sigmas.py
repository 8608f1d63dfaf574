"""The sigma of each observation: from an expression, or a noise sd at its likeliest value.

A noise sd is read by nothing but the noise, so it is profiled out of the objective: for given
means its best value is known, and no optimiser has to move it.
"""

from types import ModuleType

import numpy as np

from .likelihood import FAMILIES, AnyArray, Derivatives
from .observations import Observations
from .transforms import ParameterSpace

FLOOR = 10  # times the solver's error: no sigma is taken to be smaller
_MOST_ITERATIONS, _SETTLED = 500, 1e-11  # of EM, and the relative change at which it ends


def floored(sigma: AnyArray, size: AnyArray, rtol: AnyArray, xp: ModuleType = np) -> AnyArray:
    """The value of an expression as a sigma: at least the floor, and NaN if clearly negative."""
    floor = FLOOR * rtol * size
    return xp.where(sigma < -floor, xp.nan, xp.maximum(sigma, floor))


def likeliest_sd(
    squares: AnyArray, count: AnyArray, lower: AnyArray, upper: AnyArray, xp: ModuleType = np
) -> AnyArray:
    """sqrt(sum of squares / count), within its bounds."""
    return xp.minimum(xp.maximum(xp.sqrt(squares / count), lower), upper)


def has_closed_form(observations: Observations) -> bool:
    """Whether the best value of each noise sd is the root mean square of its residuals."""
    families = (FAMILIES[name] for name, _ in observations.families)
    return observations.censored is None and not any(
        family.has_scale and not family.root_mean_square for family in families
    )


def _in_noise_sds(chunk: Observations, values: np.ndarray) -> np.ndarray:
    """From the scale of each observation's sigma to that of its noise sd."""
    return values if chunk.relative_sigma is None else values / chunk.relative_sigma


class Sigmas:
    """`index` says where the noise sds are among the unknowns. A first axis may run over starts."""

    def __init__(
        self, observations: Observations, index: np.ndarray, space: ParameterSpace
    ) -> None:
        self.observations, self.chunks, self.index = observations, observations.in_chunks(), index
        self.counts = sizes = np.zeros(len(index))
        for _, chunk in self.chunks:
            counted = chunk.weight if chunk.exact is None else chunk.weight * ~chunk.exact
            self.counts = self.counts + self._sums(chunk, counted)
            sizes = sizes + self._sums(chunk, counted * _in_noise_sds(chunk, chunk.size))
        self.sizes = sizes / (self.counts + 1e-300)
        """For each noise sd, the mean of `Observations.size`."""
        self.free = space.free[index] & (self.counts > 0)
        self.bounds = space.lower[index], space.upper[index]
        self.closed_form = has_closed_form(observations)

    def limits(self, rtol: float) -> tuple[np.ndarray, np.ndarray]:
        """The range of each noise sd: its own bounds, and no less than the solver's error."""
        lower, upper = self.bounds
        return np.maximum(lower, FLOOR * rtol * self.sizes), upper

    def estimate(
        self, x: np.ndarray, mean: np.ndarray, given: np.ndarray | None, rtol: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The unknowns with each free noise sd at its best, and the sigma of each observation.

        `given` has the values of expressions. Without a closed form, expectation-maximisation
        finds the best value.
        """
        if given is not None:
            given = floored(given, self.observations.size, rtol)
        held, (lower, upper) = x.take(self.index, -1), self.limits(rtol)

        def best(squares: np.ndarray) -> np.ndarray:
            return np.where(self.free, likeliest_sd(squares, self.counts, lower, upper), held)

        if not len(self.index):
            sd = held
        elif self.closed_form:
            sd = best(self._squares(mean))
        else:
            sd = np.where(self.free, self.sizes, held)
            for _ in range(_MOST_ITERATIONS):
                last = sd
                sd = best(sd**2 * self._expected_squares(mean, sd, given))
                if not (np.abs(sd / last - 1) > _SETTLED).any():
                    break
        x = x.copy()
        x.T[self.index] = sd.T
        return x, self._of_each(self.observations, sd, given)

    def derivatives(self, chunk: Observations, each: Derivatives) -> tuple[np.ndarray, np.ndarray]:
        """What a chunk adds to the gradient and to the Gauss-Newton diagonal of each noise sd."""
        first, second = chunk.weight * each.by_sigma, chunk.weight * each.sigma_weight
        if chunk.relative_sigma is not None:
            first, second = first * chunk.relative_sigma, second * chunk.relative_sigma**2
        return self._sums(chunk, first), self._sums(chunk, second)

    def _of_each(self, chunk: Observations, sd: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        """The sigma of each observation; 1 where its family has none."""
        if not len(self.index):
            return np.ones((*sd.shape[:-1], len(chunk.observed))) if given is None else given
        sigma = sd.take(chunk.noise_sd, -1, mode="clip")
        if chunk.relative_sigma is not None:
            sigma = sigma * chunk.relative_sigma
        return sigma if given is None else np.where(chunk.noise_sd < len(self.index), sigma, given)

    def _sums(self, chunk: Observations, terms: np.ndarray) -> np.ndarray:
        """`terms`, summed over the observations of each noise sd."""
        bins = len(self.index) + 1
        if terms.ndim == 1:
            return np.bincount(chunk.noise_sd, terms, bins)[:-1]
        places = chunk.noise_sd + bins * np.arange(len(terms))[:, None]
        sums = np.bincount(places.ravel(), terms.ravel(), bins * len(terms))
        return sums.reshape(-1, bins)[:, :-1]

    def _squares(self, mean: np.ndarray) -> AnyArray:
        """The sum of squared residuals of each noise sd."""
        total = 0.0
        for own, chunk in self.chunks:
            residuals = _in_noise_sds(chunk, chunk.residuals(mean[..., own]))
            total += self._sums(chunk, chunk.weight * residuals**2)
        return total

    def _expected_squares(self, mean: np.ndarray, sd: np.ndarray, given: AnyArray) -> AnyArray:
        """The sum of 1 - d(term)/d(log sigma), which under normal noise is that of E[z^2]."""
        total = 0.0
        for own, chunk in self.chunks:
            sigma = self._of_each(chunk, sd, None if given is None else given[..., own])
            by_log_sigma = sigma * chunk.derivatives(mean[..., own], sigma).by_sigma
            counted = 1.0 if chunk.exact is None else ~chunk.exact
            total += self._sums(chunk, chunk.weight * np.maximum(counted - by_log_sigma, 0))
        return total
