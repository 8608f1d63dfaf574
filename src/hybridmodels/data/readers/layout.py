"""Finds the table among a file's rows: its header, units, samples, and the text around them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np

from hybridmodels.data.dataset import DataError, counted, listing, quoted
from hybridmodels.data.table import (
    MAX_CELLS,
    MAX_ROWS,
    SECONDS,
    Cell,
    Column,
    Table,
    as_text,
    check_size,
    split_header,
    time_position,
)

from .cells import NO_VALUE, is_blank, is_number
from .times import is_date, is_time

Row = tuple[int, Sequence[Cell]]
"""A line number and its cells."""

HEAD_ROWS = 200
"""The header is looked for in this many rows that are not empty."""

_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|avg|median|sd|std|st\.? ?dev|sem|min|max|minimum"
    r"|maximum|count|n)[.:]?",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"(#(?![A-Z/0]+[!?]$|N/A$|#+$)|//)")
_STARTS_AS_NUMBER = re.compile(r"[-+\u2212<>'=\"]*[.,]?\d")


@dataclass(frozen=True)
class Wanted:
    """What the user said of the times."""

    timeless: bool = False
    time_header: str | None = None
    """Their header, or their position as in `#1`."""


@dataclass(frozen=True)
class Header:
    index: int
    """Its position among the first rows."""
    cells: list[str]
    time: int
    """The column that tells samples from remarks: the times, or without them the first."""
    rank: int
    """How much it looks like a header; `SURE` at best."""

    @property
    def is_table(self) -> bool:
        """Whether it names several columns and has times under it."""
        return self.rank >= SURE - 1


SURE = 7


def find_header(head: Sequence[Row], wanted: Wanted) -> Header | None:
    """The header among the first rows of a file. It names a time column, if one is `wanted`."""
    given = wanted.time_header
    best = None
    if given and re.fullmatch(r"#[1-9]\d{0,5}", given):
        best = _header_over(head, int(given[1:]) - 1)
    elif given:
        best = _header_naming(head, lambda cells: _position_of(as_text(given), cells))
    best = best or _header_naming(head, lambda c: time_position([split_header(x)[0] for x in c]))
    if wanted.timeless and not (best and best.is_table):
        return _header_without_time(head) or best
    return best


def _position_of(header: str, cells: list[str]) -> int | None:
    found = [
        i
        for i, cell in enumerate(cells)
        if header.lower() in (cell.lower(), split_header(cell)[0].lower())
    ]
    return found[0] if found else None


def _header_over(head: Sequence[Row], time: int) -> Header | None:
    """The row above the first times in the column `time`."""
    for index, (_, row) in enumerate(head):
        if len(row) > max(time, 1) and is_time(row[time]):
            above = head[index - 1][1] if index else []
            return Header(index - 1, _texts(above, max(len(above), len(row))), time, SURE)
    return None


def _header_naming(head: Sequence[Row], find: Callable[[list[str]], int | None]) -> Header | None:
    """The first of the rows that look most like a header. A title may say `Time, 12:30` too."""
    best = None
    for index, (_, row) in enumerate(head):
        cells = [as_text(cell) for cell in row]
        if cells:
            cells[0] = cells[0].removeprefix("# ") if cells[0] != "#time" else "time"
        time = find(cells)
        if time is None:
            continue
        under = [row[time] for _, row in head[index + 1 : index + 5] if len(row) > time]
        several_columns = sum(map(bool, cells)) > 1
        times_under = any(map(_starts_as_time, under))
        only_names = not any(map(is_time, cells)) and not cells[time].lower().startswith("date")
        rank = 4 * several_columns + 2 * times_under + only_names
        if best is None or rank > best.rank:
            best = Header(index, cells, time, rank)
        if rank == SURE:
            break
    return best


def _header_without_time(head: Sequence[Row]) -> Header | None:
    """The widest row of names that stands right above numbers, or above bracketed units."""
    rows = [
        (index, [as_text(cell) for cell in row])
        for index, (_, row) in enumerate(head)
        if not all(text[:1] in "[(-" and not is_number(text) for text in map(as_text, row))
    ]
    candidates = [
        (sum(map(bool, cells)), sum(map(is_number, under)), index, cells)
        for (index, cells), (_, under) in pairwise(rows)
        if _holds_values(under) and not _holds_values(cells)
    ]
    if not candidates:
        return None
    width, numbers, index, cells = max(candidates, key=lambda each: each[:2])
    cells[0] = cells[0].removeprefix("# ")
    first = next(position for position, cell in enumerate(cells) if cell)
    return Header(index, cells, first, 0 if width == 1 else SURE - (numbers != width))


def build_table(
    source: str, head: Sequence[Row], header: Header, rest: Iterable[Row], separator: str
) -> Table:
    """The table under `header`. A workbook has no `separator`.

    `head` has the first rows of the file, with the header among them, and `rest` all later ones.
    """
    table = Table(source, "line" if separator else "row", np.empty(0), [], separator)
    _note_skipped(table, head[: max(header.index, 0)], "above the header")
    body = head[header.index + 1 :]
    names, units = map(list, zip(*map(split_header, header.cells)))
    lowered = [name.lower() for name in names]
    experiment = lowered.index("experiment") if "experiment" in lowered else None
    repeats = [[cell.lower() for cell in header.cells]]
    if body and _is_units_row(body[0][1], header.time, experiment):
        written = _texts(body[0][1], len(names))
        repeats.append([cell.lower() for cell in written])
        units = [unit or _bare_unit(cell) for unit, cell in zip(units, written)]
        table.notes.append(f"Units were read from {table.line_word} {body[0][0]}.")
        body = body[1:]

    grid = _Grid(table, len(names), [body, rest])
    keep = _sample_rows(table, grid, header.time, experiment, repeats)
    if not keep.any():
        raise DataError(f"{source} has no rows under its header. Add one row for each sample.")
    table.lines = np.array(grid.lines)[keep]
    grid.check_widths(table, keep)
    mask = None if keep.all() else keep.tolist()
    for position, name in enumerate(names):
        cells = grid.column(position)
        cells = list(compress(cells, mask)) if mask else cells
        if name or any(map(as_text, cells)):
            letter = "" if separator else _letter(position)
            text, unit = header.cells[position], units[position]
            table.columns.append(Column(text, name, unit, cells, letter, position + 1))
    return table


def drop_nameless(table: Table) -> Table:
    """The table without the columns that have no header, and with a note of each."""
    for column in table.columns:
        if not column.name:
            label = column.letter or column.position
            table.notes.append(f"Column {label} has no header and was not read.")
    table.columns = [column for column in table.columns if column.name]
    return table


class _Grid:
    """Rows of one width in a single list, which costs far less than a list for each."""

    def __init__(self, table: Table, width: int, parts: list[Iterable[Row]]) -> None:
        """Read the numbered rows of all `parts`, each padded or cut to `width`."""
        self.width = width
        self.cells: list[Cell] = []
        self.lines: list[int] = []
        self.short: list[int] = []  # the rows with too few cells
        self.padded: list[int] = []  # those with surplus cells that are all empty
        self.beyond: dict[int, Sequence[Cell]] = {}  # the surplus cells of other long rows
        check_size(table.source, 0, width)
        most = min(MAX_ROWS, MAX_CELLS // width)
        cells, lines = self.cells, self.lines
        for part in parts:
            for line, row in part:
                cells += row if len(row) == width else self._fitted(row)
                lines.append(line)
                if len(lines) > most:
                    check_size(table.source, len(lines), width)

    def _fitted(self, row: Sequence[Cell]) -> Sequence[Cell]:
        """The next row, padded or cut to the width, with a note of which it was."""
        width, index = self.width, len(self.lines)
        if len(row) < width:
            self.short.append(index)
            return [*row, *[""] * (width - len(row))]
        if any(map(as_text, row[width:])):
            self.beyond[index] = row[width:]
        else:
            self.padded.append(index)
        return row[:width]

    def column(self, position: int) -> list[Cell]:
        return self.cells[position :: self.width]

    def row(self, index: int) -> list[Cell]:
        start = index * self.width
        return [*self.cells[start : start + self.width], *self.beyond.get(index, ())]

    def check_widths(self, table: Table, keep: np.ndarray) -> None:
        """Refuse or remark on the rows to `keep` that are longer or shorter than the header."""
        long = [index for index in self.beyond if keep[index]]
        short = [index for index in self.short if keep[index]]
        if long and not table.separator:
            table.notes.append(
                f"Cells to the right of the header were not read, first in row "
                f"{self.lines[long[0]]}."
            )
        elif long:
            cure = "Give every column a name"
            if table.separator == ",":
                cure += ", and quote cells that hold a comma, such as decimal commas"
            raise DataError(
                f"{table.source}, line {self.lines[long[0]]} has more cells than the header's "
                f"{self.width}: {listing(self.row(long[0]))}. {cure}."
            )
        padded = [index for index in self.padded if keep[index]]
        if table.separator == "," and 0 < len(padded) < len(table.lines):
            table.notes.append(
                f"Line {self.lines[padded[0]]} has more commas than the header. Check that none "
                "of them is a decimal comma."
            )
        if short and table.separator == " ":
            raise DataError(
                f"{table.source}, line {self.lines[short[0]]} has fewer cells than the header, and "
                "spaces do not show which is empty. Write NA there, or separate cells by commas."
            )
        if short and table.separator:
            table.notes.append(
                f"The last cells of {counted(len(short), 'short line')} were taken as empty, "
                f"first in line {self.lines[short[0]]}."
            )


def _sample_rows(
    table: Table, grid: _Grid, time: int, experiment: int | None, repeats: list[list[str]]
) -> np.ndarray:
    """A mask of the grid's rows that are samples, and not headings, remarks or summaries.

    `time` and `experiment` are positions of columns. `repeats` are the header and its row of units
    in lower case, which may recur. What is skipped is noted in `table`; a row in doubt is kept, to
    be refused for its time.
    """
    times = grid.column(time)
    keep = np.ones(len(times), bool)
    end = _footer_start(grid, time, experiment)
    keep[end:] = False
    skipped: list[Row] = []
    breaks: list[int] = []
    without_plain_time = (
        i for i, cell in enumerate(times) if isinstance(cell, str) and not cell[:1].isdigit()
    )
    for index in without_plain_time:
        if index >= end or _starts_as_time(times[index]):
            continue
        row = grid.row(index)
        texts = _texts(row, len(row))
        filled = [text for text in texts if text]
        if not filled:
            keep[index] = False
        elif [text.lower() for text in texts] in repeats:
            keep[index] = False
            breaks.append(index)
        elif len(filled) > 1 and time_position([split_header(t)[0] for t in texts]) is not None:
            raise DataError(
                f"{table.source}, {table.line_word} {grid.lines[index]} starts a table with "
                "another header. Put all samples under one header, with a column 'experiment'."
            )
        elif (
            experiment is not None
            and filled == [texts[experiment]]
            and _names_next(grid, index, experiment)
        ):
            # A heading that only names an experiment: hand the name down to the next row.
            grid.cells[(index + 1) * grid.width + experiment] = row[experiment]
            keep[index] = False
        elif _COMMENT.match(filled[0]) or not _holds_values(row) or _is_summary(row, time):
            keep[index] = False
            breaks.append(index)
            skipped.append((grid.lines[index], row))
    if breaks:
        table.breaks = np.cumsum(keep)[breaks].tolist()
    _note_skipped(table, skipped, "among the samples")
    footer = [(grid.lines[index], grid.row(index)) for index in range(end, len(times))]
    _note_skipped(table, footer, "below the table")
    return keep


def _footer_start(grid: _Grid, time: int, experiment: int | None) -> int:
    """The index at which the remarks and summaries under the table begin; without any, its end.

    `time` and `experiment` are positions of columns.
    """
    end = len(grid.lines)
    while end > max(0, len(grid.lines) - HEAD_ROWS):
        row = grid.row(end - 1)
        others = row[:time] + row[time + 1 :]
        if is_time(row[time]):
            # `Total` where an experiment's name would stand, unless it is one.
            name = "" if experiment is None else row[experiment]
            if experiment is None or not _SUMMARY.fullmatch(as_text(name)):
                break
            if grid.column(experiment).count(name) > 1:
                break
        elif _starts_as_time(row[time]):
            if any(map(as_text, others)) or not is_time(grid.cells[time]):
                break
        elif _holds_values(others) and not _is_summary(row, time):
            break
        end -= 1
    return end


def _names_next(grid: _Grid, index: int, experiment: int) -> bool:
    """Whether the row after this one leaves its experiment to be named by it."""
    return index + 1 < len(grid.lines) and not as_text(grid.row(index + 1)[experiment])


def _is_summary(row: Sequence[Cell], time: int) -> bool:
    """Whether the row has no time in column `time`, and starts as "Total" or a comment does."""
    label = next((text for text in map(as_text, row) if text), "")
    return not is_time(row[time]) and bool(_SUMMARY.fullmatch(label) or _COMMENT.match(label))


def _holds_values(row: Sequence[Cell]) -> bool:
    return any(cell == NO_VALUE or is_number(cell) for cell in row)


def _starts_as_time(cell: Cell) -> bool:
    text = as_text(cell)
    return bool(_STARTS_AS_NUMBER.match(text)) or is_date(text)


def _is_units_row(row: Sequence[Cell], time: int, experiment: int | None) -> bool:
    """Whether the row under the header holds units. `time` and `experiment` are positions."""
    if _holds_values([cell for cell in row if as_text(cell) != "1"]):
        return False
    texts = _texts(row, max(len(row), time + 1))
    if not is_blank(texts[time]):
        unit = _bare_unit(texts[time])
        is_format = re.fullmatch(r"[dhmsy]+([-:/. ][dhmsy]+)+|units?", unit, re.IGNORECASE)
        return unit.lower() in SECONDS or unit != texts[time] or bool(is_format)
    if any(re.match(r"[<>]|[-+.\d]+(?![/\d^])", text) for text in texts):
        return False  # a sample that lacks its time, unlike `1/s` or `10^6 cells`
    return any(
        not is_blank(text) and len(text) <= 20 for i, text in enumerate(texts) if i != experiment
    )


def _bare_unit(text: str) -> str:
    unit = text[1:-1].strip() if text[:1] + text[-1:] in ("[]", "()") else text
    return "" if unit in ("-", "\u2013") else unit


def _texts(row: Sequence[Cell], width: int) -> list[str]:
    return [as_text(cell) for cell in row[:width]] + [""] * (width - len(row))


def _note_skipped(table: Table, rows: Sequence[Row], place: str) -> None:
    """Add a note to the table that quotes the first skipped `rows`, which stood at `place`."""
    filled = [(line, row) for line, row in rows if any(map(as_text, row))]
    if filled:
        shown = [
            f"{table.line_word} {line}, {quoted(' '.join(filter(None, map(as_text, row))))}"
            for line, row in filled[:3]
        ]
        more = f"; and {len(filled) - 3:,} more" if len(filled) > 3 else ""
        table.notes.append(f"Skipped {place}: {'; '.join(shown)}{more}.")


def _letter(position: int) -> str:
    """A spreadsheet's name for a column: A for 0, and AA for 26."""
    return (_letter(position // 26 - 1) if position >= 26 else "") + chr(65 + position % 26)
