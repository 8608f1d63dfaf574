"""The objective's term for the priors of constants, on their own scales and cut to their ranges."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from hybridmodels.equations import Distribution
from hybridmodels.expressions import to_text

from .likelihood import AnyArray
from .objective_priors import log_kernel
from .problem import Problem

_HARMLESS = 0.5  # a value and an argument at which every density is finite


def support(family: str, args: tuple[float, float]) -> tuple[float, float]:
    """The range outside which a prior is 0."""
    if family in ("uniform", "loguniform"):
        return args
    if family in ("normal", "laplace", "cauchy"):
        return -math.inf, math.inf
    return 0.0, 1.0 if family == "beta" else math.inf


class Prior(NamedTuple):
    """Of one constant, or of all the values that share its name."""

    name: str
    places: tuple[int, ...]
    lower: float
    upper: float
    stated: Distribution | None
    hierarchical: bool
    """Whether the stated arguments use fitted constants. A default stands in to find modes."""
    family: str = ""
    args: tuple[float, float] = (0.0, 0.0)

    def text(self) -> str:
        if self.stated is not None:
            return f"{self.stated.family}({', '.join(map(to_text, self.stated.args))})"
        first, second = self.args
        if self.family == "lognormal":
            return f"lognormal(log({math.exp(first):.3g}), {second:g})"
        return f"{self.family}({first:g}, {second:g})"


def arguments(priors: Sequence[Prior], size: int) -> np.ndarray:
    """Two rows: the first and the second argument of the prior of each unknown."""
    found = np.zeros((size, 2))
    for prior in priors:
        found[list(prior.places)] = prior.args
    return found.T


def log_densities(
    priors: Sequence[Prior], args: AnyArray, x: AnyArray, xp: ModuleType = np
) -> AnyArray:
    """Of each unknown; 0 without a prior. `args` are from `arguments`, and not compiled in."""
    found = 0 * x
    for family in dict.fromkeys(prior.family for prior in priors):
        own = np.zeros(len(x), bool)
        own[[i for prior in priors if prior.family == family for i in prior.places]] = True
        value, first, second = (xp.where(own, each, _HARMLESS) for each in (x, *args))
        found = xp.where(own, log_kernel(family, value, first, second, xp), found)
    return found


def hierarchical_log_density(problem: Problem, prior: Prior, x: Array) -> Array:
    """Of a normal or log-normal prior whose mean and sd follow from other constants, in JAX.

    Its normaliser, sd * (Phi(upper) - Phi(lower)), then varies too.
    """
    assert prior.stated is not None
    values, (shared, local) = problem.program.values, problem.unknowns.split(x)
    predictors = values.skeleton.build(shared, local[0], values.fixed)
    states = jnp.zeros(len(problem.model.states))
    mean, sd = problem.model.evaluate(prior.stated.args, predictors, 0.0, states, {})
    ends = np.array([prior.lower, prior.upper])
    if prior.stated.family == "lognormal":
        with np.errstate(divide="ignore"):
            ends = np.log(ends)
    low, high = (ndtr((end - mean) / sd) if np.isfinite(end) else float(end > 0) for end in ends)
    each = log_kernel(prior.stated.family, x[np.array(prior.places)], mean, sd, jnp)
    return (each - jnp.log(sd * (high - low))).sum()
