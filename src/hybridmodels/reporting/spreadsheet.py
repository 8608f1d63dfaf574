"""Write CSV in which users' text stays text."""

import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TextIO

import numpy as np

from .sections import printable

_FORMULA = re.compile(r"\s*(?![+-][\d.]+$)[=+\-@]")
_BLOCK = 10_000  # rows that are Python objects at one time


def write_csv(file: TextIO, columns: Mapping[str, Any]) -> None:
    """Write named columns as CSV. Numbers keep all digits; None and NaN leave the cell empty."""
    file.write(_lines([[_cell(name)] for name in columns]))
    for first in range(0, len(next(iter(columns.values()), ())), _BLOCK):
        file.write(_lines([_cells(column[first : first + _BLOCK]) for column in columns.values()]))


def as_csv(columns: Mapping[str, Any]) -> bytes:
    text = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    write_csv(text, columns)
    return text.detach().getvalue()


def _lines(columns: Sequence[Iterable[str]]) -> str:
    """The `csv` module would search every number for commas, which doubles the time."""
    return "".join([(line or '""') + "\n" for line in map(",".join, zip(*columns))])


def _cells(column: Any) -> Iterable[str]:
    """Arrays take short cuts: what repeats is spelled once, and plain numbers need no checks."""
    if not hasattr(column, "dtype"):
        return map(_cell, column)
    if column.dtype.kind in "OU":
        return map(lru_cache(None, typed=True)(_cell), column.tolist())
    if (column != column).any():
        return map(_cell, column.tolist())
    distinct, places = np.unique(column, return_inverse=True)
    if 2 * len(distinct) > len(column):
        return map(repr, column.tolist())
    return np.array(list(map(repr, distinct.tolist())), object)[places].tolist()


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, str):
        return str(value)
    # An apostrophe tells a spreadsheet that this is no formula. No line break is `printable`.
    text = ("'" if _FORMULA.match(value) else "") + printable(value)
    return '"' + text.replace('"', '""') + '"' if '"' in text or "," in text else text
