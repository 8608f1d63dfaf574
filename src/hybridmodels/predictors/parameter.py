"""A constant to estimate."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np

from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.runtime.unstable import is_traced

from .effects import RandomEffect
from .ranges import as_pairs, check_warp


class Parameter(eqx.Module):
    """A constant, or an array of them. Call it, or read `value`.

    `value` is where the fit starts; without one, the fit searches for a start. `warp` says whether
    the fit moves it by factors (`"log"`) or by differences (`"linear"`), and by default follows
    from the bounds. With `per_experiment`, each experiment gets a value of its own: `simulate_fn`
    sees that one value, and after a fit `value` has an entry for each name in `experiments`.
    Likewise with `per`, a column: `value` then has an entry for each of its `labels`.

    With `random=True` it differs at random between experiments, and with `random="batch"` between
    the groups that this column labels; a list gives several such levels. `value` is then the
    typical value. Those that are `correlated`, or have the same name there, vary together.
    """

    value: Any
    bounds: tuple[float, float] = eqx.field(static=True)
    warp: str | None = eqx.field(static=True)
    per_experiment: bool = eqx.field(static=True)
    experiments: tuple[str, ...] = eqx.field(static=True)
    per: str | None = eqx.field(static=True, default=None)
    labels: tuple[str, ...] = eqx.field(static=True, default=())
    random: tuple[RandomEffect, ...] = eqx.field(static=True, default=())

    def __init__(
        self,
        value: Any = None,
        bounds: tuple[float | None, float | None] = (None, None),
        *,
        warp: str | None = None,
        per_experiment: bool = False,
        experiments: tuple[str, ...] = (),
        per: str | None = None,
        labels: tuple[str, ...] = (),
        random: bool | str | Sequence[str | RandomEffect] = False,
        correlated: bool | str = False,
    ) -> None:
        if per == EXPERIMENT:
            per, per_experiment = None, True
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
        self.per, self.labels, self.random = per, tuple(labels), _effects(random, correlated)
        if per is not None and (per_experiment or not isinstance(per, str)):
            raise ValueError("per is the name of one column of labels, in place of per_experiment.")
        if (per or self.random) and value.shape != ((len(labels),) if labels else ()):
            raise ValueError(
                "A Parameter with per or random starts from one number. For a start under each "
                "label, give those too, as in per='variant', labels=('wt', 'mut')."
            )
        if self.random and (per_experiment or per in [effect.per for effect in self.random]):
            raise ValueError(
                "A Parameter with a free value in each group has nothing left to differ at random "
                "between them. Leave out either random, or per."
            )
        self.value, self.warp = value, warp
        self.per_experiment, self.experiments = per_experiment, tuple(experiments)

    def __call__(self, inputs: Any = None) -> Any:
        """The value. Inputs are ignored, so that a constant can stand in for a learned rate."""
        return self.value

    @property
    def varies(self) -> bool:
        """Whether experiments can have different values of it."""
        return bool(self.per_experiment or self.per or self.random)


def _effects(random: Any, correlated: bool | str) -> tuple[RandomEffect, ...]:
    """From the arguments of `Parameter`."""
    if isinstance(random, bool):
        random = [EXPERIMENT] if random else []
    levels = random if isinstance(random, list | tuple) else [random]
    block = "correlated" if correlated is True else correlated or ""
    found = tuple(RandomEffect(x, block) if isinstance(x, str) else x for x in levels)
    are_effects = all(isinstance(effect, RandomEffect) for effect in found)
    if not are_effects or len({effect.per for effect in found}) < len(found):
        raise ValueError(
            f"random is {random!r}. Give True, a column of labels, or a list of different columns."
        )
    if correlated and not found:
        raise ValueError("A Parameter can be correlated only if it is random. Add random=True.")
    return found
