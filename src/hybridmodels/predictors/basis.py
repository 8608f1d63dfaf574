"""The shapes of `features` as cubic splines, laid out over the ranges of a rate's inputs.

Each input x has a coordinate u, with evenly spaced knots. A shape's values at the knots are taken
as the coefficients of cubic B-splines (Schoenberg's variation-diminishing approximation). The
spline's slope is then a weighted mean of the three nearest rises between knots, and has their sign
if they share one. Beyond the knots it goes on as a straight line.
"""

from collections.abc import Sequence
from itertools import combinations
from types import ModuleType
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import lax

from . import features
from .priors import SPREAD, WeightPrior

Coordinate = Literal["log", "linear", "reciprocal"]
"""u is log(x + offset), x, or -1 / (x + offset), which is Arrhenius' law."""

KNOTS = 80
B_SPLINES = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""Row p has the coefficient of s^p in each of the four that are not 0 between two knots."""
COLDEST = 1.0  # in kelvin: Arrhenius' law has a pole at 0, across which no trend would hold
_FAINT = 0.002  # of an amount's highest value: the offset, below which no order can be measured
_NEAR_ZERO = 0.25  # of its highest value: an input that falls lower may be taken to 0
NOISE_BELOW_ZERO = 0.15  # of its highest value: how far below 0 the readings of an amount may lie
_BEYOND_AMOUNT = np.log(2.5)  # how far the knots reach past the highest amount
_BEYOND = 2.2  # and in all, in half ranges from the middle of any other input
_USUAL_ACTIVATION = 6000.0  # E / R in kelvin, for 50 kJ/mol
_CORRECTION = 0.1  # the usual size of the level of one
_FEW_INPUTS, _MANY_INPUTS = 4, 8  # beyond each, pairs get fewer products, which would swamp a fit


class Axis(NamedTuple):
    """One input. Between `low` and `high` there are data."""

    low: float
    high: float
    kelvin: float | None = None
    """For a temperature, what to add for kelvin."""
    order: float = 0.0
    """The order to expect, if it is an amount."""

    @property
    def is_amount(self) -> bool:
        """Whether it stays at 0 or above, and comes near 0 or may be used up."""
        near_zero = self.order or self.low < _NEAR_ZERO * self.high
        return self.kelvin is None and self.low >= -NOISE_BELOW_ZERO * self.high and bool(near_zero)


class Level(NamedTuple):
    """The prior of z in the middle of the data. The guessed size of a rate may be decades off."""

    mean: float = 0.0
    sd: float = 3.0
    unit: float = 1.0
    """For a signed rate, the change in z that amounts to its typical size."""


class _Grid(NamedTuple):
    coordinate: Coordinate
    offset: float
    knots: np.ndarray
    """Their u."""
    features: features.Features
    centre: float
    """The u at which each shape is 0."""


class Basis(eqx.Module):
    """All of a `KineticPredictor` but its weights. A fit never moves it.

    Each array has a row for each input. The numbers are not static, so that other ranges need no
    new compilation.
    """

    offset: Any
    first: Any
    """The u of knot 0."""
    spacing: Any
    values: Any
    """As (inputs, knots, shapes). The last `paired` shapes are flat beyond the knots."""
    highest: Any
    """The u of the highest value that there are data for."""
    prior: tuple[Any, ...]
    """The fields of the `WeightPrior` of one output."""
    coordinates: tuple[Coordinate, ...] = eqx.field(static=True)
    paired: int = eqx.field(static=True)
    competing: tuple[int, ...] = eqx.field(static=True)
    """The inputs of the shared saturation term: the amounts, if there are several."""

    def __init__(self, axes: Sequence[Axis], signed: bool, level: Level | None) -> None:
        """The weights are the level, then those of each input, each pair and shared saturation.

        Without a `level`, z is the logarithm of a correction, and is expected near 0.
        """
        grids = [_signed_grid(axis) if signed else _grid(axis) for axis in axes]
        count = len(axes)
        self.paired = features.PAIRED - (count > _FEW_INPUTS) - (count > _MANY_INPUTS)
        amounts = () if signed else tuple(i for i, axis in enumerate(axes) if axis.is_amount)
        self.competing = amounts if len(amounts) > 1 else ()
        self.coordinates = tuple(grid.coordinate for grid in grids)
        self.offset = np.array([grid.offset for grid in grids])
        self.spacing = np.array([grid.knots[1] - grid.knots[0] for grid in grids])
        self.first = np.array([grid.knots[0] for grid in grids])
        self.highest = self.coordinate(np.array([axis.high for axis in axes]))
        values = np.array([_table(grid.features, self.paired) for grid in grids])
        centres = self.in_knots(np.array([grid.centre for grid in grids]))
        self.values = values - splines(values, centres)[:, None]
        first = (level.sd, 0.0, level.mean) if level else (_CORRECTION, SPREAD)
        parts = [WeightPrior.of_block(1, *first), *(grid.features.prior for grid in grids)]
        parts += [features.pair_prior(signed, self.paired) for _ in self.pairs]
        parts += [features.saturation_prior(len(amounts))] if self.competing else []
        prior = WeightPrior.joined(parts)
        self.prior = tuple(prior._replace(sd=prior.sd * (level.unit if level and signed else 1)))

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.coordinates)), 2))

    def coordinate(self, x: Any, xp: ModuleType = np) -> Any:
        """u for a vector of inputs. Amounts count as at least 0, and temperatures as 1 K."""
        is_log, is_linear = (np.equal(self.coordinates, kind) for kind in ("log", "linear"))
        shifted = xp.where(is_log & (x < 0), 0.0, x) + self.offset
        is_too_cold = ~(is_log | is_linear) & (shifted < COLDEST)
        positive = xp.where(is_linear | is_too_cold, COLDEST, shifted)
        return xp.where(is_log, xp.log(positive), xp.where(is_linear, x, -1 / positive))

    def in_knots(self, u: Any) -> Any:
        return (u - self.first) / self.spacing


def splines(values: Any, t: Any, xp: ModuleType = np) -> Any:
    """Each shape at t, its input's place among the knots. `values` is as in `Basis`."""
    inside = xp.minimum(xp.maximum(t, 1.0), KNOTS - 2.0)
    cell = xp.minimum(xp.floor(inside), KNOTS - 3.0)
    s, beyond = (inside - cell)[:, None], (t - inside)[:, None]
    a, b, c, d = B_SPLINES
    shares = a + s * (b + s * (c + s * d)) + beyond * (b + s * (2 * c + s * 3 * d))
    first = xp.maximum(cell.astype(np.int32), 1)  # a NaN gives any whole number
    if xp is np:
        near = np.array(
            [own[i - 1 : i + 3] for own, i in zip(values, np.minimum(first, KNOTS - 3))]
        )
    else:
        near = jax.vmap(
            lambda own, i: lax.dynamic_slice_in_dim(own, i - 1, 4, allow_negative_indices=False)
        )(values, first)
    return (shares[..., None] * near).sum(axis=1)


def _table(shapes: features.Features, paired: int) -> np.ndarray:
    flat_at_the_ends = np.clip(np.arange(KNOTS), 2, KNOTS - 3)
    return np.hstack([shapes.own, shapes.paired[flat_at_the_ends, :paired]])


def _grid(axis: Axis) -> _Grid:
    """For the logarithm of a rate."""
    low, high = axis.low, axis.high
    if axis.is_amount:
        # Readings that are all positive may have been precise down to the lowest of them.
        offset = min(_FAINT * high, low / 3 if low > 0 else np.inf)
        top, bottom = np.log(high + offset), np.log(max(low, 0) + offset)
        first = max(np.log(offset), bottom - 2 * _BEYOND_AMOUNT)
        knots = np.linspace(first, top + _BEYOND_AMOUNT, KNOTS)
        shapes = features.of_amount(knots - top, bottom - top, axis.order)
        return _Grid("log", offset, knots, shapes, np.log((max(low, 0) + high) / 2))
    if axis.kelvin is not None:
        coordinate, offset = "reciprocal", axis.kelvin
        ends = -1 / (np.array([low, high]) + offset)
        slope = _USUAL_ACTIVATION * np.ptp(ends) / 2
    elif low > 0:
        coordinate, offset = "log", _FAINT * low
        ends = np.log(np.array([low, high]) + offset)
        slope = np.ptp(ends) / 2  # that of first order
    else:
        coordinate, offset, ends, slope = "linear", 0.0, np.array([low, high]), 0.0
    v = np.linspace(-_BEYOND, _BEYOND, KNOTS)
    knots = ends.mean() + v * np.ptp(ends) / 2
    return _Grid(coordinate, offset, knots, features.of_condition(v, slope), ends.mean())


def _signed_grid(axis: Axis) -> _Grid:
    """For a rate itself."""
    middle, half = (axis.low + axis.high) / 2, (axis.high - axis.low) / 2
    v = np.linspace(-_BEYOND, _BEYOND, KNOTS)
    knots, size = middle + v * half, abs(middle) + half
    near_zero = axis.kelvin is None and abs(middle) - half < _NEAR_ZERO * size
    centre, unit = (0.0, size) if near_zero else (middle, half)
    return _Grid("linear", 0.0, knots, features.of_signed_rate((knots - centre) / unit, v), centre)
