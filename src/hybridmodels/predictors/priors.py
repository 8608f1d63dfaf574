"""The normal prior on weights, as a predictor states it before there are data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

SPREAD = 2.5
"""Of the logarithm of an amplitude: wide enough for the data to switch a block off, or on."""


class WeightPrior(NamedTuple):
    """For each weight, w ~ N(mean, (a * sd)^2), where log a ~ N(0, spread^2).

    The weights of one block share their amplitude a, which a fit estimates.
    """

    block: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    spread: np.ndarray
    """0 fixes the amplitude at 1."""

    @staticmethod
    def of_block(size: int, sd: float, spread: float, mean: ArrayLike = 0.0) -> "WeightPrior":
        zeros = np.zeros(size)
        return WeightPrior(np.zeros(size, int), zeros + np.ravel(mean), zeros + sd, zeros + spread)

    @staticmethod
    def joined(parts: Sequence["WeightPrior"]) -> "WeightPrior":
        """One after the other, with their blocks kept apart."""
        firsts = np.cumsum([0, *(part.block.max(initial=-1) + 1 for part in parts)])
        parts = [part._replace(block=part.block + first) for part, first in zip(parts, firsts)]
        return WeightPrior(*map(np.concatenate, zip(*parts)))
