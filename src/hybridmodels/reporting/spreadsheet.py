"""Write CSV in which users' text stays text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, TextIO

from .sections import printable

_FORMULA = re.compile(r"\s*(?![+-][\d.]+$)[=+\-@]")


def write_csv(file: TextIO, columns: Mapping[str, Iterable[Any]]) -> None:
    """Numbers keep all their digits. None and NaN leave the cell empty."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(zip(*(map(_cell, column) for column in columns.values())))


def as_csv(columns: Mapping[str, Iterable[Any]]) -> bytes:
    write_csv(text := io.StringIO(), columns)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    if isinstance(value, str):  # an apostrophe tells a spreadsheet that this is no formula
        return "'" * bool(_FORMULA.match(value)) + printable(value)
    return None if isinstance(value, float) and math.isnan(value) else value
