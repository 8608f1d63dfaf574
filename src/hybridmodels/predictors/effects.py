"""How a constant differs at random between experiments, or between groups of them."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from hybridmodels.equations.declarations import EXPERIMENT

from .ranges import spans_decades

_TINY, _INSIDE = 1e-100, 1e-12  # keep a typical value on its bound where effects can move it


@dataclass(frozen=True)
class RandomEffect:
    """One normal term in a constant. All fields but the first two are what a fit has found."""

    per: str = EXPERIMENT
    block: str = ""
    """Effects with the same `per` and the same name here are correlated."""
    labels: tuple[str, ...] = ()
    values: tuple[float, ...] = ()
    """The effect of each group in `labels`."""
    variance: float | None = None
    loadings: tuple[float, ...] = ()
    """These two are its entries of D and T, in the covariance T D T' of its block."""


class EffectScale(NamedTuple):
    """The function h in h(value) = h(typical value) + effects."""

    name: Literal["log", "logit", "linear"]
    lower: float = -math.inf
    upper: float = math.inf

    @staticmethod
    def of(bounds: tuple[float, float], warp: str | None) -> "EffectScale":
        """The scale on which a constant with this range and `warp` moves."""
        lower, upper = bounds
        by_factors = warp == "log" or (warp is None and bool(spans_decades(lower, upper)))
        if math.isfinite(upper - lower) and not (by_factors and lower > 0):
            return EffectScale("logit", lower, upper)
        return EffectScale("log" if by_factors else "linear")

    def shifted(self, typical: Any, effect: Any, xp: ModuleType = np) -> Any:
        """The value with this effect."""
        if self.name == "linear":
            return typical + effect
        if self.name == "log":
            return xp.maximum(typical, _TINY) * xp.exp(effect)
        share = self._share(typical, xp)
        return self.lower + (self.upper - self.lower) / (1 + (1 / share - 1) * xp.exp(-effect))

    def is_at_an_end(self, value: np.ndarray) -> np.ndarray:
        """Where h is infinite."""
        return (value <= (0.0 if self.name == "log" else self.lower)) | (value >= self.upper)

    def forward(self, value: Any, xp: ModuleType = np) -> Any:
        """h."""
        if self.name == "linear":
            return value
        if self.name == "log":
            return xp.log(xp.maximum(value, _TINY**2) + _TINY * (value == 0))
        share = self._share(value, xp)
        return xp.log(share / (1 - share))

    def slope(self, value: np.ndarray) -> np.ndarray:
        """The derivative of a value by its effect, 1 / h'."""
        if self.name == "linear":
            return np.ones_like(value)
        if self.name == "log":
            return np.where(value > 0, value, _TINY)
        share = self._share(value, np)
        return (self.upper - self.lower) * share * (1 - share)

    def _share(self, value: Any, xp: ModuleType) -> Any:
        return xp.clip((value - self.lower) / (self.upper - self.lower), _INSIDE, 1 - _INSIDE)
