"""The rows under a header as a table: its units, its samples, and the remarks among them."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, compress, islice

import numpy as np

from hybridmodels.data.dataset import DataError, counted, listing, quoted
from hybridmodels.data.table import (
    MAX_CELLS,
    MAX_ROWS,
    Cell,
    Column,
    Table,
    as_text,
    check_size,
    column_letter,
    implied_unit,
    split_header,
)

from .headers import (
    HEAD_ROWS,
    Header,
    Row,
    Wanted,
    bare_unit,
    holds_values,
    is_units_row,
    starts_as_time,
    texts,
)
from .times import is_time

SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|avg|median|sd|std|st\.? ?dev|sem|min|max|minimum"
    r"|maximum|count|n)[.:]?",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"(#(?![A-Z/0]+[!?]$|N/A$|#+$)|//)")
_REPLICATE = re.compile(r"(?i:rep(licate|eat|\.)?|trial|no\.?|#)? ?\d\d?|[IV]{1,3}")


def build_table(
    source: str,
    above: Sequence[Row],
    header: Header,
    body: Iterator[Row],
    wanted: Wanted,
    separator: str,
    line_word: str = "",
) -> Table:
    """The table in the rows of `body`, under `header`. A workbook has no `separator`."""
    table = Table(source, line_word or ("line" if separator else "row"), np.empty(0), [], separator)
    note_skipped(table, above, "above the header")
    headers = header.cells
    repeats = [[cell.lower() for cell in headers]]
    first = list(islice(body, 2))
    width = min((len(row) for _, row in first if as_text(row[-1])), default=0)
    if wanted.position is not None and separator in ("\t", " ") and width > len(headers):
        table.notes.append("The header has too few cells, so columns go by their positions.")
        headers = [""] * width
        header = replace(header, cells=headers)
    if first and not header.timeless and (joined := _two_rows(header, first[0][1])):
        repeats.append([cell.lower() for cell in texts(first[0][1], len(headers))])
        table.notes.append(f"The header goes on in {table.line_word} {first.pop(0)[0]}.")
        headers = joined
    names, units = map(list, zip(*map(split_header, headers)))
    lowered = [name.lower() for name in names]
    experiment = lowered.index("experiment") if "experiment" in lowered else None
    is_run = first and header.labelled and texts(first[0][1], len(names))[header.time].isalnum()
    if first and not is_run and is_units_row(first[0][1], header.time, experiment):
        written = texts(first[0][1], len(names))
        repeats.append([cell.lower() for cell in written])
        units = [unit or bare_unit(cell) for unit, cell in zip(units, written)]
        table.notes.append(f"Units were read from {table.line_word} {first.pop(0)[0]}.")
    if not header.timeless:
        units[header.time] = units[header.time] or implied_unit(names[header.time])
        found = wanted.times_in(headers)
        if len({headers[i] for i in found}) > 1 and wanted.position is None:
            flag = shlex.quote(f"time={headers[found[0]]}")
            raise DataError(
                f"{source} has several columns that may be the time: "
                f"{listing([headers[i] for i in found])}. Choose one, as in --column {flag}. If "
                "each has readings of its own, give them one header, or a sheet each."
            )

    grid = _Grid(table, len(names), chain(first, body))
    keep = _sample_rows(table, grid, header, experiment, repeats)
    if not keep.any():
        raise DataError(f"{source} has no rows under its header. Add one row for each sample.")
    table.lines = np.array(grid.lines)[keep]
    grid.check_widths(table, keep)
    mask = None if keep.all() else keep.tolist()
    overs = _headings(above, header)
    for position, name in enumerate(names):
        cells = grid.column(position)
        cells = list(compress(cells, mask)) if mask else cells
        if name or any(map(as_text, cells)):
            letter = "" if separator else column_letter(position)
            text, unit = headers[position], units[position]
            table.columns.append(
                Column(text, name, unit, cells, letter, position + 1, overs[position])
            )
    return table


def _headings(above: Sequence[Row], header: Header) -> list[str]:
    """For each column, the last label so far in the row above, unless that numbers replicates."""
    row = texts(above[-1][1] if above else [], len(header.cells))
    if row[header.time] or all(_REPLICATE.fullmatch(text) for text in row if text):
        return [""] * len(row)
    return list(accumulate(row, lambda last, text: text or last))


def _two_rows(header: Header, row: Sequence[Cell]) -> list[str] | None:
    """The headers, if they go on in `row`: under a merged `A` may stand `1, 2, 3`, or a unit."""
    upper, lower = header.cells, texts(row, len(header.cells))
    shared = {text for text, count in Counter(filter(None, upper)).items() if count > 1}
    merged_down = lower[header.time] == upper[header.time] != ""
    if lower == upper or not (merged_down or (shared and not lower[header.time])):
        return None
    if holds_values([text for text in lower if not _REPLICATE.fullmatch(text)]):
        return None
    if not merged_down and holds_values(lower) and "2" not in lower:
        return None
    headers, counts = [], Counter(lower)
    for above, below in zip(upper, lower):
        if below in ("", above) or _REPLICATE.fullmatch(below):
            headers.append(above)
        elif above and len({b for a, b in zip(upper, lower) if a == above}) == 1:
            headers.append(
                f"{above} [{bare_unit(below)}]" if split_header(above)[0] == above else above
            )
        else:
            headers.append(below if counts[below] == 1 else f"{above} {below}".strip())
    return headers


class _Grid:
    """Rows of one width in a single list, which costs far less than a list for each."""

    def __init__(self, table: Table, width: int, rows: Iterable[Row]) -> None:
        """Read the numbered `rows`, each padded or cut to `width`."""
        self.width = width
        self.cells: list[Cell] = []
        self.lines: list[int] = []
        self.short: list[int] = []  # the rows with too few cells
        self.padded: list[int] = []  # those with surplus cells that are all empty
        self.beyond: dict[int, Sequence[Cell]] = {}  # the surplus cells of other long rows
        check_size(table.source, 0, width)
        most = min(MAX_ROWS, MAX_CELLS // width)
        cells, lines = self.cells, self.lines
        for line, row in rows:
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
            elif table.separator in ("\t", " "):
                cure += ", or go by positions, as in --column time=#1 --column A=#2"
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
    table: Table, grid: _Grid, header: Header, experiment: int | None, repeats: list[list[str]]
) -> np.ndarray:
    """A mask of the grid's rows that are samples, and not headings, remarks or summaries.

    `experiment` is the position of a column. `repeats` are the header and its row of units, in
    lower case, which may recur. What is skipped is noted in `table`; a row in doubt is kept, to
    be refused for its time.
    """
    time = header.time
    times = grid.column(time)
    keep = np.ones(len(times), bool)
    end = len(times) if header.labelled else _footer_start(grid, time, experiment)
    keep[end:] = False
    skipped: list[Row] = []
    breaks: list[int] = []
    without_plain_time = (
        i for i, cell in enumerate(times) if isinstance(cell, str) and not cell[:1].isdigit()
    )
    for index in without_plain_time:
        if index >= end or starts_as_time(times[index]):
            continue
        row = grid.row(index)
        written = texts(row)
        filled = [text for text in written if text]
        if not filled:
            keep[index] = False
        elif [text.lower() for text in written] in repeats:
            keep[index] = False
            breaks.append(index)
        elif len(filled) > 1 and not header.timeless and Wanted().times_in(written):
            raise DataError(
                f"{table.source}, {table.line_word} {grid.lines[index]} starts a table with "
                "another header. Put all samples under one header, with a column 'experiment'."
            )
        elif (
            experiment is not None
            and filled == [written[experiment]]
            and _names_next(grid, index, experiment)
        ):
            # A heading that only names an experiment: hand the name down to the next row.
            grid.cells[(index + 1) * grid.width + experiment] = row[experiment]
            keep[index] = False
        elif (
            _COMMENT.match(filled[0])
            or not (holds_values(row) or (header.labelled and len(filled) > 1))
            or _is_summary(row, time)
        ):
            keep[index] = False
            breaks.append(index)
            skipped.append((grid.lines[index], row))
    if breaks:
        table.breaks = np.cumsum(keep)[breaks].tolist()
    note_skipped(table, skipped, "among the samples")
    footer = [(grid.lines[index], grid.row(index)) for index in range(end, len(times))]
    note_skipped(table, footer, "below the table")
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
            # `Total` where an experiment's name would stand, or first, unless it is one.
            labels = experiment or 0
            if experiment is None and not is_time(grid.cells[0]):  # `N` or `SD` may be a species
                break
            if not SUMMARY.fullmatch(as_text(row[labels])):
                break
            if grid.column(labels).count(row[labels]) > 1:
                break
        elif starts_as_time(row[time]):
            if any(map(as_text, others)) or not is_time(grid.cells[time]):
                break
        elif holds_values(others) and not _is_summary(row, time):
            break
        end -= 1
    return end


def _names_next(grid: _Grid, index: int, experiment: int) -> bool:
    """Whether the row after this one leaves its experiment to be named by it."""
    return index + 1 < len(grid.lines) and not as_text(grid.row(index + 1)[experiment])


def _is_summary(row: Sequence[Cell], time: int) -> bool:
    """Whether the row has no time in column `time`, and starts as "Total" or a comment does."""
    label = next((text for text in map(as_text, row) if text), "")
    return not is_time(row[time]) and bool(SUMMARY.fullmatch(label) or _COMMENT.match(label))


def note_skipped(table: Table, rows: Sequence[Row], place: str, word: str = "") -> None:
    """Add a note to the table that quotes the first skipped `rows`, which stood at `place`."""
    filled = [(line, row) for line, row in rows if any(map(as_text, row))]
    if filled:
        shown = [
            f"{word or table.line_word} {line}, {quoted(' '.join(filter(None, map(as_text, row))))}"
            for line, row in filled[:3]
        ]
        more = f"; and {len(filled) - 3:,} more" if len(filled) > 3 else ""
        table.notes.append(f"Skipped {place}: {'; '.join(shown)}{more}.")
