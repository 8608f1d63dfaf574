"""One table's experiments, times and numbers."""

from collections.abc import Collection, Sequence

import numpy as np

from hybridmodels.data.dataset import DataError
from hybridmodels.data.labels import labels_by_experiment
from hybridmodels.data.table import Column, Table, as_text, split_header, time_position

from .cells import NumberReader
from .contents import Contents, add_replicates, number_labels, read_by_label, read_columns
from .long import take_long, widen
from .nonmem import read_events, take_items
from .part import Part
from .request import EACH_FILE, ONE_RUN, Request
from .runs import check_stacked, find_runs, find_splits, named_by
from .shapes import check_one_clock
from .times import Clock, read_clock, settle_times_of_day
from .wells import add_wells, take_wells

_MOST_COMPARED = 10_000


def has_times(table: Table) -> bool:
    return time_position([column.name for column in table.columns]) is not None


def read_part(
    table: Table,
    request: Request,
    keys: Sequence[Column],
    shared: Sequence[Column],
    mapped: Collection[str] | None,
) -> Part:
    """Read a table whose columns have their final names.

    `keys` are the columns that the user said name experiments, and `shared` those that other tables
    have for this too. Unless `mapped` is None, it is a plate, and a map names those wells.
    """
    # A quantity that is named in the rows is read before it is renamed.
    limits = {old: request.limits[new] for new, old in request.renames if new in request.limits}
    reader = NumberReader(table, request.decimal, limits | request.limits)
    items = take_items(table) if mapped is None else {}
    own = table.take(table.find("experiment"))
    long = None if items or mapped is not None else take_long(table)
    clock = _take_clock(table, reader, request)
    time = clock.values if clock else None
    if long and not clock:
        raise DataError(
            f"{table.source} is a long table without times, so it does not show which values "
            "belong together. Give each quantity a column of its own."
        )

    if request.says(ONE_RUN) or request.says(EACH_FILE):
        runs, is_stated = named_by(table, []), True
    else:
        runs = named_by(table, keys or [*filter(None, [own or items.get("ID")])])
        if own and "ID" in items and not keys:  # subjects are never one body
            runs = max(runs, named_by(table, [own, items["ID"]]), key=lambda x: len(x.names))
        is_stated = bool(runs.columns)
        if not is_stated:
            runs = find_runs(table, time, shared)
    if clock:
        clock = settle_times_of_day(table, clock, runs.groups, request.has_origin)
    by = [name for name in runs.columns if name.lower() != "experiment"]
    wells = []
    if mapped is not None:
        wells = take_wells(table, mapped, [*by, *(split_header(n)[0] for n, _ in request.renames)])

    contents, texts, further = read_columns(table, reader, runs.columns)
    # Numbers that change within a run are no labels, and naming a million of them takes seconds.
    within = runs.groups[1:] == runs.groups[:-1]
    for name in texts.keys() & contents.columns.keys():
        if (np.abs(np.diff(contents.columns[name]))[within] > 0).any():
            del texts[name]
    texts |= {column.name: column for column in table.columns if column.name == "origin"}
    texts |= _spelled_apart(table, contents, runs.groups)
    labelled = {name: number_labels(column.cells) for name, column in texts.items()}
    labelled |= {name: runs.columns[name] for name in by}
    labels = {name: labels_by_experiment(*own, runs.groups) for name, own in labelled.items()}
    rows = np.arange(len(table.lines))
    part = Part(
        table, clock, rows, runs.groups, runs.names, bool(runs.columns), contents, labels, by
    )
    if items:
        read_events(part, items, reader)
    if clock and not (items or long or wells or clock.is_dated):
        check_one_clock(table, clock.column, clock.values, contents.columns, runs.groups)
    if clock and not is_stated and not wells:
        courses, numbers = runs.groups, contents.columns
        if long:  # each quantity has a time course of its own
            codes = number_labels(long[0].cells)[1] + 1
            courses = courses * (codes.max() + 1) + codes
            numbers = numbers | {"": reader.read(long[1]).values}
        words = {name: own for name, own in labelled.items() if name in contents.unreadable}
        part.splits = [*filter(None, find_splits(courses, clock, numbers, words))]
        if not long and not runs.columns:
            check_stacked(table, clock.values)

    if long and clock:
        for name in further:
            contents.refuse(name, f"{table.source} has more than one column named {name!r}.")
        names, codes = number_labels(long[0].cells)
        values = read_by_label(long[1], [split_header(x)[0] for x in names], codes, reader)
        table.notes += values.notes
        part.rows = widen(table, (runs.groups, clock.values), long, values, contents)
    elif further:
        part.rows = add_replicates(table, contents, further)
    if part.rows is not rows:
        part.groups = part.groups[part.rows]
        part.after_dose = None if part.after_dose is None else part.after_dose[part.rows]
    if wells and request.wells:
        add_wells(part, wells, request.wells, reader)
    for name, header in request.renames if long or items else ():
        if header in part.contents.names and (name, header) not in request.found:
            part.contents.rename(header, name)  # a quantity that is named in the rows
            part.renamed.append((name, header))
    return part


def _spelled_apart(table: Table, contents: Contents, groups: np.ndarray) -> dict[str, Column]:
    """The columns in which two experiments spell one number differently, as lots 1.1 and 1.10."""
    first, found = np.flatnonzero(np.diff(groups, prepend=-1))[:_MOST_COMPARED].tolist(), {}
    for column in table.columns:
        if column.name in contents.columns and isinstance(column.cells, list):
            values = contents.columns[column.name][first].tolist()
            spelled = {as_text(column.cells[i]): x for i, x in zip(first, values) if x == x}
            if len(set(spelled.values())) < len(spelled):
                found[column.name] = column
    return found


def _take_clock(table: Table, reader: NumberReader, request: Request) -> Clock | None:
    position = time_position([column.name for column in table.columns])
    if position is None:
        return None
    table.find(table.columns[position].name.lower())  # refuses a second time column
    column = table.columns.pop(position)
    return read_clock(table, column, reader, request.dates, request.origin, request.has_origin)
