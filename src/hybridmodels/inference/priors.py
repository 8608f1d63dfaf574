"""Priors, on the constants' own scales and cut to their ranges."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from hybridmodels.equations import Distribution, ModelError, did_you_mean
from hybridmodels.expressions import fold, names, to_text
from hybridmodels.uncertainty.intervals import Estimate

from .problem import Problem

_WEAK = 3.0  # the sd of a default prior's logarithm: 95% of it lies within a factor of 350

# Without the terms that fixed arguments make constant.
_LOG_DENSITIES = {
    "normal": lambda x, mean, sd, xp: -0.5 * ((x - mean) / sd) ** 2,
    "lognormal": lambda x, mean, sd, xp: -0.5 * ((xp.log(x) - mean) / sd) ** 2 - xp.log(x),
    "uniform": lambda x, lower, upper, xp: 0 * x,
    "loguniform": lambda x, least, most, xp: -xp.log(x),
    "laplace": lambda x, mean, scale, xp: -xp.abs(x - mean) / scale,
    "loglaplace": lambda x, mean, scale, xp: -xp.abs(xp.log(x) - mean) / scale - xp.log(x),
    "exponential": lambda x, rate, _, xp: -rate * x,
    "gamma": lambda x, shape, rate, xp: (shape - 1) * xp.log(x) - rate * x,
    "beta": lambda x, a, b, xp: (a - 1) * xp.log(x) + (b - 1) * xp.log1p(-x),
}
_SUPPORTS = {"normal": (-math.inf, math.inf), "laplace": (-math.inf, math.inf), "beta": (0.0, 1.0)}


class Prior(NamedTuple):
    """Of one constant, or of all the values that share its name."""

    name: str
    places: tuple[int, ...]
    lower: float
    upper: float
    stated: Distribution | None
    linked: bool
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


def stated_priors(problem: Problem) -> list[Prior]:
    """One for every constant. Those without a `family` have yet to get their default."""
    model, space, places = problem.model, problem.space, {}
    for name, i in problem.unknowns.index.items():
        places.setdefault(name.partition("[")[0], []).append(int(i))
    for name in model.priors.keys() - places.keys():
        raise ModelError(
            f"There is a prior for {name!r}, which is not a fitted constant. "
            f"{did_you_mean(name, places)}Those are {', '.join(places)}."
        )
    system, found = model.equations, []
    for name, own in places.items():
        lower, upper, stated = space.lower[own[0]], space.upper[own[0]], model.priors.get(name)
        prior = Prior(name, tuple(own), float(lower), float(upper), stated, False)
        if stated is not None:
            args = [fold(arg, system.fixed if system else {}) for arg in stated.args]
            if None in args:
                _check_link(problem, name, stated)
                prior = prior._replace(linked=True)
            else:
                prior = prior._replace(family=stated.family, args=(args[0], args[-1]))
            low, high = _SUPPORTS.get(stated.family, (0.0, math.inf))
            low, high = prior.args if stated.family.endswith("uniform") else (low, high)
            prior = prior._replace(lower=max(prior.lower, low), upper=min(prior.upper, high))
            if not prior.lower < prior.upper:
                raise ModelError(
                    f"The prior of {name!r}, {prior.text()}, lies outside its range "
                    f"[{lower:g}, {upper:g}]. Change one of them; the range is [0, inf] by default."
                )
        found.append(prior)
    return found


def _check_link(problem: Problem, name: str, stated: Distribution) -> None:
    model, system = problem.model, problem.model.equations
    if stated.family not in ("normal", "lognormal"):
        raise ModelError(
            f"The prior of {name!r} depends on a fitted constant, which only a normal or a "
            "lognormal one may. Use one of those, or give numbers."
        )
    used = {n for arg in stated.args for n in (system.depends(arg) if system else names(arg))}
    for other in sorted(used - set(system.definitions if system else ())):
        if other == name or other not in problem.unknowns.index or other not in model.priors:
            raise ModelError(
                f"The prior of {name!r} depends on {other!r}. That must be another fitted "
                "constant with one value for all experiments, and with a prior of its own."
            )


def with_default(
    prior: Prior, problem: Problem, x: np.ndarray, estimates: Mapping[str, Estimate]
) -> Prior:
    """A weak prior around the size that the data give, or around the start if they give none."""
    if prior.family:
        return prior
    own, space = list(prior.places), problem.space
    if math.isfinite(prior.upper - prior.lower) and not (space.log[own[0]] and prior.lower > 0):
        return prior._replace(family="uniform", args=(prior.lower, prior.upper))
    found = [e for name, e in estimates.items() if name.partition("[")[0] == prior.name]
    sizes = [max(abs(e.value), e.se or 0.0) for e in found if e.identifiable]
    sizes = sizes or np.abs((problem.unknowns.start if found else x)[own])
    size = float(f"{np.median(sizes) or space.scale[own[0]] or 1.0:.1g}")
    if prior.lower >= 0:
        return prior._replace(family="lognormal", args=(math.log(size), _WEAK))
    return prior._replace(family="normal", args=(0.0, 30 * size))


def log_priors(priors: Sequence[Prior], x: np.ndarray) -> np.ndarray:
    """For each unknown, with the stand-ins of linked priors."""
    found = np.zeros(len(x))
    for prior in priors:
        own = list(prior.places)
        found[own] = _LOG_DENSITIES[prior.family](x[own], *prior.args, np)
    return found


def arguments(priors: Sequence[Prior], size: int) -> np.ndarray:
    """A column for each unknown."""
    found = np.zeros((size, 2))
    for prior in priors:
        found[list(prior.places)] = prior.args
    return found.T


def traced_log_prior(problem: Problem, priors: Sequence[Prior], args: Array, x: Array) -> Any:
    """The sum, in JAX. `args` replaces those in `priors`, so that they are not compiled in."""
    total = 0.0
    for family in dict.fromkeys(prior.family for prior in priors if not prior.linked):
        own = np.zeros(len(x), bool)
        own[[i for p in priors if p.family == family and not p.linked for i in p.places]] = True
        each = _LOG_DENSITIES[family](*(jnp.where(own, v, 0.5) for v in (x, *args)), jnp)
        total += jnp.where(own, each, 0.0).sum()
    for prior in (prior for prior in priors if prior.linked):
        assert prior.stated is not None
        values, (shared, local) = problem.program.values, problem.unknowns.split(x)
        predictors = values.skeleton.build(shared, local[0], values.fixed)
        y = jnp.zeros(len(problem.model.states))
        mean, sd = problem.model.evaluate(prior.stated.args, predictors, 0.0, y, {})
        with np.errstate(divide="ignore"):
            ends = np.array([prior.lower, prior.upper])
            ends = np.log(ends) if prior.stated.family == "lognormal" else ends
        low, high = (
            ndtr((end - mean) / sd) if np.isfinite(end) else 1.0 * (end > 0) for end in ends
        )
        each = _LOG_DENSITIES[prior.stated.family](x[np.array(prior.places)], mean, sd, jnp)
        total += (each - jnp.log(sd * (high - low))).sum()
    return total
