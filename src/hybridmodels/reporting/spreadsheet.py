"""Write CSV in which users' text stays text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TextIO

from .sections import printable

_FORMULA = re.compile(r"\s*(?![+-][\d.]+$)[=+\-@]")
_BLOCK = 10_000  # rows that are Python objects at one time


def write_csv(file: TextIO, columns: Mapping[str, Any]) -> None:
    """Write named columns as CSV. Numbers keep all digits; None and NaN leave the cell empty."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    for first in range(0, len(next(iter(columns.values()), ())), _BLOCK):
        parts = (_cells(column[first : first + _BLOCK]) for column in columns.values())
        writer.writerows(zip(*parts))


def as_csv(columns: Mapping[str, Any]) -> bytes:
    text = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    write_csv(text, columns)
    return text.detach().getvalue()


def _cells(column: Any) -> Iterable[Any]:
    """A column's values, ready for the CSV writer: NaN as None, and text made harmless.

    Arrays take short cuts: numbers without NaN pass as they are, and repeated names are cached.
    """
    if not hasattr(column, "dtype"):
        return map(_cell, column)
    if column.dtype.kind in "OU":
        return map(lru_cache(typed=True)(_cell), column.tolist())
    has_no_nan = (column == column).all()
    return column.tolist() if has_no_nan else map(_cell, column.tolist())


def _cell(value: Any) -> Any:
    if isinstance(value, str):  # an apostrophe tells a spreadsheet that this is no formula
        return ("'" if _FORMULA.match(value) else "") + printable(value)
    return None if isinstance(value, float) and math.isnan(value) else value
