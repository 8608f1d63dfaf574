"""Interval arithmetic with outward rounding, on many boxes at once.

An interval stands for finite real numbers, so an infinite end is open. NaN at either end means
"perhaps undefined", and spreads to every result. Callers silence NumPy's warnings.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

LARGEST = sys.float_info.max
TINY, HUGE = 1e-300, 1e300  # a little inside the range of floats, with room for rounding
_LIBRARY_ERROR = 2.0**-48  # 16 units in the last place; NumPy's functions are within 4
_MOST_MULTIPLIED = 1024  # the highest whole power that is enclosed by multiplying


class Interval:
    """The reals from `lo` to `hi`, which are floats or arrays of one shape.

    `nonzero` records that 0 is left out even where it is an end, as for exp(-t).
    """

    __slots__ = ("hi", "lo", "nonzero")

    def __init__(self, lo: Any, hi: Any, nonzero: Any = False) -> None:
        """NaN at either end makes both NaN. `nonzero` is heeded only where just one end is 0."""
        undefined = np.isnan(lo) | np.isnan(hi)
        self.lo: Any = np.where(undefined, np.nan, np.minimum(lo, LARGEST))
        self.hi: Any = np.where(undefined, np.nan, np.maximum(hi, -LARGEST))
        lo, hi = self.lo, self.hi
        self.nonzero: Any = (lo > 0) | (hi < 0) | (nonzero & ((lo == 0) ^ (hi == 0)))

    @property
    def defined(self) -> Any:
        return ~np.isnan(self.lo)

    def above_zero(self, strictly: bool) -> Any:
        """Where every value is at least 0, or `strictly` above it."""
        return (self.lo >= 0) & (self.nonzero | (not strictly))

    def only(self, where: Any) -> Interval:
        """The same interval where `where` holds, and undefined elsewhere."""
        return Interval(np.where(where, self.lo, np.nan), self.hi, self.nonzero)

    def clip(self, lo: Any, hi: Any, nonzero: Any = False) -> Interval:
        """The intersection with [lo, hi], which is known from elsewhere to hold the same value."""
        return Interval(np.maximum(self.lo, lo), np.minimum(self.hi, hi), self.nonzero | nonzero)

    def __getitem__(self, index: Any) -> Interval:
        return Interval(self.lo[index], self.hi[index], self.nonzero[index])

    def __neg__(self) -> Interval:
        return Interval(-self.hi, -self.lo, self.nonzero)

    def __add__(self, other: Interval) -> Interval:
        """The sum, rounded outwards. Terms of one sign cannot cancel, so they keep `nonzero`."""
        same_sign = ((self.lo >= 0) & (other.lo >= 0)) | ((self.hi <= 0) & (other.hi <= 0))
        lo, hi = _sum_down(self.lo, other.lo), -_sum_down(-self.hi, -other.hi)
        return Interval(lo, hi, same_sign & (self.nonzero | other.nonzero))

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        """The least and the greatest product of two ends, rounded outwards unless exact."""
        ends = np.array(np.broadcast_arrays(self.lo, self.hi, other.lo, other.hi))
        a, b = ends[:2, None], ends[None, 2:]
        fits_float32 = (
            ends.astype(np.float32) == ends
        )  # the product of two such fits a float64 exactly
        unit = np.abs(ends) == 1
        zero = (a == 0) | (b == 0)
        sign = np.sign(a) * np.sign(b)
        exact = (
            zero
            | (fits_float32[:2, None] & fits_float32[None, 2:])
            | unit[:2, None]
            | unit[None, 2:]
        )
        product = np.where(zero, sign, a * b)  # 0 * inf is 0, and 0 * NaN stays NaN
        kept = exact | (product == 0)  # an underflow keeps its side of zero
        lo = np.where(exact | (kept & (sign > 0)), product, np.nextafter(product, -np.inf))
        hi = np.where(exact | (kept & (sign < 0)), product, np.nextafter(product, np.inf))
        return Interval(lo.min((0, 1)), hi.max((0, 1)), self.nonzero & other.nonzero)

    def __truediv__(self, other: Interval) -> Interval:
        """The product with 1 / other, which is undefined where `other` may be 0."""
        magnitude = abs(other)
        lo, hi = 1 / magnitude.hi, 1 / np.abs(magnitude.lo)
        lo = np.where(magnitude.hi == 1, lo, np.nextafter(lo, 0))
        inverse = Interval(
            lo, np.where(magnitude.lo == 1, hi, np.nextafter(hi, np.inf)), nonzero=True
        )
        return self * select(other.lo >= 0, inverse, -inverse).only(other.nonzero)

    def __abs__(self) -> Interval:
        least = np.maximum(np.maximum(self.lo, -self.hi), 0.0)
        return Interval(least, np.maximum(-self.lo, self.hi), self.nonzero)

    def __matmul__(self, other: Interval) -> Interval:
        """The product of finite matrices, by midpoints and radii.

        (a ± ra)(b ± rb) lies within ab ± (|a| rb + ra (|b| + rb)), plus the rounding of ab.
        """
        (a, ra), (b, rb) = self.ball(), other.ball()
        rounding = (a.shape[-1] + 4) * 2.0**-51  # four times the bound for any order of summation
        radius = np.abs(a) @ (rb + rounding * np.abs(b)) + ra @ (np.abs(b) + rb)
        radius = radius * (1 + rounding) + TINY
        return point(a @ b) + Interval(-radius, radius)

    def ball(self) -> tuple[Any, Any]:
        """The midpoint, and a radius around it that covers the interval."""
        middle = self.lo / 2 + self.hi / 2
        return middle, abs(self - point(middle)).hi


def _sum_down(a: Any, b: Any) -> Any:
    """a + b, rounded towards minus infinity."""
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)  # Knuth's exact rounding error
    return np.where(error >= 0, total, np.nextafter(total, -np.inf))


def point(x: Any) -> Interval:
    return Interval(x, x)


def round_down(x: Fraction | float) -> float:
    """The greatest float that is not above x."""
    if isinstance(x, float):
        return x
    if abs(x) > LARGEST:
        return LARGEST if x > 0 else -math.inf
    near = float(x)
    return near if near <= x else math.nextafter(near, -math.inf)


def between(lo: Fraction | float, hi: Fraction | float, nonzero: bool = False) -> Interval:
    """The tightest interval of floats that holds these exact ends."""
    return Interval(round_down(lo), -round_down(-hi), nonzero)


ZERO, ONE, UNDEFINED = point(0.0), point(1.0), point(math.nan)
PI = Interval(math.pi, math.nextafter(math.pi, 4))


def select(condition: Any, a: Interval, b: Interval) -> Interval:
    """`a` where the condition holds, and `b` elsewhere."""
    pairs = (a.lo, b.lo), (a.hi, b.hi), (a.nonzero, b.nonzero)
    return Interval(*(np.where(condition, x, y) for x, y in pairs))


def hull(a: Interval, b: Interval) -> Interval:
    """The least interval that holds both."""
    return Interval(np.minimum(a.lo, b.lo), np.maximum(a.hi, b.hi), a.nonzero & b.nonzero)


def maximum(a: Interval, b: Interval) -> Interval:
    positive = a.above_zero(strictly=True) | b.above_zero(strictly=True) | (a.nonzero & b.nonzero)
    return Interval(np.maximum(a.lo, b.lo), np.maximum(a.hi, b.hi), positive)


def minimum(a: Interval, b: Interval) -> Interval:
    return -maximum(-a, -b)


def _widened(lo: Any, hi: Any) -> Interval:
    """[lo, hi], widened by the error of the NumPy function (such as exp) that gave its ends."""
    lo, hi = np.minimum(lo, LARGEST), np.maximum(hi, -LARGEST)
    return Interval(
        lo - (np.abs(lo) * _LIBRARY_ERROR + TINY), hi + (np.abs(hi) * _LIBRARY_ERROR + TINY)
    )


def _increasing(function: Callable[[Any], Any], x: Interval, at: float, value: float) -> Interval:
    """The range over x of an increasing function, which is exactly `value` at the point `at`."""
    found = _widened(function(x.lo), function(x.hi))
    return found.clip(np.where(x.lo >= at, value, -np.inf), np.where(x.hi <= at, value, np.inf))


def exp(x: Interval) -> Interval:
    return _increasing(np.exp, x, at=0.0, value=1.0).clip(0.0, np.inf, nonzero=True)


def log(x: Interval) -> Interval:
    return _increasing(np.log, x, at=1.0, value=0.0).only(x.above_zero(strictly=True))


def tanh(x: Interval) -> Interval:
    return _increasing(np.tanh, x, at=0.0, value=0.0).clip(-1.0, 1.0, x.nonzero)


def atan(x: Interval) -> Interval:
    return _increasing(np.arctan, x, at=0.0, value=0.0).clip(-np.inf, np.inf, x.nonzero)


def floor(x: Interval) -> Interval:
    return Interval(np.floor(x.lo), np.floor(x.hi))


def logistic(x: Interval) -> Interval:
    return ONE / (ONE + exp(-x))


def softplus(x: Interval) -> Interval:
    return _increasing(lambda z: np.logaddexp(z, 0.0), x, at=-np.inf, value=0.0).clip(
        0.0, np.inf, nonzero=True
    )


def _meets(x: Interval, phase: float, period: float) -> Any:
    """Whether x may hold one of the points pi * (phase + n * period)."""
    turns = (x / PI - point(phase)) * point(1 / period)
    return np.floor(turns.hi) >= turns.lo


def _wave(function: Callable[[Any], Any], x: Interval, crest: float) -> Interval:
    """The range over x of sin or cos, which has its maxima at pi * (crest + 2 n).

    It is that of the values at the ends of x, extended to 1 or -1 if x may hold a maximum or
    minimum.
    """
    a, b = function(x.lo), function(x.hi)
    ends = _widened(np.minimum(a, b), np.maximum(a, b))
    lo = np.where(_meets(x, crest + 1, 2), -1.0, ends.lo)
    return Interval(lo, np.where(_meets(x, crest, 2), 1.0, ends.hi)).clip(-1.0, 1.0)


def sin(x: Interval) -> Interval:
    """The range of the sine. Within 3 (below pi) of 0 it has the sign of x, despite rounding."""
    lo = np.where((x.lo >= 0) & (x.hi <= 3), 0.0, -1.0)
    hi = np.where((x.hi <= 0) & (x.lo >= -3), 0.0, 1.0)
    return _wave(np.sin, x, crest=0.5).clip(lo, hi)


def cos(x: Interval) -> Interval:
    return _wave(np.cos, x, crest=0.0).clip(np.where(abs(x).hi == 0, 1.0, -1.0), 1.0)


def tan(x: Interval) -> Interval:
    return sin(x) / cos(x)


def whole_power(x: Interval, n: int) -> Interval:
    """x^n, by repeated squaring of each end."""
    if n <= 0:
        return ONE / whole_power(x, -n) if n else ONE.only(x.defined)
    x = x if n % 2 else abs(x)

    def raised(end: Any) -> Interval:
        """An enclosure of end^n: the product of the squares that the bits of n select."""
        squares = [point(end)]
        while len(squares) < n.bit_length():
            squares.append(squares[-1] * squares[-1])
        return reduce(Interval.__mul__, (s for i, s in enumerate(squares) if n >> i & 1))

    return Interval(raised(x.lo).lo, raised(x.hi).hi, x.nonzero)


def power(x: Interval, n: Interval) -> Interval:
    """x^n as the solver has it: a negative base gives 0, unless n is a whole number."""
    if np.ndim(n.lo) == 0 and n.lo == n.hi and n.lo % 1 == 0 and abs(n.lo) <= _MOST_MULTIPLIED:
        return whole_power(x, int(n.lo))

    def non_negative_power(base: Interval) -> Interval:
        """base^n = exp(n log(base)), over the part of `base` that is not negative."""
        positive = Interval(np.maximum(base.lo, 0), np.maximum(base.hi, TINY), nonzero=True)
        found = exp(n * log(positive))
        at_zero = select(n.above_zero(strictly=True), ZERO, Interval(0.0, 1.0)).only(n.lo >= 0)
        touching = select(base.hi > 0, hull(found, at_zero), at_zero)
        return select(base.above_zero(strictly=True), found, touching)

    largest_if_negative = non_negative_power(-x).hi
    may_be_whole = np.floor(n.hi) >= n.lo
    of_negative = select(may_be_whole, Interval(-largest_if_negative, largest_if_negative), ZERO)
    of_positive = non_negative_power(x)
    found = select(
        x.lo >= 0, of_positive, select(x.hi < 0, of_negative, hull(of_positive, of_negative))
    )
    return found.only(x.defined & n.defined)
