"""The shapes that a `KineticPredictor` adds up, and how large each is expected to be.

Sizes are in the logarithm of a positive rate, and in units of the typical size of a signed one.
They were chosen on the processes `GIVEN` and `DEVELOPED_WITH` of `benchmarks/hybrid_cases.py`.
The error changes little with any one of them, but onsets of 0.1 can lead a first descent astray.
"""

from typing import NamedTuple

import numpy as np

from .priors import SPREAD, WeightPrior

PAIRED = 3  # shapes of each input that are multiplied with those of another
_BENDS, _STEPS = 6, 10
_ONSETS, _ONSET_WIDTH = np.linspace(0.15, 0.85, 6), 0.04  # as shares of the range
_HALF_SATURATION = 0.015, 2.0  # the range of the bends, in highest amounts
_BELOW_DATA, _SHARPNESS = 0.5, 4  # in log x: where a power levels off, lest 1 / x^n explode
# The paired shapes of an amount are x^n / (x^n + K^n), for these n and K.
_PAIRED_HILL, _PAIRED_HALF = np.array([1, 3, 3]), np.array([0.7, 0.1, 0.35])


class _Sizes(NamedTuple):
    """The prior sd of each of three trends, of the bends, the steps and the onsets."""

    trends: tuple[float, float, float]
    bends: float
    steps: float
    onsets: float


_OF_AMOUNT = _Sizes((0.3, 0.15, 0.05), 0.3, 0.015, 0.02)
_OF_CONDITION = _Sizes((0.5, 0.05, 0.015), 0.05, 0.015, 0.003)
_OF_SIGNED_RATE = _Sizes((0.5, 0.05, 0.1), 0.15, 0.003, 0.003)
_STEP_SPREAD = 1.7  # lets steps make a sharp switch, but no spike that mends one odd run
_FIRST_PRODUCT, _PRODUCT = 0.03, 0.02
_SHARED_POWER, _LOG_AFFINITY = 0.2, 1.5


class Features(NamedTuple):
    """Functions of one input, as columns of their values on a grid."""

    own: np.ndarray
    prior: WeightPrior
    paired: np.ndarray


def of_amount(u: np.ndarray, low: float, order: float) -> Features:
    """For u = log x, with data from `low` up to x = 1, and an expected reaction `order`.

    As factors of the rate: x^n; exp(a x + b x^2); (1 + x / K)^n at several K; fine steps; and
    (x - c)^n above a threshold c.
    """
    x = np.exp(u)[:, None]
    least, most = _HALF_SATURATION
    bends = np.log1p(x / np.geomspace(max(np.exp(low), least), most, _BENDS))
    # Roots put the steps closer together at small amounts, but less so than logarithms would.
    root, first = np.sqrt(x), np.exp(low / 2)
    steps = _steps((2 * root - 1 - first) / (1 - first))
    prior = _prior(_OF_AMOUNT)
    prior.mean[0] = order
    paired = 2 / (1 + (_PAIRED_HALF / x) ** _PAIRED_HILL)
    # Beyond the data these two go on as powers, or they would soon overturn all else.
    beyond = np.maximum(u, 0)[:, None]
    linear, square = (np.minimum(x, 1) ** n + n * beyond for n in (1, 2))
    if not order:  # nothing says that the rate ends at 0, so a little below the data it levels off
        u = np.logaddexp(_SHARPNESS * u, _SHARPNESS * (low - _BELOW_DATA)) / _SHARPNESS
    own = [u[:, None], linear, square, bends, steps, np.log(_onsets(x))]
    return Features(np.hstack(own), prior, paired)


def of_condition(v: np.ndarray, slope: float) -> Features:
    """For a coordinate v with data from -1 to 1: a cubic, bends, and fine steps.

    `slope` is the least size to expect of the linear term.
    """
    prior = _prior(_OF_CONDITION)
    prior.sd[0] = max(prior.sd[0], slope)
    return _cubic(v, v, prior, np.log(_onsets((v[:, None] + 1) / 2)))


def of_signed_rate(x: np.ndarray, v: np.ndarray) -> Features:
    """As `of_condition`, but in powers of x, whose 0 is the input's own where the data near it."""
    return _cubic(x, v, _prior(_OF_SIGNED_RATE), 2 * _onsets((v[:, None] + 1) / 2))


def pair_prior(signed: bool, count: int) -> WeightPrior:
    """For the products of `count` shapes of one input with as many of another."""
    if signed:  # a law has few of them, and seldom one of a high degree
        degree = np.add.outer(np.arange(count), np.arange(count)).ravel()
        sizes = _PRODUCT / 2.0 ** np.maximum(degree - 1, 0)
        return WeightPrior.joined([WeightPrior.of_block(1, size, SPREAD) for size in sizes])
    first = WeightPrior.of_block(1, _FIRST_PRODUCT, SPREAD)
    return WeightPrior.joined([first, WeightPrior.of_block(count**2 - 1, _PRODUCT, SPREAD)])


def saturation_prior(count: int) -> WeightPrior:
    """For n and each log K_i in (1 + sum K_i x_i)^-n, as when amounts compete for sites."""
    power = WeightPrior.of_block(1, _SHARED_POWER, SPREAD)
    return WeightPrior.joined([power, WeightPrior.of_block(count, _LOG_AFFINITY, 0.0, mean=1.0)])


def _prior(sizes: _Sizes) -> WeightPrior:
    """Each trend has an amplitude to itself. The bends share one, as do the steps and onsets."""
    trends = [WeightPrior.of_block(1, size, SPREAD) for size in sizes.trends]
    bends = WeightPrior.of_block(_BENDS, sizes.bends, SPREAD)
    steps = WeightPrior.of_block(_STEPS, sizes.steps, _STEP_SPREAD)
    onsets = WeightPrior.of_block(len(_ONSETS), sizes.onsets, SPREAD)
    return WeightPrior.joined([*trends, bends, steps, onsets])


def _onsets(share: np.ndarray) -> np.ndarray:
    """max(share - c, 0) for each threshold c, rounded off."""
    return _ONSET_WIDTH * np.logaddexp(0, (share - _ONSETS) / _ONSET_WIDTH)


def _cubic(x: np.ndarray, v: np.ndarray, prior: WeightPrior, onsets: np.ndarray) -> Features:
    powers = x[:, None] ** np.arange(1, 4)
    distance = v[:, None] - np.linspace(-1, 1, _BENDS)
    bends = np.logaddexp(3 * distance, -3 * distance) / 3  # |distance|, rounded off
    return Features(np.hstack([powers, bends, _steps(v[:, None]), onsets]), prior, powers)


def _steps(v: np.ndarray) -> np.ndarray:
    """Smooth steps, side by side from -1 to 1."""
    centres, spacing = np.linspace(-1, 1, _STEPS, retstep=True)
    return np.tanh((v - centres) / spacing)
