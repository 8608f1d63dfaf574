"""Spread starting values around what is known of each constant."""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from hybridmodels.data.dataset import listing
from hybridmodels.equations import Distribution, did_you_mean
from hybridmodels.expressions import fold
from hybridmodels.inference.problem import Problem

_FEW = 20


def scatter(problem: Problem, count: int, rng: np.random.Generator) -> np.ndarray:
    """A Latin hypercube, a start to a row: wide where a value was guessed, narrow where given."""
    unknowns, space = problem.unknowns, problem.searched
    start, guessed, lower, upper = unknowns.start, unknowns.guessed, space.lower, space.upper
    share = rng.permuted(np.tile(np.arange(count), (len(start), 1)), axis=1).T
    share = (share + rng.random(share.shape)) / count
    local = unknowns.split(np.arange(len(start)))[1]
    share[:, local] = share[:, local[:1]]  # experiments move together, or some would always be off

    # Among very many constants some would always be far off, and every start stiff and hopeless.
    narrowing = min(1.0, _FEW / max(np.count_nonzero(guessed[: unknowns.shared_size]), 1))
    decades = np.where(guessed, np.where(unknowns.sized, 2.0 * narrowing, 4.0), 1.0)
    with np.errstate(all="ignore"):
        centre = np.where(start > 0, start, np.where(space.scale > 0, space.scale, 1.0))
        ranged = guessed & np.isfinite(upper) & (lower > 0)
        low = np.where(ranged, lower, np.maximum(centre / 10**decades, lower))
        high = np.where(ranged, upper, np.minimum(centre * 10**decades, upper))
        by_factors = low * (high / low) ** share

        reach = np.where(guessed, 3.0, 0.5) * np.where(space.scale > 0, space.scale, 1.0)
        reach = np.where(unknowns.network, 0.2 / unknowns.gain, reach)
        low, high = np.maximum(start - reach, lower), np.minimum(start + reach, upper)
        by_differences = low + share * (high - low)
        found = np.where(space.log, by_factors, by_differences)
        for name, prior in problem.start_priors.items():
            i = unknowns.index[name]
            found[:, i] = np.clip(_quantile(prior, share[:, i]), lower[i], upper[i])
    return np.where(space.free, found, start)


def _quantile(prior: Distribution, share: np.ndarray) -> np.ndarray:
    """Of a uniform, normal or Laplace distribution, or of one with `log` before its name."""
    args = np.array([fold(arg) for arg in prior.args])
    if prior.family.endswith("uniform"):
        low, high = np.log(args) if prior.family == "loguniform" else args
        found = low + share * (high - low)
    elif prior.family.endswith("normal"):
        found = np.array([NormalDist(*args).inv_cdf(p) for p in share])
    else:
        found = args[0] - args[1] * np.sign(share - 0.5) * np.log1p(-np.abs(2 * share - 1))
    return np.exp(found) if prior.family.startswith("log") else found


def named_start(problem: Problem, values: Mapping[str, float]) -> np.ndarray:
    """The model's own start, with some constants set by name."""
    x, index, space = problem.unknowns.start.copy(), problem.unknowns.index, problem.space
    for name, value in values.items():
        places = [index[name]] if name in index else problem.unknowns.places.get(name)
        if not places:
            raise ValueError(
                f"A start sets {name!r}, which is not a fitted constant. "
                f"{did_you_mean(name, index)}The constants are {listing(list(index))}."
            )
        if not space.lower[places[0]] <= value <= space.upper[places[0]]:
            raise ValueError(f"The start {name} = {value} lies outside its bounds. Move it inside.")
        x[places] = value
    return x
