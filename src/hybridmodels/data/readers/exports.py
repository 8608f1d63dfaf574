"""Finds the readings in an export: above its summaries, and apart from its other tables."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice

from hybridmodels.data.dataset import DataError, quoted
from hybridmodels.data.labels import is_label_name
from hybridmodels.data.table import Cell, Table, as_text

from .cells import is_blank, is_number
from .headers import (
    HEAD_ROWS,
    SURE,
    Header,
    Row,
    Wanted,
    find_header,
    holds_values,
    starts_as_time,
    texts,
)
from .layout import build_table, note_skipped
from .shapes import plate_by_plate, side_by_side, turned
from .times import is_date, is_time

_RESULTS = re.compile(r"\[?(results?|summary|statistics|peak (table|list)|peaks)\]?:?", re.I)
_UNREAD = re.compile(r"(0 days )?0?0:00:00(\.0+)?")
_MOST_TABLES = 1000


def chosen_table(
    source: str,
    rows: Iterator[Row],
    header: Header,
    wanted: Wanted,
    separator: str,
    sheet: str = "",
) -> Table:
    """The table under `header`, or the later one that is `wanted`. Among several, one must be.

    `rows` are all that are not empty. A workbook has no `separator`, and may have a `sheet`.
    """
    word = "line" if separator else "row"
    chosen: Table | DataError | None = None
    titles = []
    for number in count(1):
        above = list(islice(rows, header.index + 1))
        first = list(islice(rows, 1))  # which tells a table without a header from the others
        rows = chain(first, rows)
        block = _Block(rows, header, wanted)
        body = block.rows(above[-1][0] if above else 0)
        titles.append(_title(above or first, word))
        if number == (wanted.part or 1):
            try:
                chosen = _table(source, above, header, body, wanted, separator)
            except DataError as error:  # which matters only if this is the table to read
                chosen = error
        if number == wanted.part:
            break
        for _ in body:
            pass
        below = list(islice(block.rest, HEAD_ROWS))
        rows = chain(below, block.rest)
        following = block.next_header or _next_header(below, wanted)
        if not following or number == _MOST_TABLES:
            if isinstance(chosen, Table):
                note_skipped(chosen, below, "below the table")
            break
        header = following
    if chosen is None or (len(titles) > 1 and not wanted.part):
        listed = "; ".join(f"{i}, {title}" for i, title in enumerate(titles[:12], 1))
        raise DataError(
            f"{source} holds {len(titles)} table{'s' * (len(titles) > 1)}: {listed}"
            f"{'; ...' * (len(titles) > 12)}. Choose one by its number, as in --sheet "
            f"{shlex.quote(sheet + ':1')}. If they are runs, put all samples under one header, "
            "with a column 'experiment'."
        )
    if isinstance(chosen, DataError):
        raise chosen
    if wanted.part:
        chosen.notes.insert(0, f"Read only table {wanted.part}, {titles[-1]}.")
    return chosen


def _table(
    source: str,
    above: list[Row],
    header: Header,
    body: Iterator[Row],
    wanted: Wanted,
    separator: str,
) -> Table:
    """One table, in whichever shape. The last of the rows `above` its `body` is the header."""
    if header.across:
        return turned(source, above, header, body, wanted, separator)
    header, body = plate_by_plate(header, body)
    table = build_table(source, above[:-1], header, body, wanted, separator)
    if wanted.position is None and not header.timeless:
        side_by_side(table, above[-2][1] if len(above) > 1 else [])
    return table


def _next_header(below: Sequence[Row], wanted: Wanted) -> Header | None:
    """The header of a further table of readings among the rows `below` one."""
    header = find_header(below, replace(wanted, timeless=False))
    return header if header and header.is_table else None


def _title(above: Sequence[Row], word: str) -> str:
    """How to know a table: by its heading, if it has one, and the place of its header."""
    labels = [list(filter(None, texts(row))) for _, row in above[-3:]]
    short = [each for each in labels[:-1] if 0 < len(each) <= 2]
    return f"{quoted(' '.join(short[-1] if short else labels[-1]))} at {word} {above[-1][0]}"


class _Block:
    """The rows that belong to one header. Once they are read, `rest` has those after them."""

    def __init__(self, rows: Iterator[Row], header: Header, wanted: Wanted) -> None:
        self.rest, self.header, self.wanted = rows, header, wanted
        self.next_header: Header | None = None
        """The header of the `rest`, if the usual search would not find it."""
        self._is_plate = sum(bool(re.fullmatch(r"[A-P]\d\d?", x)) for x in header.cells) >= 12

    def rows(self, line: int) -> Iterator[Row]:
        """The samples, with the remarks among them. `line` is that of the header."""
        if self.header.across:
            return self._across(line)
        return self.rest if self.header.timeless else self._down(line)

    def _across(self, line: int) -> Iterator[Row]:
        """The rows under a row of times, up to the next such row, or a gap and then text."""
        held: list[Row] = []
        for row in self.rest:
            labels = texts(row[1], self.header.time + 1)
            if row[0] > line + 1:
                yield from held
                held = []
            if self.wanted.times_in(labels) or (
                row[0] > line + 1 and sum(map(is_number, row[1])) < 2
            ):
                self.rest = chain(held, [row], self.rest)
                return
            if row[0] > line + 1:  # perhaps the cycles, above the next table's times
                held = [row]
            else:
                yield from [*held, row]
                held = []
            line = row[0]
        yield from held

    def _down(self, line: int) -> Iterator[Row]:
        """The rows up to the last sample, and those right under it that may be samples too."""
        time = self.header.time
        first: Sequence[Cell] = ()
        last: Row = line, ()
        between: list[Row] = []
        for row in self.rest:
            cell = row[1][time] if len(row[1]) > time else ""
            usual = not isinstance(cell, str) or (
                cell[:1].isdigit() and not cell.endswith(("00:00", ".000000"))
            )
            if between or row[0] > last[0] + 1 or not usual:
                if not self._is_sample(row[1], cell, last[1]):
                    between.append(row)
                    continue
                if first and self._ends_before(row, between, last, first):
                    self.rest = chain(between, [row], self.rest)
                    return
                yield from between
                between = []
            yield row
            first, last = first or row[1], row
        end = self._end(between, last[0]) if first else len(between)
        self.rest = iter(between[end:])
        yield from between[:end]

    def _is_sample(self, row: Sequence[Cell], cell: Cell, last: Sequence[Cell]) -> bool:
        """Whether a row, with `cell` for its time, goes on from the `last` sample."""
        if not starts_as_time(cell):
            return False
        filled = list(filter(None, texts(row)))
        if not last:
            return True
        if _is_frame(row) and not as_text(row[0]):
            return False
        if len(filled) == 1 and (not is_time(cell) or _UNREAD.fullmatch(filled[0])):
            return False
        if len(filled) == 2 and is_number(last[0]) and not is_time(filled[0]):
            return False  # `Slope, 0.3` under `Cycle, Time`
        other_kind = is_date(as_text(cell)) != is_date(as_text(last[self.header.time]))
        return not (filled[0].endswith(":") or (other_kind and not holds_values(row)))

    def _ends_before(self, row: Row, between: list[Row], last: Row, first: Sequence[Cell]) -> bool:
        """Whether the rows `between` the `last` sample and `row` start something else."""
        time, names = self.header.time, [cell.lower() for cell in self.header.cells]
        labelled = any(map(is_label_name, names)) or any(
            not is_blank(cell) and not is_time(cell) and cell == again
            for cell, again in zip(first, last[1])
        )
        for index, (_, cells) in enumerate(between):
            written = texts(cells)
            filled = list(filter(None, written))
            if len(filled) == 1 and _RESULTS.fullmatch(filled[0]):
                return True
            under = between[index + 1] if index + 1 < len(between) else row
            if _is_frame(cells) and next(filter(None, texts(under[1])), "") == "A":
                return True
            if [text.lower() for text in texts(cells, len(names))] == names:
                # A plate reader repeats the header under the title of each channel.
                restarts = row[1][time] == first[time] or _earlier(row[1][time], last[1][time])
                return index > 0 and restarts and not labelled
            if len(filled) > 1 and self.wanted.times_in(written):
                return bool(_next_header([*between[index:], row], self.wanted))
        only_gap = not between and row[0] > last[0] + 1
        if only_gap and self._is_plate and not labelled and row[1][time] == first[time]:
            self.next_header = replace(self.header, index=-1)  # the plate's next wavelength
            return True
        if not between or labelled or between[-1][0] - last[0] == len(between):
            return False
        # After a gap, text above each of a row's numbers is a header, as that of a summary.
        above = texts(between[-1][1], len(row[1]))
        covered = [text for text, cell in zip(above, row[1]) if as_text(cell)]
        if len(covered) < 2 or not all(covered) or holds_values(above) or covered[0][0] == "#":
            return False
        self.next_header = Header(len(between) - 1, texts(between[-1][1]), time, SURE)
        return True

    def _end(self, below: list[Row], line: int) -> int:
        """How many of the rows `below` the last sample, in `line`, are not set off from it."""
        for index, (number, cells) in enumerate(below):
            filled = list(filter(None, texts(cells)))
            if len(below) == 1 and filled and _UNREAD.fullmatch(filled[0]):
                return 1  # an origin, and not the cycles that a plate reader never reached
            if not holds_values(cells) or (_is_frame(cells) and index + 1 < len(below)):
                return index
            if number > line + 1 and not all(map(is_number, filled)):
                return index
            line = number
        return len(below)


def _is_frame(row: Sequence[Cell]) -> bool:
    """Whether the row counts 1, 2, 3, as that above a picture of a plate does."""
    filled = list(filter(None, texts(row)))
    return len(filled) > 1 and filled == [str(i + 1) for i in range(len(filled))]


def _earlier(one: Cell, other: Cell) -> bool:
    """Whether a time comes before another that is written alike. Dates are not compared."""
    if is_date(as_text(one)):
        return False
    a, b = (
        [
            float(part)
            for part in re.findall(
                r"-?\d*\.?\d+(?:e[-+]?\d+)?", as_text(cell).lower().replace(",", ".")
            )
        ]
        for cell in (one, other)
    )
    return (len(a), a) < (len(b), b)
