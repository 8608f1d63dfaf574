"""The map from the coordinates that a method moves in to the unknowns: x = offset + scale * g(u).

Levenberg-Marquardt and Optax take steps from a point, which can end on a bound
(`ParameterSpace.around`). NUTS needs coordinates without bounds (`ParameterSpace.unconstrained`).
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from .likelihood import AnyArray

STEP_SHARE = 0.3  # of its size: how far a step of 1 moves an unknown that moves by differences
_RANGE_SHARE = 0.2  # or of its range, if that is less
_DEPTH = 1e-4  # below this share of its scale, a positive constant moves by differences again
_INSIDE = 1e-6  # of its scale: how far a value on a bound is moved in, to have a coordinate


class Link(NamedTuple):
    """A function g, the logarithm of its derivative, and its inverse."""

    name: str
    forward: Callable[[AnyArray, ModuleType], AnyArray]
    log_derivative: Callable[[AnyArray, ModuleType], AnyArray]
    inverse: Callable[[np.ndarray], np.ndarray]

    @property
    def fingerprint(self) -> str:
        """For checkpoints."""
        return self.name


def _softplus(u: AnyArray, xp: ModuleType) -> AnyArray:
    return xp.logaddexp(0, u)


def _positive(g: np.ndarray) -> np.ndarray:
    return np.where(g > 0, g, _INSIDE)


def _logit(g: np.ndarray) -> np.ndarray:
    share = np.minimum(_positive(g), 1 - _INSIDE)
    return np.log(share / (1 - share))


_EXPM1 = Link(
    "exp(u) - 1",
    forward=lambda u, xp: xp.expm1(u),
    log_derivative=lambda u, xp: u,
    inverse=lambda g: np.log1p(np.maximum(g, -1 + 1e-16)),
)
_EXP = Link(
    "exp(u)",
    forward=lambda u, xp: xp.exp(u),
    log_derivative=lambda u, xp: u,
    inverse=lambda g: np.log(_positive(g)),
)
_SOFTPLUS = Link(
    "log(1 + exp(u))",
    forward=_softplus,
    log_derivative=lambda u, xp: u - _softplus(u, xp),
    inverse=lambda g: _positive(g) + np.log(-np.expm1(-_positive(g))),
)
_SIGMOID = Link(
    "1 / (1 + exp(-u))",
    forward=lambda u, xp: xp.exp(u - _softplus(u, xp)),
    log_derivative=lambda u, xp: u - 2 * _softplus(u, xp),
    inverse=_logit,
)


class Transform(NamedTuple):
    """x = offset + scale * g(u), elementwise, in NumPy or in JAX."""

    offset: AnyArray
    scale: AnyArray
    links: tuple[tuple[Link, np.ndarray], ...]
    """Each g with a mask of the unknowns that have it. For the others g(u) = u."""

    @staticmethod
    def logarithmic(log: np.ndarray, scale: np.ndarray) -> "Transform":
        """x = scale * exp(u) for the unknowns that are `log`, and x = scale * u for the others."""
        return Transform(0.0, scale, ((_EXP, log),) if log.any() else ())

    def __call__(self, u: AnyArray, xp: ModuleType = np) -> AnyArray:
        g = u
        for link, own in self.links:
            g = xp.where(own, link.forward(u * own, xp), g)
        return self.offset + self.scale * g

    def log_derivative(self, u: AnyArray, xp: ModuleType = np) -> AnyArray:
        """log g'(u): the change of variables in a density, up to a constant."""
        found = 0 * u
        for link, own in self.links:
            found = xp.where(own, link.log_derivative(u, xp), found)
        return found

    def inverse(self, x: np.ndarray) -> np.ndarray:
        u = g = (x - self.offset) / np.where(self.scale != 0, self.scale, np.inf)
        for link, own in self.links:
            u = np.where(own, link.inverse(g), u)
        return u

    @property
    def key(self) -> tuple[tuple[str, bytes], ...]:
        """What a compiled function depends on, if `offset` and `scale` are its arguments."""
        return tuple((link.name, own.tobytes()) for link, own in self.links)


class ParameterSpace(NamedTuple):
    """The bounds of the unknowns, which are free, and the scale on which each moves."""

    lower: np.ndarray
    upper: np.ndarray
    free: np.ndarray
    log: np.ndarray
    """Which move by factors rather than by differences."""
    scale: np.ndarray
    """The typical size of each; 0 where nothing tells."""

    @staticmethod
    def unbounded(size: int) -> "ParameterSpace":
        """For coordinates in which a change of 1 is one step."""
        endless, everywhere = np.full(size, np.inf), np.ones(size, bool)
        scale = np.full(size, 1 / STEP_SHARE)
        return ParameterSpace(-endless, endless, everywhere, ~everywhere, scale)

    def with_known_scales(self) -> "ParameterSpace":
        """With the scale 1 where nothing tells."""
        return self._replace(scale=np.where(self.scale > 0, self.scale, 1.0))

    def unit(self, x: np.ndarray) -> np.ndarray:
        """dx/du for steps u from `x`. Steps so measured do not depend on the user's units."""
        size, width = np.maximum(np.abs(x), self.scale), self.upper - self.lower
        linear = np.minimum(STEP_SHARE * size, _RANGE_SHARE * width)
        return np.where(self.log, x + _DEPTH * self.scale, linear)

    def around(self, x: np.ndarray, unit: np.ndarray | None = None) -> Transform:
        """Steps from `x`. A step of 1 multiplies a `log` unknown by about e, yet steps reach 0."""
        return Transform(x, self.unit(x) if unit is None else unit, ((_EXPM1, self.log),))

    def limits(self, steps: Transform) -> tuple[np.ndarray, np.ndarray]:
        """The steps that end on the lower and on the upper bounds."""
        return steps.inverse(self.lower), steps.inverse(self.upper)

    def move(
        self, steps: Transform, u: np.ndarray, limits: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """The unknowns after the step `u`; exactly on a bound that it meets or passes."""
        down, up = limits or self.limits(steps)
        return np.where(u <= down, self.lower, np.where(u >= up, self.upper, steps(u)))

    def unconstrained(self, x: np.ndarray) -> Transform:
        """Coordinates for a posterior near `x`, in which no bound can be reached.

        A range gets the sigmoid, a positive constant the exponential, and any other with one bound
        softplus, which keeps a ridge straight where it trades off linearly, as an energy does.
        One that is not free gets the scale 0.
        """
        low, high = np.isfinite(self.lower), np.isfinite(self.upper)
        ranged, one_sided = low & high, low ^ high
        by_factors = one_sided & low & self.log
        offset = np.select([low, high], [self.lower, self.upper], 0.0)
        distance = np.where(x != offset, np.abs(x - offset), self.with_known_scales().scale)
        # Softplus is straight from about 10 on.
        size = np.where(low | high, distance / 10, np.maximum(distance, self.scale))
        scale = np.select([ranged, high], [self.upper - self.lower, -size], size)
        offset, scale = np.where(self.free, offset, x), scale * self.free
        links = (_EXP, by_factors), (_SOFTPLUS, one_sided & ~by_factors), (_SIGMOID, ranged)
        return Transform(offset, scale, tuple((link, own) for link, own in links if own.any()))

    def opened(self, x: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> "ParameterSpace":
        """With these bounds moved a thousandth of the way to `x`, so that none is ever reached."""
        new_lower, new_upper = self.lower.copy(), self.upper.copy()
        new_lower[lower] += 1e-3 * (x[lower] - self.lower[lower])
        new_upper[upper] += 1e-3 * (x[upper] - self.upper[upper])
        return self._replace(lower=new_lower, upper=new_upper)
