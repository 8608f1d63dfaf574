"""The spread of the noise in each cell, with estimated deviations at their best values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .cells import Cells
from .likelihood import Slopes, residual, slopes
from .space import Space

FLOOR = 10  # times the solver's error: no spread is taken to be smaller


def each_family(
    function: Callable[..., Any], cells: Cells, mean: np.ndarray, spread: np.ndarray, *more: Any
) -> Any:
    """Apply a function of `likelihood` to the cells of each noise family, and join the results."""
    if len(cells.families) == 1:
        return function(cells.families[0][0], cells.observed, mean, spread, cells.below, *more)
    found = None
    for family, own in cells.families:
        below = None if cells.below is None else cells.below[own]
        part = np.array(function(family, cells.observed[own], mean[own], spread[own], below, *more))
        found = np.empty((*part.shape[:-1], len(mean))) if found is None else found
        found[..., own] = part
    return found


def _squares(family: str, observed: np.ndarray, mean: np.ndarray, spread: Any, below: Any) -> Any:
    z = residual(family, observed, mean) / spread
    return z * z


class Spreads:
    """`index` says where the deviations are among the unknowns."""

    def __init__(self, cells: Cells, index: np.ndarray, space: Space) -> None:
        self.cells, self.index = cells, index
        self.counts = self._sums(cells.weight)
        self.sizes = self._sums(cells.weight * cells.size / cells.factor) / (self.counts + 1e-300)
        self.free = space.free[index] & (self.counts > 0)
        self.bounds = space.lower[index], space.upper[index]
        self.closed_form = cells.below is None and all(f != "laplace" for f, _ in cells.families)
        self.weights = cells.weight * cells.factor, cells.weight * cells.factor**2

    def _sums(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self.cells.deviation, terms, len(self.index))[: len(self.index)]

    def _spread(self, sigma: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        cells = self.cells
        if not len(sigma):
            return cells.factor if given is None else given
        spread = sigma.take(cells.deviation, mode="clip") * cells.factor
        return spread if given is None else np.where(cells.deviation < len(sigma), spread, given)

    def settle(
        self, x: np.ndarray, mean: np.ndarray, given: np.ndarray | None, rtol: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The unknowns with the best free deviations, and the spreads; `given` by expressions.

        Each deviation is rescaled by its residuals: once, or with censored cells by EM iterations.
        """
        cells, (lower, upper) = self.cells, self.bounds
        if given is not None:
            floor = FLOOR * rtol * cells.size
            given = np.where(given < -floor, np.nan, np.maximum(given, floor))
        lower = np.maximum(lower, FLOOR * rtol * self.sizes)
        sigma = np.where(self.free, self.sizes, x[self.index])
        for _ in range(500 if len(sigma) else 0):
            spread = self._spread(sigma, given)
            if self.closed_form:
                squares = each_family(_squares, cells, mean, spread)
            else:
                squares = np.maximum(1 - spread * each_family(slopes, cells, mean, spread)[1], 0)
            best = sigma * np.sqrt(self._sums(cells.weight * squares) / self.counts)
            sigma, last = (
                np.where(self.free, np.minimum(np.maximum(best, lower), upper), sigma),
                sigma,
            )
            if self.closed_form or not (np.abs(sigma / last - 1) > 1e-11).any():
                break
        x = x.copy()
        x[self.index] = sigma
        return x, self._spread(sigma, given)

    def derivatives(self, slope: Slopes) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the curvature along each deviation."""
        first, second = self.weights
        return self._sums(first * slope.by_spread), self._sums(second * slope.spread_weight)
