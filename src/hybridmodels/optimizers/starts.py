"""Spread starting values around what is known of each constant."""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from hybridmodels.data.dataset import listing
from hybridmodels.equations import Distribution, did_you_mean
from hybridmodels.expressions import fold
from hybridmodels.inference.problem import Problem

# How far starts lie to each side of a value that the user gave, that the data suggest, or neither.
_GIVEN_DECADES, _SUGGESTED_DECADES, _BLIND_DECADES = 1.0, 2.0, 4.0
_GIVEN_SCALES, _GUESSED_SCALES = 0.5, 3.0  # the same for unknowns that move by differences
_WEIGHT_WIDTH = 0.2
_FEW = 20  # guessed constants; among more, some would always be far off, and every start hopeless

_LEAST_HOP, _MOST_HOP, _REDRAWN = 0.05, 0.5, 0.2  # shares of the way, and of the unknowns


def scatter(problem: Problem, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random starts, one to a row, from a Latin hypercube around the model's own start."""
    unknowns, space = problem.unknowns, problem.searched
    strata = rng.permuted(np.tile(np.arange(count), (len(unknowns), 1)), axis=1).T
    share = (strata + rng.random(strata.shape)) / count
    local = unknowns.split(np.arange(len(unknowns)))[1]
    share[:, local] = share[:, local[:1]]  # experiments move together, or some would always be off
    with np.errstate(all="ignore"):
        found = np.where(space.log, _by_factors(problem, share), _by_differences(problem, share))
        for name, prior in problem.start_priors.items():
            i = unknowns.index[name]
            found[:, i] = np.clip(_quantile(prior, share[:, i]), space.lower[i], space.upper[i])
    return np.where(space.free, found, unknowns.start)


def hops(problem: Problem, optima: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A start near each row of `optima`, for basin hopping.

    Half go part of the way to a random start. The others take some unknowns from it, and those that
    lie on a bound, where they often have no effect.
    """
    space, far = problem.searched, scatter(problem, len(optima), rng)
    share = rng.uniform(_LEAST_HOP, _MOST_HOP, (len(optima), 1)) * np.ones(far.shape)
    on_bound = (optima <= space.lower) | (optima >= space.upper)
    lots = np.where(space.free, rng.random(far.shape), np.inf)
    local = problem.unknowns.split(np.arange(far.shape[1]))[1]
    lots[:, local] = lots[:, local[:1]]  # as in `scatter`
    redrawn = (lots < np.where(on_bound, 0.5, _REDRAWN)) | (lots == lots.min(1, keepdims=True))
    share[1::2] = redrawn[1::2]
    with np.errstate(all="ignore"):
        by_factors = optima ** (1 - share) * far**share
    found = np.where(space.log & (optima > 0), by_factors, optima + share * (far - optima))
    return np.where(space.free, np.clip(found, space.lower, space.upper), optima)


def _by_factors(problem: Problem, share: np.ndarray) -> np.ndarray:
    """Log-uniform quantiles: over a finite range as a whole, or else some decades to each side."""
    unknowns, space = problem.unknowns, problem.space.with_known_scales()
    guessed = np.count_nonzero(unknowns.guessed[: unknowns.shared_size])
    suggested = _SUGGESTED_DECADES * min(1.0, _FEW / max(guessed, 1))
    decades = np.where(unknowns.sized, suggested, _BLIND_DECADES)
    factor = 10 ** np.where(unknowns.guessed, decades, _GIVEN_DECADES)
    centre = np.where(unknowns.start > 0, unknowns.start, space.scale)
    ranged = unknowns.guessed & np.isfinite(space.upper) & (space.lower > 0)
    low = np.where(ranged, space.lower, np.maximum(centre / factor, space.lower))
    high = np.where(ranged, space.upper, np.minimum(centre * factor, space.upper))
    return low * (high / low) ** share


def _by_differences(problem: Problem, share: np.ndarray) -> np.ndarray:
    """Uniform quantiles around the start, within the bounds."""
    unknowns, space = problem.unknowns, problem.space.with_known_scales()
    width = np.where(unknowns.guessed, _GUESSED_SCALES, _GIVEN_SCALES) * space.scale
    # Weights without an amplitude, such as the level of a rate, are drawn over all of their prior.
    is_level = (problem.latent.spread == 0) & problem.latent.is_estimated
    of_weights = np.minimum(problem.latent.usual**-0.5, np.where(is_level, np.inf, _WEIGHT_WIDTH))
    width = np.where(unknowns.network, of_weights, width)
    low = np.maximum(unknowns.start - width, space.lower)
    high = np.minimum(unknowns.start + width, space.upper)
    return low + share * (high - low)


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
