"""The term of the objective for latent normal variables, such as the weights of networks.

They come in blocks b, each with one precision p_b:

    -log p(u | p) = sum_b p_b |u_b - mean_b|^2 / 2,   up to a constant.

A precision is not an unknown of the objective. It is chosen by the evidence, in which the latent
variables are integrated out by Laplace's approximation (`optimizers.evidence`).
"""

from typing import NamedTuple

import numpy as np

from .likelihood import AnyArray

PENALTY = 1.0
"""The precision of the prior around each weight's starting value, unless the user sets one."""

_WEIGHTS = 0  # the block of all weights of all networks
_NONE = -1  # that of a constant


class LatentNormal(NamedTuple):
    """Each array has an entry for every unknown, and may be an argument of a compiled function."""

    block: AnyArray
    mean: AnyArray
    precision: AnyArray
    """0 for a constant."""

    @staticmethod
    def of_weights(is_weight: np.ndarray, mean: np.ndarray, penalty: float) -> "LatentNormal":
        return LatentNormal(np.where(is_weight, _WEIGHTS, _NONE), mean, float(penalty) * is_weight)

    @property
    def members(self) -> np.ndarray:
        """Which unknowns are latent."""
        return self.block != _NONE

    @property
    def penalty(self) -> float:
        """The precision of the weights of networks."""
        return float(self.precision[self.block == _WEIGHTS].max(initial=0.0))

    def with_penalty(self, penalty: float) -> "LatentNormal":
        return self._replace(precision=np.where(self.block == _WEIGHTS, penalty, self.precision))

    def value(self, x: AnyArray) -> AnyArray:
        return 0.5 * (self.gradient(x) * (x - self.mean)).sum()

    def gradient(self, x: AnyArray) -> AnyArray:
        """The Hessian is the diagonal matrix of `precision`."""
        return self.precision * (x - self.mean)
