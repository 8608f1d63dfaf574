"""A short cut through long CSV files in which nothing is in doubt: about three times faster."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hybridmodels.data.dataset import DataError
from hybridmodels.data.table import Column, Table

from .layout import HEAD_ROWS, Header, Row, build_table
from .long import NAME_COLUMNS

_LABELS = ("experiment", *NAME_COLUMNS, "unit", "units", "date")  # `01` is not `1` there


def plain_table(
    source: str, text: str, lines: Iterator[str], head: Sequence[Row], header: Header
) -> Table | None:
    """Read a long comma-separated table quickly, with NumPy for the columns of numbers.

    `text` is the whole file and `lines` its lines. `head` has its first rows, already split. None
    unless every line from the first sample on is a whole sample, without quotation marks.
    """
    if len(head) < HEAD_ROWS:
        return None
    try:
        table = build_table(source, head, header, (), ",")
    except DataError:
        return None
    columns, first = table.columns, int(table.lines[0])
    last_line, _ = head[-1]
    if len(columns) != len(header.cells) or len(table.lines) != last_line + 1 - first:
        return None
    kinds = [float if _holds_numbers(column) else object for column in columns]
    last_quoted_line = 1 + text.count("\n", 0, text.rfind('"') + 1)
    if kinds[header.time] is object or last_quoted_line >= first:
        return None
    try:
        fields = [(f"f{i}", kind) for i, kind in enumerate(kinds)]
        rows = np.loadtxt(lines, fields, comments=None, delimiter=",", skiprows=first - 1)
    except ValueError:
        return None
    if len(rows) != text.rstrip("\r\n").count("\n") + 2 - first:  # empty lines were skipped
        return None
    for column, (field, kind) in zip(columns, fields):
        cells = rows[field]
        if kind is float and not np.isfinite(cells).all():
            return None
        if column.name.lower() == "experiment" and cells[-1] != cells[-2]:  # perhaps a total
            return None
        column.cells = cells.copy() if kind is float else cells.tolist()
    table.lines = first + np.arange(len(rows))
    return table


def _holds_numbers(column: Column) -> bool:
    """Whether every cell is a finite number, in a column that is not one of labels."""
    try:
        finite = all(math.isfinite(float(cell)) for cell in column.cells)
    except ValueError:
        return False
    return finite and column.name.lower() not in _LABELS
