"""A constant to estimate."""

import math
from typing import Any

import equinox as eqx
import numpy as np

from hybridmodels.runtime.unstable import is_traced

from .ranges import as_pairs, check_warp


class Parameter(eqx.Module):
    """A constant, or an array of them. Call it, or read `value`.

    `value` is where the fit starts; without one, the fit searches for a start. `warp` says whether
    the fit moves it by factors (`"log"`) or by differences (`"linear"`), and by default follows
    from the bounds. With `per_experiment`, each experiment gets a value of its own: `simulate_fn`
    sees that one value, and after a fit `value` has an entry for each name in `experiments`.
    """

    value: Any
    bounds: tuple[float, float] = eqx.field(static=True)
    warp: str | None = eqx.field(static=True)
    per_experiment: bool = eqx.field(static=True)
    experiments: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        value: Any = None,
        bounds: tuple[float | None, float | None] = (None, None),
        *,
        warp: str | None = None,
        per_experiment: bool = False,
        experiments: tuple[str, ...] = (),
    ) -> None:
        pairs = as_pairs(bounds, "The bounds of a Parameter")
        if len(pairs) > 1:
            raise ValueError("A Parameter has one pair of bounds. Use one Parameter for each pair.")
        lower, upper = self.bounds = float(pairs[0, 0]), float(pairs[0, 1])
        if warp is not None:
            check_warp(warp, lower, upper)
        if not is_traced(value):
            value = np.array(math.nan if value is None else value, dtype=float)
            if np.any((value < lower) | (value > upper) | np.isinf(value)):
                raise ValueError(
                    f"The value {value} lies outside its bounds ({lower:g}, {upper:g}). "
                    "Start inside them, or widen them."
                )
        if per_experiment and value.shape != ((len(experiments),) if experiments else ()):
            raise ValueError(
                "A Parameter with per_experiment=True starts from one number. For a start in each "
                "experiment, give their names too, as in experiments=('run1', 'run2')."
            )
        self.value, self.warp = value, warp
        self.per_experiment, self.experiments = per_experiment, tuple(experiments)

    def __call__(self, inputs: Any = None) -> Any:
        """The value. Inputs are ignored, so that a constant can stand in for a learned rate."""
        return self.value
