"""A short cut through long text files in which nothing is in doubt: about five times faster."""

import io
import math
from collections.abc import Sequence

import numpy as np

from hybridmodels.data.dataset import DataError
from hybridmodels.data.labels import is_label_name
from hybridmodels.data.table import Cell, Column, Table

from .cells import Blocks, Parsed
from .exports import chosen_table
from .headers import HEAD_ROWS, Header, Row, Wanted
from .layout import SUMMARY
from .long import NAME_COLUMNS

_LABELS = (*NAME_COLUMNS, "unit", "units", "date")  # `01` is not `1` there
_WIDEST = 64  # bytes in a cell of text


def plain_table(
    source: str, data: bytes, head: Sequence[Row], header: Header, wanted: Wanted, separator: str
) -> Table | None:
    """Read a long table with commas or tabs quickly, with NumPy for its columns.

    `data` is the whole file, and `head` has its first rows, already split. None unless every line
    from the first sample on is a whole sample, without quotation marks or decimal commas.
    """
    if len(head) < HEAD_ROWS or separator not in ",\t" or wanted.part or header.across:
        return None
    try:
        table = chosen_table(source, iter(head), header, wanted, separator)
    except DataError:
        return None
    columns, first = table.columns, int(table.lines[0])
    if [column.position for column in columns] != list(range(1, len(header.cells) + 1)):
        return None
    if not np.array_equal(table.lines, np.arange(first, head[-1][0] + 1)):
        return None
    last_doubt = max(data.rfind(b'"'), data.rfind(b",") if separator != "," else -1)
    numeric = [_holds_numbers(column) for column in columns]
    if not numeric[header.time] or 1 + data.count(b"\n", 0, last_doubt + 1) >= first:
        return None
    lines = np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")) + 1
    lines -= data[-200:].count(b"\n", len(data[-200:].rstrip(b"\r\n")), -1)
    # A column may have its first empty cell, or limit, far down.
    for floats in (numeric, [i == header.time for i in range(len(columns))]):
        fields = [(f"f{i}", float if x else _text_type(columns[i])) for i, x in enumerate(floats)]
        text = io.TextIOWrapper(io.BytesIO(data), "latin-1")  # which leaves the bytes as they are
        try:
            rows = np.loadtxt(text, fields, comments=None, delimiter=separator, skiprows=first - 1)
            break
        except ValueError:
            continue
    else:
        return None
    if len(rows) != lines + 1 - first:  # empty lines were skipped
        return None
    for column, (field, kind) in zip(columns, fields):
        cells = rows[field].copy()
        if not np.isfinite(cells).all() if kind is float else _is_cut(cells):
            return None
        if (
            kind is not float
            and cells[-1] != cells[-2]
            and SUMMARY.fullmatch(cells[-1].decode().strip())
        ):
            return None
        column.cells = cells if kind is float else _cells(cells, _is_label(column))
    table.lines = first + np.arange(len(rows))
    return table


def _is_label(column: Column) -> bool:
    """Whether its cells are names, even if they look like numbers."""
    if column.name.lower() in _LABELS or is_label_name(column.name):
        return True
    digits = (cell for cell in map(str, column.cells) if cell.isdigit())
    return any(len(cell) > 15 or (cell[0] == "0" != cell) for cell in digits)


def _holds_numbers(column: Column) -> bool:
    """Whether every cell is a finite number, in a column that is not one of labels."""
    try:
        return all(math.isfinite(float(cell)) for cell in column.cells) and not _is_label(column)
    except ValueError:
        return False


def _is_float(text: str) -> bool:
    try:
        return not math.isnan(float(text))
    except ValueError:
        return False


def _text_type(column: Column) -> str:
    return f"S{min(max(len(str(cell)) for cell in column.cells) + 8, _WIDEST)}"


def _is_cut(cells: np.ndarray) -> bool:
    """Whether a cell fills its type, and so may have been longer."""
    return bool(cells.view(np.uint8)[cells.itemsize - 1 :: cells.itemsize].any())


def _cells(raw: np.ndarray, are_labels: bool) -> list[Cell]:
    """Cells of bytes as text, but for the ordinary numbers among any that are no labels."""
    first, second = raw.view(np.uint8).reshape(len(raw), -1).T[:2]
    digit = np.where(first == ord("-"), second, first) - np.uint8(ord("0"))
    is_number = (digit < 10) & (not are_labels)
    values = np.full(len(raw), np.nan)
    try:
        numbers = raw[is_number]
        values[is_number] = numbers.astype(float)
        if b"_" in numbers.tobytes() or np.isinf(values).any():
            raise ValueError
    except ValueError:
        is_number[:] = False
    rest = raw[~is_number] if is_number.any() else raw
    # Equal neighbours share one string, which saves decoding and, later, hashing it again.
    starts = np.flatnonzero(np.r_[True, rest[1:] != rest[:-1]][: len(rest)])
    words = np.array([word.decode().lstrip(" ") for word in rest[starts].tolist()], object)
    counts = np.diff(starts, append=len(rest))
    if not is_number.any():
        return Blocks(words.tolist(), counts)
    words = np.repeat(words, counts).tolist()
    if any(map(_is_float, set(words))):  # such as `.5` or `inf`
        return [word.decode().lstrip(" ") for word in raw.tolist()]
    cells = Parsed(values.data)
    cells.values, cells.words = values, words
    for row, word in zip(np.flatnonzero(~is_number).tolist(), words):
        cells[row] = word
    return cells
