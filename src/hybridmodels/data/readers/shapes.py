"""Readings that instruments lay out otherwise than with one row for each sample."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from string import ascii_uppercase

import numpy as np

from hybridmodels.data.dataset import DataError, flag, listing, quoted
from hybridmodels.data.table import (
    SECONDS,
    Cell,
    Column,
    Table,
    as_text,
    check_size,
    implied_unit,
    time_candidates,
)

from .headers import SURE, Header, Row, Wanted, holds_values, starts_as_time, texts
from .layout import SUMMARY, build_table, note_skipped

_PLATE_ROWS = {6: 4, 8: 6, 12: 8, 24: 16}
"""By the number of a plate's columns."""
_SAME_TIMES = 0.01  # of the run: what rounding may put between two columns of the same times


def turned(
    source: str,
    above: list[Row],
    header: Header,
    body: Iterator[Row],
    wanted: Wanted,
    separator: str,
) -> Table:
    """A table whose times run across, in the last of the rows `above`, with a row for each well."""
    start, kept, skipped = header.time + 1, [], []
    width = max(i for i, cell in enumerate(header.cells, 1) if cell)
    names = [header.cells[header.time]]
    for row in body:
        name = next(filter(None, texts(row[1], start)), "")
        if SUMMARY.fullmatch(name):
            skipped.append(row)
        elif any(map(as_text, row[1][start:width])):
            names.append(name)
            kept.append(row)
            check_size(source, width, len(kept))
    kept.insert(0, above[-1])
    columns = zip(*([*cells[start:width], *[""] * (width - len(cells))] for _, cells in kept))
    samples = enumerate(columns, start + 1)
    table = build_table(source, [], Header(0, names, 0, SURE), samples, wanted, separator, "column")
    for column in table.columns:
        column.letter = ""
    word = "line" if separator else "row"
    note_skipped(table, above[:-1], "above the header", word)
    note_skipped(table, skipped, "among the readings", word)
    table.notes.append(
        f"Times run across {word} {above[-1][0]}, and each {word} under it is a column."
    )
    return table


def plate_by_plate(header: Header, body: Iterator[Row]) -> tuple[Header, Iterator[Row]]:
    """Where each time has a picture of the plate beside it, a row for each and a column per well.

    Any other table is returned as it is.
    """
    cells, time = header.cells, header.time
    start = cells.index("1") if "1" in cells else 0
    numbers = list(filter(None, cells[start:]))
    if header.timeless or start <= time or len(numbers) not in _PLATE_ROWS:
        return header, body
    stop, height = start + len(numbers), _PLATE_ROWS[len(numbers)]
    first = list(islice(body, 3))
    body = chain(first, body)
    more = any(not any(texts(row, start)) and holds_values(row) for _, row in first[1:])
    if not more or cells[start:stop] != [str(i + 1) for i in range(len(numbers))]:
        return header, body

    def samples() -> Iterator[Row]:
        top, sample = -height, []
        for line, row in body:
            row = [*row, *[""] * (stop - len(row))]
            if starts_as_time(row[time]):
                if sample:
                    yield top, sample
                top, sample = line, [*row[:start], *[""] * (height * len(numbers))]
            elif line - top >= height or any(texts(row, start)):
                yield line, row
                continue
            offset = start + (line - top) * len(numbers)
            sample[offset : offset + len(numbers)] = row[start:stop]
        if sample:
            yield top, sample

    wells = [letter + number for letter in ascii_uppercase[:height] for number in numbers]
    return replace(header, cells=cells[:start] + wells), samples()


def side_by_side(table: Table, titles: Sequence[Cell]) -> None:
    """Stack tables that stand side by side, each with its own times.

    With the same headers they become experiments, named by the `titles` in the row above, or else
    by number. With no quantity in common they are one run.
    """
    columns = table.columns
    headers = [column.header for column in columns]
    starts = [i for i, header in enumerate(headers) if header == headers[0]]
    blocks = [columns[start:stop] for start, stop in pairwise([*starts, len(columns)])]
    if len(blocks) < 2 or min(map(len, blocks)) < 2:
        return
    if not Wanted().times_in(headers[:1]) or "experiment" in map(str.lower, headers):
        return
    are_runs = headers == headers[: starts[1]] * len(blocks)
    if not are_runs and len({column.name for column in columns}) <= len(columns) - len(blocks):
        return
    filled = [
        [i for i, row in enumerate(zip(*(x.cells for x in block))) if any(map(as_text, row))]
        for block in blocks
    ]

    def stacked(pieces: Sequence[Column | None]) -> Column:
        if len(units := {x.unit for x in pieces if x}) > 1:
            raise DataError(
                f"{table.source} has tables side by side whose units differ: "
                f"{listing(sorted(units))}. Put each on a sheet or in a file of its own."
            )
        cells = [x.cells[row] if x else "" for x, rows in zip(pieces, filled) for row in rows]
        return replace(next(filter(None, pieces)), letter="", cells=cells)

    if are_runs:
        names = [texts(titles, block[0].position)[-1] for block in blocks]
        if not all(names) or len(set(names)) < len(blocks):
            names = [str(number + 1) for number in range(len(blocks))]
        labels: list[Cell] = [name for name, rows in zip(names, filled) for _ in rows]
        table.columns = [
            *map(stacked, zip(*blocks)),
            Column("experiment", "experiment", "", labels),
        ]
        meaning = f"the experiments {listing(names)}"
    else:
        check_size(table.source, sum(map(len, filled)), len(columns))
        table.columns = [stacked([block[0] for block in blocks])] + [
            stacked([column if other is block else None for other in blocks])
            for block in blocks
            for column in block[1:]
        ]
        meaning = "one table, each at its own times"
    table.lines = np.concatenate([table.lines[rows] for rows in filled])
    table.breaks = []
    table.notes.append(f"The tables side by side were read as {meaning}.")


def check_one_clock(
    table: Table,
    clock: Column,
    time: np.ndarray,
    numbers: Mapping[str, np.ndarray],
    groups: np.ndarray,
) -> None:
    """Refuse a second column of times among the readings, unless it only has another unit."""
    columns = [x for x in table.columns if x.name in numbers and x.position > clock.position > 0]
    for column, following in pairwise(columns[1:]):
        name = re.sub(rf"\.\d+$|[ _]?{re.escape(following.name)}[ _]?", "", column.name)
        is_day = SECONDS.get(implied_unit(name)) == SECONDS["d"]
        if is_day or not time_candidates([name]):
            continue
        own = numbers[column.name]
        rows = np.flatnonzero((groups == groups[0]) & ~np.isnan(own))
        if len(rows) < 2 or (np.diff(own[rows]) <= 0).any():
            continue
        ours, theirs = (x[rows] - x[rows[0]] for x in (time, own))
        units = [SECONDS.get((x.unit or implied_unit(x.name)).lower()) for x in (clock, column)]
        factor = units[1] / units[0] if units[0] and units[1] else ours[-1] / theirs[-1]
        if np.abs(ours - factor * theirs).max() > _SAME_TIMES * np.ptp(ours):
            raise DataError(
                f"{table.source}: {quoted(column.header)} seems to hold the times of "
                f"{quoted(following.name)}, and they are not those in {quoted(clock.header)}. Give "
                "both one header and unit, or put each table on a sheet of its own. If it is no "
                f"time, write {flag('other', column.header)}."
            )
