"""Plates: a column of readings for each well, and maps of what the wells hold."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hybridmodels.data.dataset import DataError, listing, quoted
from hybridmodels.data.labels import plain_label
from hybridmodels.data.table import Cell, Column, Table, as_text, check_size, split_header

from .cells import NumberReader, Numbers, is_blank
from .contents import combined
from .part import Part

WELL = "well"
"""The label that gives each experiment's header."""
_HEAT = re.compile(r"temp(erature)?\b|T ?[(\[°]", re.IGNORECASE)
_WELL = re.compile(r"([A-Z]|A[A-F])\d\d?", re.IGNORECASE)


def is_plate(table: Table) -> bool:
    """Whether most of its headers are such as `B7`."""
    return 2 * sum(bool(_WELL.fullmatch(c.name)) for c in table.columns) >= len(table.columns) > 2


def take_wells(table: Table, mapped: Collection[str], kept: Collection[str]) -> list[Column]:
    """Remove the wells from the table, and give those to read.

    `mapped` are the experiments that other tables name, and `kept` the columns that are no wells.
    """
    known, plate = set(map(plain_label, mapped)), is_plate(table)

    def is_mapped(column: Column) -> bool:
        return not known.isdisjoint((plain_label(column.name), plain_label(column.header)))

    def is_well(column: Column) -> bool:
        looks_so = bool(_WELL.fullmatch(column.name) if plate else not _HEAT.match(column.header))
        return column.name not in kept and (is_mapped(column) or looks_so)

    wells = list(filter(is_well, table.columns))
    table.columns = [column for column in table.columns if not is_well(column)]
    uses_map = any(map(is_mapped, wells))
    reasons = {
        "are not in the plate map": lambda column: uses_map and not is_mapped(column),
        "are empty": lambda column: all(map(is_blank, column.cells)),
    }
    for reason, applies in reasons.items():
        if skipped := [column.header for column in wells if applies(column)]:
            table.notes.append(f"Skipped the wells that {reason}: {listing(skipped)}.")
            wells = [column for column in wells if not applies(column)]
    if not wells:
        raise DataError(f"{table.source} has no column of readings for --wells. Check its header.")
    return wells


def add_wells(part: Part, wells: list[Column], quantity: str, reader: NumberReader) -> None:
    """Make an experiment of each well, which shares the part's other columns."""
    table, size = part.table, len(part.rows)
    check_size(table.source, size * len(wells), len(part.contents.columns) + 1)
    name, unit = split_header(quantity)
    if name in part.contents.names:
        raise DataError(f"--wells: {table.source} has a column {quoted(name)}. Use another name.")
    read: list[Numbers] = []
    fault = ""
    for column in wells:
        numbers = reader.read(replace(column, name=name))
        for row, problem in numbers.faults.items():
            fault = fault or table.fault(row, column, problem)
        table.notes += numbers.notes[: not any(other.notes for other in read)]
        read.append(numbers)
    # In `WT (1 mM)` and `WT (2 mM)`, the brackets hold no unit.
    has_unit = len({column.unit for column in wells}) == 1
    is_enough = has_unit or len({column.name for column in wells}) == len(wells)
    labels = [column.name if is_enough else column.header for column in wells]
    seen: Counter[str] = Counter()
    names = []
    for label in labels:
        seen[label] += 1
        names.append(label if seen[label] == 1 else f"{label} #{seen[label]}")

    rows, plates = part.rows, len(part.names)
    part.take(np.tile(np.arange(size), len(wells)))
    part.groups = part.groups * len(wells) + np.arange(len(wells)).repeat(size)
    part.names = [f"{run}/{x}" if part.is_named else x for run in part.names for x in names]
    part.labels = {n: tuple(x for x in own for _ in wells) for n, own in part.labels.items()}
    part.labels[WELL] = tuple((label,) for label in labels) * plates
    part.is_named, part.named_by, part.splits = True, [*part.named_by, WELL], []
    if fault:
        part.contents.refuse(name, fault)
    else:
        unit = unit or (read[0].unit if has_unit else "")
        part.contents.add(
            name, combined(read, lambda x: np.concatenate([y[rows] for y in x]), unit)
        )


def from_rows_and_columns(table: Table) -> Table | None:
    """A map that gives each well's `Row` and `Column`, with their name in place of the two."""
    named = {each.name.lower(): each for each in table.columns}
    row, column = named.get("row"), named.get("column") or named.get("col")
    if row is None or column is None or WELL in named:
        return None
    places = zip(map(as_text, row.cells), map(as_text, column.cells))
    wells: list[Cell] = [letter + number.removesuffix(".0") for letter, number in places]
    if not all(_WELL.fullmatch(as_text(well)) for well in wells):
        return None
    others = [each for each in table.columns if each is not row and each is not column]
    return replace(table, columns=[Column(WELL, WELL, "", wells), *others])


def from_grid(table: Table, title: str) -> Table | None:
    """A map drawn as the plate is, with lettered rows and numbered columns, as a row for each well.

    Its corner names what it holds, or else its `title` does. Several may stand under one another,
    each with its own corner. None for any other table.
    """
    corner, *columns = table.columns
    numbers = [column.header for column in columns]
    if not columns or not all(re.fullmatch(r"\d\d?", number) for number in numbers):
        return None
    name = corner.name if re.search(r"\w", corner.name) else title
    grids: list[tuple[Column, dict[str, Cell]]] = [(replace(corner, name=name), {})]
    lines: dict[str, int] = {}
    for row, letter in enumerate(map(as_text, corner.cells)):
        cells = [column.cells[row] for column in columns]
        is_letter, held = bool(re.fullmatch("[A-P]", letter)), grids[-1][1]
        if list(map(as_text, cells)) == numbers and not (
            is_letter and letter <= _next_letter(held)
        ):
            grids.append((Column(letter, *split_header(letter), []), {}))
            continue
        if not is_letter:
            return None
        own = {letter + number: cell for number, cell in zip(numbers, cells) if as_text(cell)}
        if own.keys() & held.keys() or not grids[-1][0].name:
            raise DataError(
                f"{table.where(row)} belongs to a further grid. Write in the corner of each grid "
                "the name of what it holds."
            )
        held |= own
        lines = dict.fromkeys(own, int(table.lines[row])) | lines
    wells = sorted(lines, key=lambda well: (well[0], int(well[1:])))
    found = [
        Column(each.header, each.name, each.unit, [held.get(well, "") for well in wells])
        for each, held in grids
    ]
    return replace(
        table,
        lines=np.array([lines[well] for well in wells], int),
        columns=[Column(WELL, WELL, "", [*wells]), *found],
        breaks=[],
    )


def _next_letter(wells: Collection[str]) -> str:
    """That of the row after these. A later one, such as `E` or `P`, is the name of a condition."""
    return chr(max((ord(well[0]) + 1 for well in wells), default=ord("A")))
