"""Finds the header among a file's first rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from hybridmodels.data.dataset import DataError
from hybridmodels.data.labels import is_label_name
from hybridmodels.data.table import SECONDS, Cell, as_text, no_header, split_header, time_candidates

from .cells import NO_VALUE, is_blank, is_number
from .times import is_date, is_time

Row = tuple[int, Sequence[Cell]]
"""A line number and its cells."""

HEAD_ROWS = 500
"""The header is looked for in this many rows that are not empty."""

SURE = 7

_PLATE_COLUMNS = f" {' '.join(map(str, range(1, 49)))} "
_STARTS_AS_NUMBER = re.compile(r"[-+\u2212<>'=\"]*[.,]?\d")


@dataclass(frozen=True)
class Wanted:
    """What the user said of the table."""

    timeless: bool = False
    time_header: str | None = None
    """The header of the times, or their position as in `#1`."""
    part: int | None = None
    """Which of the tables that stand under one another, from 1."""

    @property
    def position(self) -> int | None:
        """The position of the times from 0, if that is how they were given."""
        match = re.fullmatch(r"#([1-9]\d{0,5})", self.time_header or "")
        return int(match[1]) - 1 if match else None

    def times_in(self, cells: Sequence[str]) -> list[int]:
        """The positions of the cells that name the times: as the user did, or else as usual."""
        return _named(self.time_header, cells) or _usual(cells)


@dataclass(frozen=True)
class Header:
    index: int
    """Its position among the first rows; -1 if the samples start at once."""
    cells: list[str]
    time: int
    """The column that tells samples from remarks: the times, or without them the first."""
    rank: int
    """How much it looks like a header; `SURE` at best."""
    timeless: bool = False
    labelled: bool = False
    """Whether its rows name runs or wells, and so may have no numbers."""
    across: bool = False
    """Whether the row holds the times themselves, and each row under it is a column."""

    @property
    def is_table(self) -> bool:
        """Whether it names several columns and has times under it."""
        return self.rank >= SURE - 1


def find_header(head: Sequence[Row], wanted: Wanted) -> Header | None:
    """The header among the first rows of a file. It names a time column, unless none is wanted."""
    best = None
    if wanted.time_header and wanted.position is None:
        best = _header_naming(head, lambda cells: _named(wanted.time_header, cells))
    if not (best and best.is_table):
        usual = _header_naming(head, _usual)
        best = usual if usual and (usual.is_table or not best) else best
    if wanted.position is not None and not (
        best and best.is_table and best.time == wanted.position
    ):
        best = best if best and best.across else _header_over(head, wanted.position) or best
    if wanted.timeless and not (best and best.is_table):
        return _header_without_time(head) or best
    return best


def missing_header(source: str, heads: Sequence[Sequence[Row]], wanted: Wanted) -> DataError:
    """The error for a file without a header. `heads` are its first rows, in each way to read it."""
    found = [(0, 0, [])]
    for head in filter(None, heads):
        # The likeliest is the row above the longest run of numbers.
        runs = groupby(range(len(head)), lambda i, head=head: sum(map(is_number, head[i][1])) > 1)
        run = max((list(run) for numeric, run in runs if numeric), key=len, default=[])
        cells = list(filter(None, texts(head[max(run[0] - 1, 0) if run else 0][1])))
        found.append((len(run), len(cells), cells))
    return no_header(source, max(found)[2], wanted.timeless)


def _named(header: str | None, cells: Sequence[str]) -> list[int]:
    """The position of the cell that is `header`, with or without its unit, in a list."""
    name = as_text(header or "")
    for fold in (str, str.lower) if name else ():
        for position, cell in enumerate(cells):
            if fold(name) in (fold(cell), fold(split_header(cell)[0])):
                return [position]
    return []


def _usual(cells: Sequence[str]) -> list[int]:
    return time_candidates(["" if x[:1].isdigit() else split_header(x)[0] for x in cells])


def _header_naming(head: Sequence[Row], find: Callable[[list[str]], list[int]]) -> Header | None:
    """The first of the rows that look most like a header. A title may say `Time, 12:30` too."""
    best = None
    for index, (_, row) in enumerate(head):
        cells = _header_texts(row)
        found = find(cells)
        if not found:
            continue
        time = found[0]
        under = [row[time] for _, row in head[index + 1 : index + 5] if len(row) > time]
        if _is_setting(cells, time, head[index + 1 : index + 4]):
            continue
        several_columns = sum(map(bool, cells)) > 1
        times_under = any(map(starts_as_time, under))
        if not times_under and _runs_across(cells[time + 1 :], head[index + 1 :]):
            return Header(index, cells, time, SURE, across=True)
        only_names = not any(map(is_time, cells)) and not cells[time].lower().startswith("date")
        only_names &= not any(cell.endswith(":") for cell in cells)  # as the names of settings do
        rank = 4 * several_columns + 2 * times_under + only_names
        if best is None or rank > best.rank:
            best = Header(index, cells, time, rank)
        if rank == SURE:
            break
    return best


def _is_setting(cells: list[str], time: int, below: Sequence[Row]) -> bool:
    """Whether a row is a name with its value, as `TIME 19:45:31` or `XUNITS SEC` among others."""
    if sum(map(bool, cells)) != 2:
        return False
    if any(is_time(cell) and not is_number(cell) for cell in cells):
        return True
    names = [texts(row, 1)[0] for _, row in below]
    are_names = len(set(names)) == 3 and not any(map(starts_as_time, names))
    return time == 1 and are_names and not is_label_name(cells[0]) and not holds_values(below[0][1])


def _runs_across(cells: list[str], below: Sequence[Row]) -> bool:
    """Whether the cells are a row of times, with readings under them."""
    times = list(filter(None, cells))
    if len(set(times)) < 3 or not all(map(starts_as_time, times)):
        return False
    return any(sum(map(is_number, row)) >= 3 for _, row in below)


def _header_over(head: Sequence[Row], time: int) -> Header | None:
    """The row above the first rows that have a time in the column `time`, and a reading."""

    def has_time(index: int) -> bool:
        return len(head[index][1]) > time and is_time(head[index][1][time])

    def is_sample(index: int) -> bool:
        row = head[index][1]
        return has_time(index) and holds_values([*row[:time], *row[time + 1 :]])

    runs = [list(run) for samples, run in groupby(range(len(head)), is_sample) if samples]
    if not runs:
        return None
    first = next((run for run in runs if len(run) > 1), runs[0])[0]
    width, index = len(head[first][1]), first - 1
    while index >= 0 and has_time(index) and sum(map(bool, texts(head[index][1]))) == 1:
        index -= 1
    if index > 0 and is_units_row(head[index][1], time) and texts(head[index][1], width)[time]:
        index -= sum(map(bool, texts(head[index - 1][1]))) > 1
    cells = _header_texts(head[index][1]) if index >= 0 else []
    if len(cells) <= max(time, 1):  # a title
        return Header(index, [""] * width, time, SURE - 1)
    return Header(index, cells, time, SURE - 1)


def _header_without_time(head: Sequence[Row]) -> Header | None:
    """The widest row of names that stands right above numbers, or above bracketed units.

    A plate map may have no numbers at all. It is known by its column of wells, or by its frame.
    """
    for index, ((_, row), (_, under)) in enumerate(pairwise(head[:20])):
        cells, letter = texts(row), next(filter(None, texts(under)), "")
        corner = [*texts(under), ""].index(letter)
        numbers = list(filter(None, cells[corner + 1 :]))
        in_order = len(numbers) > 1 and f" {' '.join(numbers)} " in _PLATE_COLUMNS
        if in_order and re.fullmatch("[A-P]", letter):
            return Header(index, cells, corner, SURE, timeless=True, labelled=True)
    rows = [
        (index, texts(row))
        for index, (_, row) in enumerate(head)
        if not all(text[:1] in "[(-" and not is_number(text) for text in map(as_text, row))
    ]
    candidates = [
        (sum(map(bool, cells)), names_runs, sum(map(is_number, under)), index)
        for i, ((index, cells), (_, under)) in enumerate(pairwise(rows))
        if (names_runs := i < 3 and any(map(is_label_name, cells))) or holds_values(under)
        if not holds_values(cells)
    ]
    if not candidates:
        return None
    width, labelled, numbers, index = max(candidates, key=lambda each: each[:3])
    cells = _header_texts(head[index][1])
    first = next(position for position, cell in enumerate(cells) if cell)
    return Header(
        index, cells, first, 0 if width == 1 else SURE - (numbers != width), True, labelled
    )


def _header_texts(row: Sequence[Cell]) -> list[str]:
    cells = texts(row)
    if cells:
        cells[0] = cells[0].removeprefix("# ") if cells[0] != "#time" else "time"
    return cells


def texts(row: Sequence[Cell], width: int | None = None) -> list[str]:
    """The cells as text, padded or cut to `width`."""
    return [as_text(cell) for cell in row[:width]] + [""] * ((width or 0) - len(row))


def holds_values(row: Sequence[Cell]) -> bool:
    return any(cell != "" and (cell == NO_VALUE or is_number(cell)) for cell in row)


def starts_as_time(cell: Cell) -> bool:
    text = as_text(cell)
    return bool(_STARTS_AS_NUMBER.match(text)) or is_date(text)


def is_units_row(row: Sequence[Cell], time: int, experiment: int | None = None) -> bool:
    """Whether the row under the header holds units. `time` and `experiment` are positions."""
    if holds_values([cell for cell in row if as_text(cell) != "1"]):
        return False
    cells = texts(row, max(len(row), time + 1))
    if not is_blank(cells[time]):
        unit = bare_unit(cells[time])
        is_format = re.fullmatch(r"[dhmsy]+([-:/. ][dhmsy]+)+|units?", unit, re.IGNORECASE)
        return unit.lower() in SECONDS or unit != cells[time] or bool(is_format)
    if any(re.match(r"[<>]|[-+.\d]+(?![/\d^])", text) for text in cells):
        return False  # a sample that lacks its time, unlike `1/s` or `10^6 cells`
    return any(
        not is_blank(text) and len(text) <= 20 for i, text in enumerate(cells) if i != experiment
    )


def bare_unit(text: str) -> str:
    unit = text[1:-1].strip() if text[:1] + text[-1:] in ("[]", "()") else text
    return "" if unit in ("-", "\u2013") else unit
