"""The objective's term for the data, with its gradient and its Gauss-Newton matrix.

With l_i the negative log-likelihood of observation i, w_i its weight, and J_i and K_i the
sensitivities of its mean and of its sigma:

    value    = sum w_i l_i
    gradient = sum w_i (dl_i/dmean J_i + dl_i/dsigma K_i)
    matrix   = sum w_i (a_i J_i J_i' + b_i K_i K_i'),   a and b as in `likelihood.Derivatives`

Every array may have a first axis over starts, which then share the cost of calling NumPy.
"""

from typing import NamedTuple

import numpy as np

from .arrowhead import Arrowhead
from .likelihood import AnyArray
from .observations import Observations
from .sigmas import Sigmas
from .transforms import ParameterSpace
from .unknowns import Unknowns

_NARROW = 16  # sensitivities; NumPy is slow over rows shorter than this


class DataValue(NamedTuple):
    x: np.ndarray
    """With each free noise sd at its best value."""
    value: AnyArray
    sigma: np.ndarray
    gradient: np.ndarray | None
    """None, like the matrix, for predictions without sensitivities."""
    gauss_newton: Arrowhead | None
    squared_means: AnyArray
    """sum a_i mean_i^2: twice what a relative error of 1 in every mean would add to the value."""


class DataTerm:
    def __init__(
        self, observations: Observations, unknowns: Unknowns, space: ParameterSpace
    ) -> None:
        self.unknowns = unknowns
        self.sigmas = Sigmas(observations, unknowns.noise_sds, space)

    def __call__(
        self,
        x: np.ndarray,
        means: np.ndarray,
        given: np.ndarray | None,
        rtol: float,
        expected: bool = False,
    ) -> DataValue:
        """`means` and the `given` sigmas are as in a `Prediction`."""
        unknowns = self.unknowns
        stated = None if given is None else given[..., 0]
        x, sigmas = self.sigmas.estimate(x, means[..., 0], stated, rtol)
        has_sensitivities = means.shape[-1] > unknowns.model_size + len(unknowns.local_entries)
        sums = _NormalEquations(unknowns, x.shape[:-1]) if has_sensitivities else None
        value = squared_means = 0.0
        for own, chunk in self.sigmas.chunks:
            table, sigma = means[..., own, :], sigmas[..., own]
            mean = np.ascontiguousarray(table[..., 0])
            each = chunk.derivatives(mean, sigma, expected)
            value += chunk.terms(mean, sigma) @ chunk.weight
            squared_means += np.vecdot(each.mean_weight, mean * mean)
            if sums is None:
                continue
            sums.add(chunk, table, chunk.weight * each.by_mean, chunk.weight * each.mean_weight)
            sums.add_noise_sds(*self.sigmas.derivatives(chunk, each))
            if given is not None:
                table = given[..., own, :]
                by_expression = chunk.noise_sd == len(unknowns.noise_sds)
                weight = chunk.weight * (by_expression & (sigma == table[..., 0]))  # not floored
                sums.add(chunk, table, weight * each.by_sigma, weight * each.sigma_weight)
        gradient, matrix = (None, None) if sums is None else sums.result()
        return DataValue(x, value, sigmas, gradient, matrix, squared_means)


class _NormalEquations:
    """The gradient and the Gauss-Newton matrix, as they are summed up."""

    def __init__(self, unknowns: Unknowns, starts: tuple[int, ...]) -> None:
        self.size, self.count = unknowns.model_size, len(unknowns.local_entries)
        self.noise_sds = unknowns.noise_sds
        self.gradient = np.zeros((*starts, unknowns.shared_size))
        self.shared = np.zeros((*starts, unknowns.shared_size, unknowns.shared_size))
        if self.count:
            self.local_gradient = np.zeros((*starts, len(unknowns.experiments), self.count))
            self.local_rows = np.zeros((*self.local_gradient.shape, self.size + self.count))

    def add(
        self, chunk: Observations, table: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> None:
        """Add J' first to the gradient and J' diag(second) J to the matrix; J is in `table`."""
        size, jacobian = self.size, table[..., 1:].mT
        order = "C" if jacobian.shape[-2] < _NARROW else "K"
        scaled = np.multiply(jacobian, np.sqrt(second)[..., None, :], order=order)
        self.gradient[..., :size] += (jacobian[..., :size, :] @ first[..., None])[..., 0]
        self.shared[..., :size, :size] += scaled[..., :size, :] @ scaled[..., :size, :].mT
        if not self.count:
            return
        starts = np.flatnonzero(np.diff(chunk.experiment, prepend=-1))
        experiments = chunk.experiment[starts]
        terms = jacobian[..., size:, :] * first[..., None, :]
        self.local_gradient[..., experiments, :] += np.add.reduceat(terms, starts, -1).mT
        for j in range(self.count):
            products = scaled * scaled[..., size + j, None, :]
            self.local_rows[..., experiments, j, :] += np.add.reduceat(products, starts, -1).mT

    def add_noise_sds(self, gradient: np.ndarray, diagonal: np.ndarray) -> None:
        self.gradient.T[self.noise_sds] += gradient.T
        flat = self.shared.reshape(*self.shared.shape[:-2], -1)
        flat.T[self.noise_sds * (self.shared.shape[-1] + 1)] += diagonal.T

    def result(self) -> tuple[np.ndarray, Arrowhead]:
        if not self.count:
            return self.gradient, Arrowhead(self.shared)
        cross = np.zeros((*self.local_gradient.shape, self.gradient.shape[-1]))
        cross[..., : self.size] = self.local_rows[..., : self.size]
        local_gradient = self.local_gradient.reshape(*self.gradient.shape[:-1], -1)
        matrix = Arrowhead(self.shared, cross, self.local_rows[..., self.size :])
        return np.concatenate([self.gradient, local_gradient], -1), matrix
