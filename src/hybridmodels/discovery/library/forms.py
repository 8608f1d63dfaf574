"""The shapes that may multiply a monomial: saturation, inhibition, Arrhenius and the rest.

Every constant takes its range from the data, so a change of units changes nothing. The few forms
with a fixed scale, such as `sin(x)`, are offered only where the values could be on that scale.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.equations import MIN_KELVIN, ModelError, parse_expression
from hybridmodels.expressions import (
    COMPARISONS,
    GAS_CONSTANT,
    Expr,
    is_call,
    names,
    to_text,
    walk,
    written_size,
)

_LEAST_WARMING = 2  # degrees, over which the law of a temperature can show


class Variable(NamedTuple):
    """What a formula may depend on, and the range over which it was seen."""

    name: str
    low: float
    high: float

    @property
    def size(self) -> float:
        return max(abs(self.low), abs(self.high))

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def is_amount(self) -> bool:
        return self.low >= 0

    @property
    def avoids_zero(self) -> bool:
        return max(self.low, -self.high) > 1e-3 * self.size

    @property
    def is_kelvin(self) -> bool:
        """Whether its range could be that of an absolute temperature."""
        return self.low >= MIN_KELVIN and self.high < 4 * self.low

    @property
    def is_celsius(self) -> bool:
        return self.is_temperature and -100 < self.low < MIN_KELVIN

    @property
    def is_temperature(self) -> bool:
        """Whether it is named like a temperature, and does not run out as an amount would."""
        named = re.fullmatch(r"T(_?[CK])?|(?i:temp.*)", self.name) is not None
        return named and self.span >= _LEAST_WARMING and not 0 <= self.low < 0.1 * self.high < 1.5

    @property
    def could_be_angle(self) -> bool:
        return self.span > 0.2 and self.size < 100 and not self.is_temperature

    @property
    def middle(self) -> float:
        """A round number near the centre of the range."""
        return round((self.low + self.high) / 2, -int(np.floor(np.log10(self.span / 4))))


class Temperature(Variable):
    """A variable that is known to be one, and so is no amount even where it is positive."""

    @property
    def is_amount(self) -> bool:
        return False

    @property
    def is_temperature(self) -> bool:
        return self.span >= _LEAST_WARMING


class Celsius(Temperature):
    """One that is known to be in Celsius, however high."""

    @property
    def is_kelvin(self) -> bool:
        return False

    @property
    def is_celsius(self) -> bool:
        return self.is_temperature


class Axis(NamedTuple):
    """Where to look for one constant. With no `unit` it is positive, and moves by factors."""

    grid: np.ndarray
    lower: float
    upper: float
    unit: float | None = None


@dataclass(frozen=True)
class Form:
    """A factor in the variables `x` and `y`. Its other names are constants.

    `axes` gives each constant an axis or a fixed number, and is asked only where `suits` holds.
    `cost` is in nats. The form is tried at once with monomials up to the degree `partners`, and
    with others as the search grows its terms. `alone` keeps its variable out of the monomial.
    """

    text: str
    cost: float
    suits: Callable[..., bool]
    axes: Callable[..., dict[str, Any]] = lambda *variables: {}
    partners: int = 1
    alone: bool = False
    symmetric: bool = False
    odd: float = 0.0  # a surcharge beside an odd power of x
    variables: tuple[str, ...] | None = None  # where they are not called x and y


def _positive(low: float, high: float, count: int, beyond: float = 20.0) -> Axis:
    """A geometric grid from `low` to `high`, with bounds that lie a factor `beyond` it."""
    return Axis(np.geomspace(low, high, count), low / beyond, high * beyond)


def _level(x: Variable, count: int = 9) -> Axis:
    """The axis of a constant in the units of x, such as a Michaelis constant."""
    return _positive(x.size / (200 if count > 6 else 20), 2 * x.size, count)


def _affinity(x: Variable) -> Axis:
    """The axis of a constant in the units of 1 / x, such as an adsorption constant."""
    return _positive(0.5 / x.size, 40 / x.size, 5, 50)


def _exponent(*grid: float) -> Axis:
    return Axis(np.array(grid), 0.1, 12.0)


def _signed(unit: float, *steps: float) -> Axis:
    """The axis of a constant of either sign, with a grid at these multiples of `unit`."""
    grid = unit * np.array([*steps, *(-step for step in steps)])
    return Axis(grid, -5 * grid.max(), 5 * grid.max(), unit)


def _location(x: Variable) -> Axis:
    """The axis of a place within or near the range of x."""
    return Axis(np.linspace(x.low, x.high, 5), x.low - 2 * x.span, x.high + 2 * x.span, x.span)


def _hill(x: Variable) -> dict[str, Any]:
    return {"K": _level(x, 6), "n": _exponent(0.6, 1.5, 3, 6)}


def _energy(x: Variable, zero: float = 0.0) -> dict[str, Any]:
    """The constants of an Arrhenius factor in the temperature x: a grid of `Ea`, and `reference`.

    The grid, in J/mol, makes the rate grow by exp(0.2) to exp(12) over the range of x. `zero` is
    what to add to x for kelvin.
    """
    unit = GAS_CONSTANT / (1 / (x.low + zero) - 1 / (x.high + zero))
    return {"Ea": _positive(0.2 * unit, 12 * unit, 9), "reference": x.middle + zero}


def _barrier(ratio: float, scale: float = 1.0) -> dict[str, Any]:
    """Values of B at which exp(-B / (scale * log(ratio)^2)) is exp(-0.02) to exp(-10)."""
    unit = scale * np.log(ratio) ** 2
    return {"B": _positive(0.02 * unit, 10 * unit, 10)}


def _amounts(*variables: Variable) -> bool:
    return all(x.is_amount and not x.is_kelvin for x in variables)


def _angles(*variables: Variable) -> bool:
    return all(x.could_be_angle for x in variables)


def _any(*variables: Variable) -> bool:
    return True


def could_be_supersaturation(x: Variable) -> bool:
    """Whether it is above 1, or on its way down to 1."""
    return x.is_amount and 0.8 <= x.low < 5 and 1.02 < x.high < 100


def _both(x: Variable, y: Variable) -> dict[str, Any]:
    return {"Kx": _affinity(x), "Ky": _affinity(y)}


_POWERS = _exponent(0.3, 0.5, 0.7, 1.3, 1.7, 2.5, 3.5, 5)

KINETIC = (
    Form("1 / (K + x)", 0.7, _amounts, lambda x: {"K": _level(x)}, partners=2),
    Form("1 / (K^2 + x^2)", 2.0, _any, lambda x: {"K": _level(x)}, partners=2, odd=1.5),
    Form("x^n / (K^n + x^n)", 2.5, _amounts, _hill, alone=True),
    Form("1 / (K^n + x^n)", 3.5, _amounts, _hill, partners=0),
    Form(
        "1 / (K + x + x^2 / Ki)", 2.0, _amounts,
        lambda x: {"K": _level(x, 5), "Ki": _level(x, 5)}, partners=-1,
    ),
    Form("1 / (1 + Kx * x + Ky * y)", 0.5, _amounts, _both, partners=-1, symmetric=True),
    Form("1 / (1 + Kx * x)^2", 4.0, _amounts, lambda x: {"Kx": _affinity(x)}, partners=-1),
    Form("1 / (1 + Kx * x + Ky * y)^2", 3.5, _amounts, _both, partners=-1, symmetric=True),
    Form(
        "1 / (x + K * y)", 3.0, _amounts,
        lambda x, y: {"K": _positive(0.03 * x.size / y.size, 30 * x.size / y.size, 7)},
        partners=-1, symmetric=True,
    ),
    Form("x^n", 3.5, _amounts, lambda x: {"n": _POWERS}, alone=True),
    Form("sqrt(x)", 4.5, _amounts, alone=True),
    Form("arrhenius(1, Ea, x, reference)", 0.0, lambda x: x.is_kelvin, _energy, alone=True),
    Form(
        "arrhenius(1, Ea, x + 273.15, reference)", 1.0,
        lambda x: x.is_celsius,
        lambda x: _energy(x, 273.15), alone=True,
    ),
    Form(
        "Q10^((x - reference) / 10)", 0.5, lambda x: x.is_temperature,
        lambda x: {
            "Q10": Axis(np.exp(np.geomspace(2, 100, 9) / x.span), 1e-3, 1e6), "reference": x.middle
        },
        alone=True,
    ),
)  # fmt: skip

EMPIRICAL = (
    Form(
        "exp(a * x)", 3.0, lambda x: not x.is_temperature and x.size < 20 * x.span,
        lambda x: {"a": _signed(1 / x.span, 0.7, 1.5, 3, 6, 12)},
    ),
    Form(
        "log(x / K)", 3.0, lambda x: x.is_amount and x.avoids_zero,
        lambda x: {"K": _positive(x.low / 10, 10 * x.high, 7, 100)},
    ),
    Form(
        "1 / (1 + exp(a * (x - m)))", 3.0, _any,
        lambda x: {
            "a": _signed(1 / x.span, 3, 7, 16),
            "m": _location(x),
        },
        partners=0,
    ),
    Form(
        "(1 - x)^n", 4.0, lambda x: x.is_amount and 0.3 < x.high <= 1.02,
        lambda x: {"n": _POWERS},
    ),
)  # fmt: skip

OPTIMUM = Form(
    "exp(-((x - m) / w)^2)", 3.0, lambda x: x.is_temperature or x.avoids_zero,
    lambda x: {"m": _location(x), "w": _positive(x.span / 6, 1.5 * x.span, 4, 5)}, alone=True,
)  # fmt: skip

MECHANICAL = (
    Form("sin(x)", 2.0, _angles),
    Form("cos(x)", 2.5, _angles),
    Form("sin(x - y)", 3.0, _angles, partners=0, symmetric=True),
    Form("sin(x) * cos(y)", 3.5, _angles, partners=0),
    Form("sin(x) * cos(x)", 4.0, _angles, partners=0),
    Form("abs(x)", 3.0, lambda x: x.low < 0 < x.high),
)


def _frequency(x: Variable) -> dict[str, Any]:
    """Angular frequencies of 1 to 120 radians across the range of x."""
    grid = np.r_[1.0, np.arange(2, 120, 1.5)] / x.span
    return {"w": Axis(grid, 0.3 / x.span, 200 / x.span, 1 / x.span)}


WAVES = (
    Form("sin(w * x)", 3.0, _any, _frequency, partners=0),
    Form("cos(w * x)", 3.0, _any, _frequency, partners=0),
)


def waves_in_time() -> list[Form]:
    """`WAVES` as functions of time, for forced systems."""
    return [replace(wave, text=wave.text.replace("x", "t"), variables=("t",)) for wave in WAVES]


CRYSTALLINE = (
    *(Form(text, 2.0, could_be_supersaturation, alone=True) for text in ("x - 1", "log(x)")),
    *(Form(f"(x - 1)^{n}", 1.0 + 0.7 * n, could_be_supersaturation, alone=True) for n in (2, 3, 4)),
    Form("(x - 1)^n", 3.0, could_be_supersaturation, lambda x: {"n": _POWERS}, alone=True),
    # Classical nucleation, in S and in S - 1. It stops where the solution is undersaturated.
    Form(
        "exp(-B / log(max(x, 1.000001))^2)", 2.0, could_be_supersaturation,
        lambda x: _barrier(x.high),
    ),
    Form(
        "exp(-B / (y^3 * log(max(x, 1.000001))^2))", 2.0,
        lambda x, y: could_be_supersaturation(x) and y.is_kelvin,
        lambda x, y: _barrier(x.high, y.middle**3),
    ),
    Form(
        "exp(-B / log(1 + max(x, 1e-6))^2)", 4.0, lambda x: -0.2 <= x.low < 0.8 and 0 < x.high < 20,
        lambda x: _barrier(1 + x.high),
    ),
)  # fmt: skip

MAX_OWN_CONSTANTS = 3
_OWN_GRID_POINTS = (40, 20, 11)  # on each axis, for 1, 2 and 3 constants: a grid is their product
_MAX_OWN_SYMBOLS = 40  # so that a formula with it still fits the interpreter


def own_forms(texts: Iterable[str], variables: Sequence[str]) -> list[Form]:
    """Forms that the user wrote. A name that is not one of `variables` is a positive constant."""
    return [_own_form(text, variables) for text in ([texts] if isinstance(texts, str) else texts)]


def fitted_form(expr: Expr, variables: Sequence[str], fitted: Mapping[str, float]) -> list[Form]:
    """A model's own formula as a form, if it can be one. Its constants start as `fitted`."""
    used = tuple(name for name in names(expr) if name in variables)
    if not used or _is_too_much(expr):
        return []
    axes = {
        name: _positive(x, x, 1, 1e3) if x > 0 else _signed(abs(x) or 1.0, 1)
        for name, x in fitted.items()
        if name in names(expr)
    }
    return [Form(to_text(expr), 0.0, _any, lambda *seen: axes, variables=used)]


def _is_too_much(expr: Expr) -> bool:
    """For the interpreter, which has no conditions and little room."""
    has_condition = any(is_call(node, "if", *COMPARISONS) for node in walk(expr))
    return has_condition or written_size(expr) > _MAX_OWN_SYMBOLS


def _own_form(text: str, known: Sequence[str]) -> Form:
    """The candidate factor that a user wrote as `text`, in some of the `known` variables.

    Its other names are positive constants, searched on a wide geometric grid.
    """
    expr = parse_expression(text, f"the form {text!r}")
    variables = tuple(name for name in names(expr) if name in known)
    constants = [name for name in names(expr) if name not in known]
    if not variables or len(constants) > MAX_OWN_CONSTANTS:
        raise ModelError(
            f"The form {text!r} must use one of {', '.join(known)} and at most {MAX_OWN_CONSTANTS} "
            "constants. Leave out the factor in front, which is fitted anyway."
        )
    if _is_too_much(expr):
        raise ModelError(
            f"The form {text!r} has a condition or more than {_MAX_OWN_SYMBOLS} symbols. Write a "
            "short expression, with min and max in place of if."
        )

    def axes(*seen: Variable) -> dict[str, Any]:
        """One grid for every constant, which covers 1, the variables' sizes and their inverses."""
        sizes = [1.0, *(x.size**power for x in seen for power in (1, -1))]
        count = _OWN_GRID_POINTS[len(constants) - 1]
        return dict.fromkeys(constants, _positive(min(sizes) / 30, 30 * max(sizes), count, 1e3))

    return Form(text, 0.0, _any, axes, variables=variables)
