"""Estimates with the digits that their errors support. JSON and CSV keep all."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .sections import number

_ERROR_DIGITS = 2
_FEWEST, _MOST = 2, 9  # significant digits; past the second lies the solver's error
_UNSURE_DIGITS = 3  # of a value that the data do not fix


class Rounded(NamedTuple):
    """Each is empty where there is no such number."""

    value: str
    error: str
    interval: str


def rounded(
    value: float | None, error: float | None, ends: Sequence[float | None] | None = None
) -> Rounded:
    """The error to two digits, and the value and the `ends` of its interval to the same place.

    An end that is None is open. One that lies nearer than the error, as a profile's can, sets the
    place, and a number far smaller than the error keeps two digits of its own.
    """
    closed = [end for end in ends or () if end is not None]
    reaches = [] if value is None else [abs(end - value) for end in closed]
    if error and math.isfinite(error):  # a value may lie as near to its bound as it likes
        reaches = [x for x in reaches if x > error / 1000]
    step = min((x for x in (error, *reaches) if x and math.isfinite(x)), default=None)
    is_open = ends is not None and len(closed) < len(ends)

    def text(x: float | None) -> str:
        if not x or not math.isfinite(x):
            return number(x)
        if step is None or (is_open and not error):
            return number(x, _UNSURE_DIGITS if is_open else 6)
        last = _exponent(step, _ERROR_DIGITS) - _ERROR_DIGITS + 1
        return _with_digits(x, _exponent(round(x, -last) or x, _MOST) - last + 1)

    return Rounded(
        text(value),
        _with_digits(error, _ERROR_DIGITS) if error and math.isfinite(error) else number(error),
        " to ".join(text(end) or "open" for end in ends or ()),
    )


def _exponent(x: float, digits: int) -> int:
    """The power of ten of the first digit, once `x` is rounded to so many."""
    return int(f"{x:.{digits - 1}e}".partition("e")[2])


def _with_digits(x: float, digits: int) -> str:
    """With the zeros at its end, which say how well it is known."""
    digits = min(max(digits, _FEWEST), _MOST)
    scientific, exponent = f"{x:.{digits - 1}e}", _exponent(x, digits)
    if not -5 < exponent < max(6, digits):
        return scientific
    return f"{float(scientific):.{max(digits - 1 - exponent, 0)}f}"
