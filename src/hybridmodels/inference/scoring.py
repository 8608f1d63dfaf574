"""Compare predictions with the data: the misfit, its gradient and its Gauss-Newton curvature.

Every array may have a first axis over starts, which then share the cost of calling NumPy.
"""

from typing import Any, NamedTuple

import numpy as np

from .arrowhead import Arrowhead
from .likelihood import Derivatives, derivatives, negative_log_likelihood
from .observations import Observations, in_parts
from .sigmas import Sigmas, each_family
from .transforms import ParameterSpace
from .unknowns import Unknowns


class Score(NamedTuple):
    x: np.ndarray
    """With the free deviations at their best values."""
    negative_log_likelihood: Any
    sigma: np.ndarray
    gradient: Any  # None, like the curvature, for predictions without derivatives
    gauss_newton: Any
    sensitivity: Any
    """Twice the misfit that a relative shift of 1 in every prediction would add."""


class Scorer:
    def __init__(self, cells: Observations, unknowns: Unknowns, space: ParameterSpace) -> None:
        self.unknowns, self.parts = unknowns, in_parts(cells)
        self.diagonal = unknowns.noise_sds * (unknowns.shared_size + 1)
        self.sigmas = Sigmas(cells, self.parts, unknowns.noise_sds, space)

    def __call__(
        self, x: np.ndarray, means: np.ndarray, given: np.ndarray | None, rtol: float,
        expected: bool = False,
    ) -> Score:  # fmt: skip
        """`means` and the `given` spreads are as in a `Prediction`."""
        unknowns, lead = self.unknowns, x.shape[:-1]
        size, index, count = unknowns.model_size, unknowns.noise_sds, len(unknowns.local_entries)
        stated = None if given is None else given[..., 0]
        x, sigmas = self.sigmas.settle(x, means[..., 0], stated, rtol)
        total = sensitivity = pull = bend = 0.0
        sums = _Sums(unknowns, lead) if means.shape[-1] > size + count else None
        for own, cells in self.parts:
            table, sigma = means[..., own, :], sigmas[..., own]
            mean = np.ascontiguousarray(table[..., 0])
            slope = Derivatives(*each_family(derivatives, cells, mean, sigma, expected))
            terms = each_family(negative_log_likelihood, cells, mean, sigma)
            if cells.exact is not None:
                terms, slope = _without_scale(cells, cells.exact, sigma, terms, slope)
            total += terms @ cells.weight
            sensitivity += np.vecdot(slope.mean_weight, mean * mean)
            if sums is None:
                continue
            sums.add(cells, table, cells.weight * slope.by_mean, cells.weight * slope.mean_weight)
            if given is not None:
                table = given[..., own, :]
                weight = cells.weight * ((sigma == table[..., 0]) & (cells.noise_sd == len(index)))
                sums.add(cells, table, weight * slope.by_sigma, weight * slope.sigma_weight)
            first, second = self.sigmas.derivatives(cells, slope)
            pull, bend = pull + first, bend + second
        if sums is None:
            return Score(x, total, sigmas, None, None, sensitivity)
        sums.gradient.T[index] = pull.T  # pyright: ignore[reportAttributeAccessIssue]
        sums.shared.reshape(*lead, -1).T[self.diagonal] = bend.T  # pyright: ignore[reportAttributeAccessIssue]
        return Score(x, total, sigmas, *sums.result(), sensitivity)


def _without_scale(
    cells: Observations, exact: np.ndarray, sigma: np.ndarray, terms: np.ndarray, slope: Derivatives
) -> tuple[np.ndarray, Derivatives]:
    """An exact value costs only what it costs to miss it, and so rewards no small spread."""
    hit = each_family(
        negative_log_likelihood, cells, np.broadcast_to(cells.observed, sigma.shape), sigma
    )
    return terms - np.where(exact, hit, 0.0), slope._replace(
        by_sigma=slope.by_sigma - exact / sigma, sigma_weight=slope.sigma_weight * ~exact
    )


class _Sums:
    """The gradient and the curvature, as they grow."""

    def __init__(self, unknowns: Unknowns, lead: tuple[int, ...]) -> None:
        self.size, self.count = unknowns.model_size, len(unknowns.local_entries)
        self.gradient = np.zeros((*lead, unknowns.shared_size))
        self.shared = np.zeros((*lead, unknowns.shared_size, unknowns.shared_size))
        if self.count:
            self.local = np.zeros((*lead, len(unknowns.experiments), self.count))
            self.blocks = np.zeros((*self.local.shape, self.size + self.count))

    def add(
        self, cells: Observations, table: np.ndarray, pull: np.ndarray, bend: np.ndarray
    ) -> None:
        size, jacobian = self.size, table[..., 1:].mT
        # NumPy is slow over short rows, so a narrow table is turned round.
        order = "C" if jacobian.shape[-2] < 16 else "K"
        scaled = np.multiply(jacobian, np.sqrt(bend)[..., None, :], order=order)
        self.gradient[..., :size] += (jacobian[..., :size, :] @ pull[..., None])[..., 0]
        self.shared[..., :size, :size] += scaled[..., :size, :] @ scaled[..., :size, :].mT
        if not self.count:
            return
        starts = np.flatnonzero(np.diff(cells.experiment, prepend=-1))
        own = cells.experiment[starts]
        pulls = jacobian[..., size:, :] * pull[..., None, :]
        self.local[..., own, :] += np.add.reduceat(pulls, starts, -1).mT
        for j in range(self.count):
            products = scaled * scaled[..., size + j, None, :]
            self.blocks[..., own, j, :] += np.add.reduceat(products, starts, -1).mT

    def result(self) -> tuple[np.ndarray, Arrowhead]:
        if not self.count:
            return self.gradient, Arrowhead(self.shared)
        cross = np.zeros((*self.local.shape, self.gradient.shape[-1]))
        cross[..., : self.size] = self.blocks[..., : self.size]
        local = self.local.reshape(*self.gradient.shape[:-1], -1)
        gauss_newton = Arrowhead(self.shared, cross, self.blocks[..., self.size :])
        return np.concatenate([self.gradient, local], -1), gauss_newton
