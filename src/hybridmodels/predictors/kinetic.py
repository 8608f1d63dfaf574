"""A predictor that falls back on the laws of kinetics where the data say nothing.

    z = level + sum_i f_i(x_i) + sum_{i<j} f_ij(x_i, x_j) - n log(1 + sum_i K_i x_i)

z is the logarithm of a positive rate, or a signed rate itself. Each f_i is a trend, such as a power
law or Arrhenius' law, plus departures from it, and each f_ij is a sum of products. `features` lists
them, with priors under which the data must earn all but the trend.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from hybridmodels.equations import MIN_KELVIN

from .basis import KNOTS, Axis, Basis, Level, splines
from .networks import as_vector
from .priors import WeightPrior

_TEMPERATURE = re.compile(r"T\d*(_\w+)?|T[CK]|(?i:temp(erature)?\d*(_\w+)?)")
_TO_KELVIN = {"K": 0.0, "C": 273.15}
_COLDEST, _MILD, _HOTTEST = -100.0, 5.0, 1500.0  # in Celsius
_SOFTNESS = 0.002  # of a rise between knots: over so much, a constraint on its sign sets in

Inputs = str | int | Sequence[str | int]
"""By name, or by position from 0."""


class Weights(NamedTuple):
    """Those of one output, by term."""

    level: Any
    own: Any  # (inputs, shapes)
    pairs: Any  # (pairs, paired, paired)
    saturation: Any  # n and each log K_i, or nothing


class KineticPredictor(eqx.Module):
    """A power law times Arrhenius' law, with saturation and smooth departures that data must earn.

    Put it in a `BoundedPredictor`, which tells it the names and ranges of its inputs. A rate that
    may be negative gets a linear trend instead. It is `increasing` or `decreasing` in the inputs so
    named, everywhere and whatever its weights. `temperatures` gives the unit of each, as in
    `{"T": "C"}` or `"K"`; by default names such as `T` are ones, in kelvin from 150 on.
    """

    weights: Any
    basis: Basis
    in_size: int = eqx.field(static=True)
    out_size: int = eqx.field(static=True)
    increasing: tuple[str | int, ...] = eqx.field(static=True)
    decreasing: tuple[str | int, ...] = eqx.field(static=True)
    temperatures: tuple[tuple[str | int, str], ...] | None = eqx.field(static=True)
    placed: bool = eqx.field(static=True)
    """Whether `over` has laid it out. Until then it suits inputs from 0.5 to 1.5."""
    corrects: bool = eqx.field(static=True)
    """Whether it multiplies a formula, so that z is 0 unless the data insist."""

    def __init__(
        self,
        in_size: int,
        out_size: int = 1,
        *,
        increasing: Inputs = (),
        decreasing: Inputs = (),
        temperatures: Mapping[Any, str] | None = None,
    ) -> None:
        if min(in_size, out_size) < 1:
            raise ValueError("in_size and out_size start at 1.")
        self.in_size, self.out_size = in_size, out_size
        self.increasing, self.decreasing = _listed(increasing), _listed(decreasing)
        if temperatures is not None and not (
            isinstance(temperatures, Mapping) and set(temperatures.values()) <= _TO_KELVIN.keys()
        ):
            raise ValueError("temperatures must give 'K' or 'C' by input, as in {'T': 'C'}.")
        self.temperatures = None if temperatures is None else tuple(temperatures.items())
        self.basis = Basis([Axis(0.5, 1.5)] * in_size, signed=True, level=Level())
        self.weights = np.tile(WeightPrior(*self.basis.prior).mean, (out_size, 1))
        self.placed = self.corrects = False

    def over(
        self,
        keys: Sequence[str],
        ranges: Sequence[tuple[float, float]],
        signed: bool,
        level: Level | None,
        vanishing: Collection[int],
    ) -> "KineticPredictor":
        """A new one for inputs with these names and ranges.

        `level` is the prior of z in the middle of them; None makes it a correction. The rate is
        expected to be of first order in the inputs that it is `vanishing` with.
        """
        increasing, decreasing = (positions(x, keys) for x in (self.increasing, self.decreasing))
        if both := set(increasing) & set(decreasing):
            raise ValueError(f"A rate cannot both increase and decrease in {keys[min(both)]!r}.")
        if both := set(vanishing) & set(decreasing):
            raise ValueError(
                f"A rate that vanishes with {keys[min(both)]!r} cannot decrease in it."
            )
        if level is None and (increasing or decreasing):
            raise ValueError("With near, the formula sets the shape. State no trend.")
        units = {positions(key, keys)[0]: unit for key, unit in self.temperatures or ()}
        if self.temperatures is None:
            guessed = {i: temperature_unit(key, *ranges[i]) for i, key in enumerate(keys)}
            units = {i: unit for i, unit in guessed.items() if unit and i not in vanishing}
        axes = [
            Axis(max(low, 0.0), high, order=1.0)
            if i in vanishing
            else Axis(low, high, _TO_KELVIN[units[i]] if i in units else None)
            for i, (low, high) in enumerate(ranges)
        ]
        basis = Basis(axes, signed, level)
        placed = object.__new__(type(self))
        vars(placed).update(
            vars(self),
            weights=np.tile(WeightPrior(*basis.prior).mean, (self.out_size, 1)),
            basis=basis,
            increasing=increasing,
            decreasing=decreasing,
            temperatures=tuple(units.items()),
            placed=True,
            corrects=level is None,
        )
        return placed

    @property
    def prior(self) -> WeightPrior:
        return WeightPrior.joined([WeightPrior(*self.basis.prior)] * self.out_size)

    @property
    def trends(self) -> tuple[int, ...]:
        """For each input: 1 if the rate increases in it, -1 if it decreases, and otherwise 0."""
        increasing, decreasing = (
            positions(x, [""] * self.in_size) for x in (self.increasing, self.decreasing)
        )
        return tuple((i in increasing) - (i in decreasing) for i in range(self.in_size))

    def __call__(self, x: Any) -> Array:
        x = as_vector(x, self.in_size, "KineticPredictor")
        basis, trends = lax.stop_gradient(self.basis), self.trends
        return jnp.stack([_z(trends, basis, row, x) for row in jnp.asarray(self.weights)])


def is_named_like_a_temperature(name: str) -> bool:
    return _TEMPERATURE.fullmatch(name) is not None


def temperature_unit(name: str, low: float, high: float) -> str | None:
    """Whether an input of this name and range is in "K" or in "C"; None if it is no temperature."""
    if not is_named_like_a_temperature(name) or low < _COLDEST:
        return None
    if not (name.lower().startswith("temp") or low > 0.1 * high or _MILD <= high <= _HOTTEST):
        return None  # a T that runs from 0 to millions, or to 0.01, is an amount
    if name.upper().endswith(("_C", "TC")):
        return "C"
    return "K" if low >= MIN_KELVIN or (name.upper().endswith(("_K", "TK")) and low > 0) else "C"


def positions(inputs: Inputs, keys: Sequence[str]) -> tuple[int, ...]:
    """Where these inputs are among the `keys`."""
    found = set()
    for each in _listed(inputs):
        if each not in (*keys, *range(len(keys))):
            known = f"The inputs are {', '.join(keys)}" if all(keys) else "Count from 0"
            raise ValueError(f"There is no input {each!r}. {known}.")
        found.add(keys.index(each) if isinstance(each, str) else each)
    return tuple(sorted(found))


def by_term(weights: Any, basis: Basis) -> Weights:
    count, _, shapes = basis.values.shape
    pairs, paired = len(basis.pairs), basis.paired
    first = 1 + count * (shapes - paired)
    last = first + pairs * paired**2
    own, products = weights[1:first], weights[first:last]
    return Weights(
        weights[0], own.reshape(count, -1), products.reshape(pairs, paired, paired), weights[last:]
    )


def own_splines(trends: Sequence[int], basis: Basis, w: Weights, xp: ModuleType = np) -> Any:
    """The coefficients of each f_i, as `(inputs, knots)`.

    Where z has a trend, each rise between knots is made large enough for the worst that the other
    terms can do there, whatever the other inputs are. A spline lies among its coefficients.
    """
    own = (basis.values[..., : -basis.paired] * w.own[:, None]).sum(axis=-1)
    paired, found = basis.values[..., -basis.paired :], []
    for i, sign in enumerate(trends):
        if not sign:
            found.append(own[i])
            continue
        least = sign * xp.diff(own[i])
        for (a, b), products in zip(basis.pairs, w.pairs):
            if i in (a, b):
                others = paired[b] @ products.T if i == a else paired[a] @ products
                least += (sign * xp.diff(paired[i], axis=0) @ others.T).min(axis=1)
        if i in basis.competing:
            # By u, the slope of the logarithm is at most K x / (1 + K x), which grows with x.
            reach = np.append(
                np.arange(KNOTS - 3) + 2, [1e6, 1e6]
            )  # the last knot that a rise moves
            log_k = w.saturation[1 + basis.competing.index(i)]
            u = basis.first[i] - basis.highest[i] + basis.spacing[i] * reach
            share = (1 + xp.tanh((log_k + u) / 2)) / 2
            least -= xp.maximum(sign * w.saturation[0], 0.0) * share * basis.spacing[i]
        added = xp.cumsum(xp.append(0.0, _SOFTNESS * xp.logaddexp(0.0, -least / _SOFTNESS)))
        found.append(own[i] + sign * (added - added[KNOTS // 2]))
    return xp.stack(found)


def z_at(trends: Sequence[int], basis: Basis, weights: Any, u: Any, xp: ModuleType = np) -> Any:
    """One output, at a vector of the inputs' coordinates."""
    w, t = by_term(weights, basis), basis.in_knots(u)
    shapes = splines(basis.values, t, xp)
    own, paired = shapes[:, : -basis.paired], shapes[:, -basis.paired :]
    if any(trends):
        z = w.level + splines(own_splines(trends, basis, w, xp)[..., None], t, xp).sum()
    else:
        z = w.level + (w.own * own).sum()
    if basis.pairs:
        left, right = (xp.stack([paired[i] for i in side]) for side in zip(*basis.pairs))
        z += (w.pairs * left[:, :, None] * right[:, None, :]).sum()
    if basis.competing:
        amounts = xp.stack([u[i] - basis.highest[i] for i in basis.competing])
        here, middle = (xp.exp(w.saturation[1:] + x).sum() for x in (amounts, np.log(0.5)))
        z -= w.saturation[0] * xp.log((1 + here) / (1 + middle))
    return z


def _plain(trends: tuple[int, ...], basis: Basis, weights: Array, x: Array) -> Array:
    return z_at(trends, basis, weights, basis.coordinate(x, jnp), jnp)


def _z_jvp(
    trends: tuple[int, ...], primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[Array, Array]:
    """One gradient serves all directions of a sensitivity, which are as many as the weights."""
    value, slopes = jax.value_and_grad(_plain, (2, 3))(trends, *primals)
    moved = [(a, b) for a, b in zip(slopes, tangents[1:]) if not isinstance(b, SymbolicZero)]
    return value, sum((slope @ tangent for slope, tangent in moved), jnp.zeros(()))


_z = jax.custom_jvp(_plain, nondiff_argnums=(0,))
_z.defjvp(_z_jvp, symbolic_zeros=True)


def _listed(inputs: Inputs) -> tuple[str | int, ...]:
    return (inputs,) if isinstance(inputs, str | int) else tuple(inputs)
