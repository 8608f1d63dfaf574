"""The noise models, cell by cell. `below` marks values that are only known to lie under a limit."""

import math
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

SCALE_FAMILIES = ("normal", "lognormal", "laplace")
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_CORNER = 1e-3  # Laplace's kink is rounded over this share of its scale, so that it has a gradient
_LEAST_COUNT, _LEAST_DISPERSION = 1e-10, 1e-9
_LEAST_SHARE = 1e-100  # of a limit; a log-normal mean of 0 lies below it for certain


def _special(xp: Any) -> Any:
    return import_module("scipy.special" if xp is np else "jax.scipy.special")


def residual(family: str, observed: Any, mean: Any, xp: Any = np) -> Any:
    return xp.log(observed / mean) if family == "lognormal" else observed - mean


def _off_zero(family: str, limit: Any, mean: Any, below: Any, xp: Any = np) -> Any:
    if family != "lognormal" or below is None:
        return mean
    return xp.where(below, xp.maximum(mean, _LEAST_SHARE * limit), mean)


def negative_log_likelihood(
    family: str, observed: Any, mean: Any, sigma: Any, below: Any, xp: Any = np
) -> Any:
    """The negative log-likelihood. `xp` is NumPy or `jax.numpy`; `below` may be None."""
    if family not in SCALE_FAMILIES:
        special, mean = _special(xp), xp.maximum(mean, _LEAST_COUNT)
        if family == "poisson":
            return mean - observed * xp.log(mean) + special.gammaln(observed + 1)
        r = 1 / xp.maximum(sigma, _LEAST_DISPERSION)
        ways = special.betaln(r, observed + 1) + xp.log(observed + r)
        return ways + r * xp.log1p(mean / r) + observed * xp.log1p(r / mean)
    z = residual(family, observed, _off_zero(family, observed, mean, below, xp), xp) / sigma
    if family == "laplace":
        exact = xp.hypot(z, _CORNER) + xp.log(2 * sigma)
        if below is None:
            return exact
        tail = xp.where(z < 0, math.log(2) - z, -xp.log1p(-0.5 * xp.exp(-xp.abs(z))))
        return xp.where(below, tail, exact)
    exact = 0.5 * z * z + xp.log(sigma * observed if family == "lognormal" else sigma)
    exact += _LOG_ROOT_TAU
    return exact if below is None else xp.where(below, -_special(xp).log_ndtr(z), exact)


class Derivatives(NamedTuple):
    """Derivatives of `negative_log_likelihood`, and positive stand-ins for its second derivatives."""

    by_mean: np.ndarray
    by_sigma: np.ndarray
    mean_weight: np.ndarray
    sigma_weight: np.ndarray


def derivatives(
    family: str,
    observed: np.ndarray,
    mean: np.ndarray,
    sigma: np.ndarray,
    below: np.ndarray | None,
    expected: bool = False,
) -> Derivatives:
    """The weights are Fisher's information; under Laplace noise, only if `expected` is set."""
    if family not in SCALE_FAMILIES:
        return _count_derivatives(family, observed, np.maximum(mean, _LEAST_COUNT), sigma)
    mean = _off_zero(family, observed, mean, below)
    z = residual(family, observed, mean) / sigma
    if family == "laplace":
        bend = 1 / np.hypot(z, _CORNER)  # reweighted least squares
        pull, bend = z * bend, 1.0 if expected else bend
    else:
        pull, bend = z, 1.0
    stretch, breadth = 1 - pull * z, 1.0 if family == "laplace" else 2.0
    if below is not None:
        if family == "laplace":
            hazard = np.where(z < 0, 1.0, 1 / (2 * np.exp(np.minimum(np.abs(z), 700)) - 1))
            curve = hazard
        else:
            hazard = np.exp(-0.5 * z * z - _LOG_ROOT_TAU - _special(np).log_ndtr(z))
            curve = np.clip(hazard * (hazard + z), 0, 1)
        pull, stretch = np.where(below, -hazard, pull), np.where(below, hazard * z, stretch)
        bend, breadth = np.where(below, curve, bend), np.where(below, curve * z * z, breadth)
    unit = 1 / (sigma * mean if family == "lognormal" else sigma)
    return Derivatives(-pull * unit, stretch / sigma, bend * unit * unit, breadth / (sigma * sigma))


def _count_derivatives(
    family: str, y: np.ndarray, mean: np.ndarray, sigma: np.ndarray
) -> Derivatives:
    if family == "poisson":
        return Derivatives(1 - y / mean, np.zeros_like(mean), 1 / mean, np.zeros_like(mean))
    a, digamma = np.maximum(sigma, _LEAST_DISPERSION), _special(np).digamma
    r, variance = 1 / a, mean + a * mean * mean
    exact = r * r * (digamma(y + r) - digamma(r) - np.log1p(mean / r) + (mean - y) / (r + mean))
    near_poisson = a * (1 + y + mean) < 1e-5  # where the exact form cancels to nothing
    by_sigma = np.where(near_poisson, 0.5 * (y - (y - mean) ** 2), exact)
    return Derivatives(
        (mean - y) / variance, by_sigma, 1 / variance, 0.5 * (mean**2 / variance) ** 2
    )


def count_tails(
    family: str, count: np.ndarray, mean: np.ndarray, sigma: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """P(Y < count) and P(Y > count), each accurate where it is small.

    They are incomplete gamma and beta functions (Abramowitz and Stegun 26.4.21 and 26.5.26).
    """
    special, mean = _special(np), np.maximum(mean, _LEAST_COUNT)
    if family == "poisson":
        fewer, more = special.gammaincc(count, mean), special.gammainc(count + 1, mean)
    else:
        r = 1 / np.maximum(sigma, _LEAST_DISPERSION)
        q = mean / (mean + r)
        fewer, more = special.betaincc(count, r, q), special.betainc(count + 1, r, q)
    return np.where(count > 0, fewer, 0.0), more


def draw(family: str, mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulated measurements."""
    if family == "lognormal":
        return mean * np.exp(rng.normal(0, sigma))
    if family in SCALE_FAMILIES:
        return getattr(rng, family)(mean, sigma)
    mean = np.maximum(mean, _LEAST_COUNT)
    if family == "negbinomial":
        a = np.maximum(sigma, _LEAST_DISPERSION)
        mean = rng.gamma(1 / a, mean * a)
    return rng.poisson(mean).astype(float)
