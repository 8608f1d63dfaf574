"""The term of the objective for latent normal variables, such as the weights of learned rates.

    -log p(u | p) = sum_i p_i (u_i - mean_i)^2 / 2,   up to a constant.

They come in blocks, each with an amplitude a that divides its usual precisions by a^2. An amplitude
is not an unknown of the objective. It is chosen by the evidence, in which the latent variables are
integrated out by Laplace's approximation (`optimizers.evidence`).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.predictors.priors import WeightPrior

from .likelihood import AnyArray

_CONSTANT = -1  # in place of a block
_OFF = 1e16  # times its usual precision, for a weight that is switched off


class LatentNormal(NamedTuple):
    """Each array has an entry for every unknown, and may be an argument of a compiled function."""

    block: AnyArray
    mean: AnyArray
    precision: AnyArray
    """0 for a constant."""
    usual: AnyArray
    """The precision at the amplitude 1."""
    spread: AnyArray
    """The prior sd of the logarithm of the amplitude. 0 fixes the precision."""
    widening: AnyArray
    """Errors take the prior's variance to be so many times larger, as its amplitude is unsure."""

    @staticmethod
    def of_weights(is_weight: np.ndarray, priors: Sequence[WeightPrior]) -> "LatentNormal":
        """Under the `priors` of the weights, in order, with every amplitude at 1."""
        latent = LatentNormal.none(len(is_weight))
        if priors:
            block, mean, sd, spread = WeightPrior.joined(priors)
            for field, values in zip(latent, (block, mean, sd**-2, sd**-2, spread)):
                field[is_weight] = values
        return latent

    @staticmethod
    def none(size: int) -> "LatentNormal":
        """For so many constants."""
        mean, precision, usual, spread = np.zeros((4, size))
        return LatentNormal(np.full(size, _CONSTANT), mean, precision, usual, spread, np.ones(size))

    @property
    def members(self) -> np.ndarray:
        """Which unknowns are latent."""
        return self.block != _CONSTANT

    @property
    def is_estimated(self) -> bool:
        """Whether some amplitude is left to the evidence."""
        return bool(self.spread.any())

    @property
    def is_off(self) -> np.ndarray:
        """Which are held at their means, since the data ask for no correction."""
        return self.members & (self.precision >= _OFF * self.usual)

    def switched_off(self, which: np.ndarray) -> "LatentNormal":
        precision = np.where(which, _OFF * self.usual, self.precision)
        return self._replace(precision=precision, widening=np.where(which, 1.0, self.widening))

    def followed_by(self, other: "LatentNormal") -> "LatentNormal":
        """For these unknowns and then the other's, with their blocks kept apart."""
        block = np.where(other.members, other.block + self.block.max() + 1, _CONSTANT)
        return LatentNormal(*map(np.append, self, other._replace(block=block)))

    def last(self, count: int) -> "LatentNormal":
        """For so many unknowns at the end."""
        return LatentNormal(*(field[-count:] for field in self))

    def fixed(self, precision: AnyArray, mean: AnyArray | None = None) -> "LatentNormal":
        """With this precision, or these, which the evidence leaves alone."""
        precision, mean = precision * self.members, self.mean if mean is None else mean
        zeros = np.zeros(len(precision))
        return LatentNormal(self.block, mean, precision, self.usual, zeros, zeros + 1)

    def value(self, x: AnyArray) -> AnyArray:
        return 0.5 * (self.gradient(x) * (x - self.mean)).sum()

    def gradient(self, x: AnyArray) -> AnyArray:
        """The Hessian is the diagonal matrix of `precision`."""
        return self.precision * (x - self.mean)
