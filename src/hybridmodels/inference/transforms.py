"""The box that unknowns live in, and what one step means for each of them."""

from typing import Any, NamedTuple

import numpy as np

_DEPTH = 1e-4  # below this share of its start, a positive constant moves by differences again


class ParameterSpace(NamedTuple):
    """A step of 1 multiplies a `log` unknown by e, and moves any other by its `unit`.

    Steps measured so do not depend on the user's units. Unlike a logarithm, they reach zero.
    """

    lower: np.ndarray
    upper: np.ndarray
    free: np.ndarray
    log: np.ndarray
    scale: np.ndarray
    """Its typical size; 0 where nothing tells."""

    def unit(self, x: np.ndarray) -> np.ndarray:
        linear = np.minimum(
            0.3 * np.maximum(np.abs(x), self.scale), 0.2 * (self.upper - self.lower)
        )
        return np.where(self.log, x + _DEPTH * self.scale, linear)

    def reach(self, x: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps that end on the lower and on the upper bounds."""
        down, up = (self.lower - x) / unit, (self.upper - x) / unit
        np.log1p(np.maximum(down, -1 + 1e-16), out=down, where=self.log)
        np.log1p(up, out=up, where=self.log)
        return down, up

    def opened(self, x: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> "ParameterSpace":
        """With these bounds moved a thousandth of the way to `x`, so that none is ever reached."""
        new_lower, new_upper = self.lower.copy(), self.upper.copy()
        new_lower[lower] += 1e-3 * (x[lower] - self.lower[lower])
        new_upper[upper] += 1e-3 * (x[upper] - self.upper[upper])
        return self._replace(lower=new_lower, upper=new_upper)

    def move(
        self, x: np.ndarray, unit: np.ndarray, step: np.ndarray, reach: Any = None
    ) -> np.ndarray:
        down, up = reach or self.reach(x, unit)
        moved = x + unit * np.expm1(step, out=step.copy(), where=self.log)
        return np.where(step <= down, self.lower, np.where(step >= up, self.upper, moved))


def spans_decades(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return (lower >= 0) & (upper > 30 * lower)
