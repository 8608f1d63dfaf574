"""The spread of the noise in each cell, with estimated deviations at their best values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .likelihood import Derivatives, derivatives, residual
from .observations import Observations
from .transforms import ParameterSpace

FLOOR = 10  # times the solver's error: no spread is taken to be smaller


def each_family(
    function: Callable[..., Any],
    cells: Observations,
    mean: np.ndarray,
    sigma: np.ndarray,
    *more: Any,
) -> Any:
    """Apply a function of `likelihood` to the cells of each noise family, and join the results."""
    if len(cells.families) == 1:
        return function(cells.families[0][0], cells.observed, mean, sigma, cells.below, *more)
    found = None
    for family, own in cells.families:
        below = None if cells.below is None else cells.below[own]
        own_values = cells.observed[own], mean[..., own], sigma[..., own]
        part = np.array(function(family, *own_values, below, *more))
        found = np.empty((*part.shape[:-1], mean.shape[-1])) if found is None else found
        found[..., own] = part
    return found


def _squares(family: str, observed: np.ndarray, mean: np.ndarray, sigma: Any, below: Any) -> Any:
    return residual(family, observed, mean) ** 2


def has_closed_form(cells: Observations) -> bool:
    """Whether the best value of each deviation is the root mean square of its residuals."""
    return cells.below is None and all(family != "laplace" for family, _ in cells.families)


class Sigmas:
    """`index` says where the deviations are among the unknowns. A first axis runs over starts."""

    def __init__(
        self,
        cells: Observations,
        parts: list[tuple[slice, Observations]],
        index: np.ndarray,
        space: ParameterSpace,
    ) -> None:
        self.cells, self.parts, self.index = cells, parts, index
        self.counts = sizes = np.zeros(len(index))
        for _, part in parts:
            counted = part.weight if part.exact is None else part.weight * ~part.exact
            self.counts = self.counts + self._sums(part, counted)
            sizes = sizes + self._sums(part, counted * part.size)
        self.sizes = sizes / (self.counts + 1e-300)
        self.free = space.free[index] & (self.counts > 0)
        self.bounds = space.lower[index], space.upper[index]
        self.closed_form = has_closed_form(cells)

    def _sums(self, cells: Observations, terms: np.ndarray) -> np.ndarray:
        """Over the cells of each deviation."""
        bins = len(self.index) + 1
        if terms.ndim == 1:
            return np.bincount(cells.noise_sd, terms, bins)[:-1]
        places = cells.noise_sd + bins * np.arange(len(terms))[:, None]
        return np.bincount(places.ravel(), terms.ravel(), bins * len(terms)).reshape(-1, bins)[
            :, :-1
        ]

    def _sigma(self, cells: Observations, sd: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        if not len(self.index):
            return np.ones((*sd.shape[:-1], len(cells.observed))) if given is None else given
        sigma = sd.take(cells.noise_sd, -1, mode="clip")
        if given is None:
            return sigma
        return np.where(cells.noise_sd < len(self.index), sigma, given)

    def limits(self, rtol: float) -> tuple[np.ndarray, np.ndarray]:
        """The range of each deviation: its own bounds, and no less than the solver's error."""
        lower, upper = self.bounds
        return np.maximum(lower, FLOOR * rtol * self.sizes), upper

    def settle(
        self, x: np.ndarray, mean: np.ndarray, given: np.ndarray | None, rtol: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The unknowns with the best free deviations, and the spreads; `given` by expressions.

        Each deviation is rescaled by its residuals: once, or with censored cells by EM iterations.
        """
        lower, upper = self.limits(rtol)
        if given is not None:
            floor = FLOOR * rtol * self.cells.size
            given = np.where(given < -floor, np.nan, np.maximum(given, floor))
        held = x.take(self.index, -1)

        def bounded(squares: np.ndarray) -> np.ndarray:
            best = np.minimum(np.maximum(np.sqrt(squares / self.counts), lower), upper)
            return np.where(self.free, best, held)

        if not len(self.index):
            sd = held
        elif self.closed_form:
            sd = bounded(self._squares(mean))
        else:
            sd = np.where(self.free, self.sizes, held)
            for _ in range(500):
                sd, last = bounded(sd**2 * self._expected(mean, sd, given)), sd
                if not (np.abs(sd / last - 1) > 1e-11).any():
                    break
        x = x.copy()
        x.T[self.index] = sd.T
        return x, self._sigma(self.cells, sd, given)

    def _squares(self, mean: np.ndarray) -> Any:
        """Of the residuals, summed for each deviation."""
        total = 0.0
        for own, cells in self.parts:
            squares = each_family(_squares, cells, mean[..., own], cells.size)
            total += self._sums(cells, cells.weight * squares)
        return total

    def _expected(self, mean: np.ndarray, sd: np.ndarray, given: np.ndarray | None) -> Any:
        """What takes their place under other noise, in units of `sd`."""
        total = 0.0
        for own, cells in self.parts:
            sigma = self._sigma(cells, sd, None if given is None else given[..., own])
            stretch = each_family(derivatives, cells, mean[..., own], sigma)[1]
            total += self._sums(cells, cells.weight * np.maximum(1 - sigma * stretch, 0))
        return total

    def derivatives(self, cells: Observations, slope: Derivatives) -> tuple[np.ndarray, np.ndarray]:
        """What these cells add to the gradient and to the curvature along each deviation."""
        pull, bend = cells.weight * slope.by_sigma, cells.weight * slope.sigma_weight
        return self._sums(cells, pull), self._sums(cells, bend)
