"""Long tables, with one measurement a row, as one column for each quantity."""

import numpy as np

from hybridmodels.data.dataset import DataError, listing, quoted
from hybridmodels.data.table import Column, Table, as_text, check_size, split_header

from .cells import Numbers
from .contents import Contents, number_labels

NAME_COLUMNS = ("name", "variable", "species")


def take_long(table: Table) -> tuple[Column, Column, Column | None] | None:
    """Remove and give the columns of names, values and units; None if the table is not long."""
    present = {column.name.lower() for column in table.columns}
    if "value" not in present or not present.intersection(NAME_COLUMNS):
        return None
    names, values = table.take(table.find(*NAME_COLUMNS)), table.take(table.find("value"))
    assert names and values
    return names, values, table.take(table.find("unit", "units"))


def widen(
    table: Table,
    keys: tuple[np.ndarray, np.ndarray],
    long: tuple[Column, Column, Column | None],
    numbers: Numbers,
    contents: Contents,
) -> np.ndarray:
    """Pivot a long table, with one measurement to a row, into a column for each quantity.

    `keys` are each row's experiment and time, `long` the columns of names, values and units, and
    `numbers` those values as read. The new columns go into `contents`, which then has a row for
    each sample. The result is the first row of the long table that belongs to each sample.
    """
    name_column, value_column, unit_column = long
    labels, codes = number_labels(name_column.cells)
    filled = ~np.isnan(numbers.values)
    filled[list(numbers.faults)] = True
    nameless = filled & (codes < 0)
    if nameless.any():
        problem = f"has no {name_column.name}. Say in every row what was measured."
        raise DataError(table.fault(int(nameless.argmax()), value_column, problem))
    check_size(table.source, 0, len(labels))
    samples, first = _samples(*keys, codes, contents)
    check_size(table.source, len(first), len(labels) + len(contents.columns))
    for name, values in contents.columns.items():
        contents.columns[name] = _gather(values, samples, len(first))
    for masks in (contents.below, contents.above):
        masks.update({name: np.bincount(samples, mask) > 0 for name, mask in masks.items()})

    faults = {codes[row]: row for row in sorted(numbers.faults, reverse=True)}
    order = np.argsort(codes, kind="stable")
    starts = np.searchsorted(codes[order], np.arange(len(labels) + 1))
    for code, label in enumerate(labels):
        rows = order[starts[code] : starts[code + 1]]
        name, unit = split_header(label)
        units = [unit or numbers.unit]
        if unit_column:
            written = {as_text(unit_column.cells[row]) for row in rows[filled[rows]]}
            units = sorted(written - {""}) or units
        if name in contents.columns or name in contents.unreadable or name == "time":
            problem = "is also the name of another quantity or column. Rename one of them."
            contents.refuse(name, table.fault(int(rows[0]), name_column, problem))
        elif code in faults:
            row = faults[code]
            contents.refuse(name, table.fault(row, value_column, numbers.faults[row]))
        elif len(units) > 1:
            message = f"{quoted(name)} is given in the units {listing(units)}. Convert to one."
            contents.refuse(name, f"{table.source}: {message}")
        else:
            values = _gather(numbers.values[rows], samples[rows], len(first))
            below, above = (
                None if mask is None else np.bincount(samples[rows], mask[rows], len(first)) > 0
                for mask in (numbers.below, numbers.above)
            )
            contents.add(name, Numbers(values, below, units[0], above=above))
    return first


def _samples(
    groups: np.ndarray, time: np.ndarray, codes: np.ndarray, contents: Contents
) -> tuple[np.ndarray, np.ndarray]:
    """Group the rows of a long table into samples: each row's sample, and each sample's first row.

    `groups` numbers each row's experiment and `codes` its quantity; `contents` has other columns.
    The n-th value of each name at one time makes the n-th replicate. Joining them keeps a dose
    that is written beside each name from being given several times.
    """
    count = len(time)
    order = np.lexsort((codes, time, groups))
    new_time = np.r_[True, (np.diff(groups[order]) != 0) | (np.diff(time[order]) != 0)]
    new_name = new_time | np.r_[True, np.diff(codes[order]) != 0]
    position = np.arange(count)
    replicate = position - np.maximum.accumulate(np.where(new_name, position, 0))
    key = np.empty(count, np.int64)
    key[order] = np.maximum.accumulate(np.where(new_time, position, 0)) + replicate
    _, samples = np.unique(key, return_inverse=True)
    # Rows that disagree in a further column cannot share a row, so they stay apart.
    apart = np.zeros(count, bool)
    for values in contents.columns.values():
        joined = _gather(values, samples, count)[samples]
        apart[samples[(joined != values) & ~np.isnan(values)]] = True
    key = np.where(apart[samples], count + position, samples)
    _, first, samples = np.unique(key, return_index=True, return_inverse=True)
    rank = np.argsort(first)  # number the samples in the order of the file
    return np.argsort(rank)[samples], first[rank]


def _gather(values: np.ndarray, samples: np.ndarray, count: int) -> np.ndarray:
    """A value for each of `count` samples, from whichever of its rows has one; else NaN.

    `samples` has the index of the sample to which each of `values` belongs.
    """
    gathered = np.full(count, np.nan)
    filled = ~np.isnan(values)
    gathered[samples[filled]] = values[filled]
    return gathered
