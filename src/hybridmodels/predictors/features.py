"""The shapes that a `KineticPredictor` adds up, and how large each is expected to be.

Sizes are in the logarithm of a positive rate, and in units of the typical size of a signed one.
They were chosen on the processes `GIVEN` and `DEVELOPED_WITH` of `benchmarks/hybrid_cases.py`.
"""

import json
import os
from typing import NamedTuple

import numpy as np

from .priors import WeightPrior

T = dict(
    order=0.5,
    slope=0.15,
    curve=0.05,
    bend=0.3,
    detail=0.01,
    pair=0.015,
    pair1=0.03,
    sat=0.2,
    spread=2.5,
    lin=0.5,
    quad=0.05,
    cub=0.015,
    nbend=0.05,
    slin=0.5,
    squad=0.07,
    scub=0.07,
    sbend=0.05,
    sdetail=0.005,
    spair=0.02,
    sepbend=0,
    seppair=0,
    ssep=1,
    satk=1.5,
    widen=0.6,
    ho=0.3,
    hh=0.1,
    hl=2.0,
    hs=1.5,
    anchor=1,
    up=0,
    mode=0,
) | json.loads(os.environ.get("TUNE", "{}"))
SPREAD = T["spread"]
"""Of the logarithm of an amplitude: wide enough that the data can switch a shape off, or on."""
PAIRED = 3  # shapes of each input that are multiplied with those of another
_BENDS, _STEPS = 6, 10


class Features(NamedTuple):
    """Functions of one input, as columns of their values on a grid."""

    own: np.ndarray
    """The first is the trend."""
    prior: WeightPrior
    paired: np.ndarray


def of_amount(u: np.ndarray, low: float, order: float) -> Features:
    """For u = log(x / highest x), with data from `low` to 0, and an expected reaction `order`.

    A power x^n; exp(a x + b x^2); saturation (1 + x / K)^n at several K; and fine steps.
    """
    x = np.exp(u)[:, None]
    half_saturation = np.geomspace(max(np.exp(low), 0.015), 2.0, _BENDS)
    bends = np.log1p(x / half_saturation)
    # Roots put the steps closer together at small amounts, but less so than logarithms would.
    root, first = np.sqrt(x), np.exp(low / 2)
    steps = _steps((2 * root - 1 - first) / (1 - first))
    prior = WeightPrior.joined(
        [
            WeightPrior.of_block(1, T["ho"] if order else T["order"], SPREAD, mean=order),
            WeightPrior.of_block(1, T["slope"], SPREAD),
            WeightPrior.of_block(1, T["curve"], SPREAD),
            *(
                [WeightPrior.of_block(1, T["bend"], SPREAD)] * _BENDS
                if T["sepbend"]
                else [WeightPrior.of_block(_BENDS, T["bend"], SPREAD)]
            ),
            WeightPrior.of_block(_STEPS, T["detail"], SPREAD),
        ]
    )
    paired = 2 * x / (x + np.array([0.5, 0.1, 2.5]))
    return Features(np.hstack([u[:, None], x, x**2, bends, steps]), prior, paired)


def of_condition(v: np.ndarray, slope: float) -> Features:
    """For a coordinate v with data from -1 to 1: a cubic, bends, and fine steps.

    `slope` is the least size to expect of the linear term.
    """
    sizes = max(T["lin"], slope), T["quad"], T["cub"]
    return _polynomial(v, v, sizes, T["nbend"], T["detail"])


def of_signed_rate(x: np.ndarray, v: np.ndarray) -> Features:
    """As `of_condition`, but in powers of x, whose 0 is the input's own where the data near it."""
    return _polynomial(x, v, (T["slin"], T["squad"], T["scub"]), T["sbend"], T["sdetail"])


def pair_prior(signed: bool, count: int) -> WeightPrior:
    """For the products of `count` shapes of one input with as many of another."""
    if signed:  # a law has few of them, and seldom one of a high degree
        degree = np.add.outer(np.arange(count), np.arange(count)).ravel()
        return WeightPrior.joined(
            [WeightPrior.of_block(1, T["spair"] / 2.0 ** max(n - 1, 0), SPREAD) for n in degree]
        )
    first = WeightPrior.of_block(1, T["pair1"], SPREAD)
    return WeightPrior.joined([first, WeightPrior.of_block(count**2 - 1, T["pair"], SPREAD)])


def saturation_prior(count: int) -> WeightPrior:
    """For n and each log K_i in (1 + sum K_i x_i / highest x_i)^-n, as amounts compete for sites."""
    power = WeightPrior.of_block(1, T["sat"], SPREAD)
    return WeightPrior.joined([power, WeightPrior.of_block(count, T["satk"], 0.0, mean=1.0)])


def _polynomial(
    x: np.ndarray, v: np.ndarray, sizes: tuple[float, ...], bend: float, step: float
) -> Features:
    powers = x[:, None] ** np.arange(1, 4)
    distance = v[:, None] - np.linspace(-1, 1, _BENDS)
    bends = np.logaddexp(3 * distance, -3 * distance) / 3  # |distance|, rounded off
    prior = WeightPrior.joined(
        [
            *(WeightPrior.of_block(1, size, SPREAD) for size in sizes),
            WeightPrior.of_block(_BENDS, bend, SPREAD),
            WeightPrior.of_block(_STEPS, step, SPREAD),
        ]
    )
    return Features(np.hstack([powers, bends, _steps(v[:, None])]), prior, powers)


def _steps(v: np.ndarray) -> np.ndarray:
    """Smooth steps, side by side from -1 to 1."""
    centres, spacing = np.linspace(-1, 1, _STEPS, retstep=True)
    return np.tanh((v - centres) / spacing)
