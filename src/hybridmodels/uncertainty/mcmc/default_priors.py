"""Give every constant a prior: the one that the model states, cut to its range, or a weak one."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hybridmodels.equations import Distribution, ModelError, did_you_mean
from hybridmodels.expressions import fold, names
from hybridmodels.inference.priors import Prior, support
from hybridmodels.inference.problem import Problem
from hybridmodels.uncertainty.intervals import Estimate

_WEAK = 3.0  # the sd of a default prior's logarithm: 95% of it lies within a factor of 350
_WIDE = 30  # times its size: the sd of the default prior of a constant that may be negative


def stated_priors(problem: Problem) -> list[Prior]:
    """The model's prior for every constant. One without a `family` has yet to get its default."""
    model, places = problem.model, problem.unknowns.places
    for name in model.priors.keys() - places.keys():
        raise ModelError(
            f"There is a prior for {name!r}, which is not a fitted constant. "
            f"{did_you_mean(name, places)}Those are {', '.join(places)}."
        )
    return [_stated_prior(problem, name) for name in places]


def _stated_prior(problem: Problem, name: str) -> Prior:
    """The model's prior for this constant, cut to its range; with no `family` if none is stated.

    It is hierarchical if its arguments read other fitted constants.
    """
    own, stated = problem.unknowns.places[name], problem.model.priors.get(name)
    lower, upper = float(problem.space.lower[own[0]]), float(problem.space.upper[own[0]])
    prior = Prior(name, tuple(own), lower, upper, stated, hierarchical=False)
    if stated is None:
        return prior
    system = problem.model.equations
    args = [fold(arg, system.fixed if system else {}) for arg in stated.args]
    if None in args:
        _check_hierarchical(problem, name, stated)
        prior = prior._replace(hierarchical=True)
    else:
        prior = prior._replace(family=stated.family, args=(args[0], args[-1]))
    low, high = support(stated.family, prior.args)
    prior = prior._replace(lower=max(lower, low), upper=min(upper, high))
    if not prior.lower < prior.upper:
        raise ModelError(
            f"The prior of {name!r}, {prior.text()}, lies outside its range "
            f"[{lower:g}, {upper:g}]. Change one of them; the range is [0, inf] by default."
        )
    return prior


def _check_hierarchical(problem: Problem, name: str, stated: Distribution) -> None:
    """Refuse a prior that reads fitted constants, unless the sampler supports its form."""
    model, system = problem.model, problem.model.equations
    if stated.family not in ("normal", "lognormal"):
        raise ModelError(
            f"The prior of {name!r} depends on a fitted constant, which only a normal or a "
            "lognormal one may. Use one of those, or give numbers."
        )
    used = {n for arg in stated.args for n in (system.depends(arg) if system else names(arg))}
    for other in sorted(used - set(system.definitions if system else ())):
        is_shared = problem.unknowns.index.get(other, np.inf) < problem.unknowns.model_size
        if other == name or not is_shared or other not in model.priors:
            raise ModelError(
                f"The prior of {name!r} depends on {other!r}. That must be another fitted "
                "constant with one value for all experiments, and with a prior of its own."
            )


def with_default(
    prior: Prior, problem: Problem, x: np.ndarray, estimates: Mapping[str, Estimate]
) -> Prior:
    """A weak prior around the size that the data give, or around the start if they give none.

    A prior that has a `family` stays, and a narrow finite range gets a uniform one. `x` has the
    fitted unknowns, and `estimates` their errors by label.
    """
    if prior.family:
        return prior
    own, space, declared = list(prior.places), problem.space, problem.unknowns.declared
    if math.isfinite(prior.upper - prior.lower) and not (space.log[own[0]] and prior.lower > 0):
        return prior._replace(family="uniform", args=(prior.lower, prior.upper))
    found = [estimate for label, estimate in estimates.items() if declared[label] == prior.name]
    sizes = [max(abs(e.value), e.se or 0.0) for e in found if e.identifiable]
    if not sizes:
        sizes = np.abs((problem.unknowns.start if found else x)[own])
    size = float(f"{np.median(sizes) or space.scale[own[0]] or 1.0:.1g}")
    if prior.lower >= 0:
        return prior._replace(family="lognormal", args=(math.log(size), _WEAK))
    return prior._replace(family="normal", args=(0.0, _WIDE * size))


def within_priors(problem: Problem, priors: Sequence[Prior]) -> Problem:
    """The problem with its ranges and starts cut to where the priors are not zero."""
    lower, upper = problem.space.lower.copy(), problem.space.upper.copy()
    for prior in priors:
        lower[list(prior.places)], upper[list(prior.places)] = prior.lower, prior.upper
    start = problem.unknowns.start
    with np.errstate(invalid="ignore"):
        inside = np.where(np.isfinite(upper - lower), (lower + upper) / 2, lower + np.abs(start))
    start = np.where((start < lower) | (start > upper), inside, start)
    return problem.with_start(start).with_space(lower=lower, upper=upper)
