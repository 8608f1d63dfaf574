"""From any source of data to a Dataset."""

import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybridmodels.data.dataset import DataError, Dataset, counted, listing, quoted, read_only
from hybridmodels.data.experiment import Experiment, from_experiments, from_frame, from_mapping
from hybridmodels.data.labels import labels_by_experiment
from hybridmodels.data.table import Column, Table, check_bytes, no_header, time_position

from .cells import NumberReader
from .delimited import read_text
from .long import NAME_COLUMNS, Contents, number_labels, widen
from .times import ORDERS, read_times
from .workbook import read_workbook


def read_data(
    source: Any,
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    timeless: bool = False,
) -> Dataset:
    """Read a table of measurements.

    Args:
        source: The path of a CSV, TSV or xlsx file, a pandas DataFrame, a mapping of column names
            to arrays, or one or more `Experiment`s. A `Dataset` is returned as it is.
        sheet: The sheet of a workbook, by name or by position from 1.
        decimal: `"."` or `","`, for a table that leaves open what `1,234` means.
        dates: `"day-first"` or `"month-first"`, likewise for `01/02/2024`.
        timeless: Accept a table without a time column. Its time is 0 in every row.
    """
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal must be '.' or ',', not {quoted(decimal)}.")
    if dates not in (None, *ORDERS):
        raise DataError(f"dates must be 'day-first' or 'month-first', not {quoted(dates)}.")
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike):
        table = _read_file(Path(source), sheet, timeless, decimal)
    elif isinstance(source, Mapping):
        table = from_mapping(list(source.items()), "the data")
    elif isinstance(source, Experiment | Sequence):
        table = from_experiments([source] if isinstance(source, Experiment) else source)
    elif all(hasattr(source, name) for name in ("columns", "index", "items")):
        table = from_frame(source)
    else:
        raise DataError(
            f"Data cannot be read from a {type(source).__name__}. Give a path, a pandas DataFrame, "
            "a dict of columns or a list of Experiments."
        )
    return _interpret(table, decimal, dates, timeless)


def _read_file(path: Path, sheet: str | int | None, timeless: bool, decimal: str | None) -> Table:
    """The table in a workbook or a text file, as its suffix says. Other kinds are refused."""
    suffix = path.suffix.lower()
    try:
        status = path.stat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
            raise DataError(f"{path} is not a file. Give the path of a CSV, TSV or xlsx file.")
        check_bytes(str(path), status.st_size)
        if suffix in (".xlsx", ".xlsm"):
            return read_workbook(path, sheet, timeless)
        if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
            raise DataError(f"{path}: {suffix} files cannot be read. Save it as .xlsx or CSV.")
        if sheet is not None:
            raise DataError(f"{path} is not a workbook and has no sheets. Leave out --sheet.")
        return read_text(path, timeless, decimal)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def _interpret(table: Table, decimal: str | None, dates: str | None, timeless: bool) -> Dataset:
    """Read a table's experiments, times and numbers, and sort its rows by the first two."""
    headers = [column.header for column in table.columns]
    named_in = table.take(table.find("experiment"))
    names, groups = _experiments(table, named_in)
    long = _take_long(table)
    position = time_position([column.name for column in table.columns])
    reader = NumberReader(table, decimal)
    if long:
        reader.columns.append(long[1])
    if position is not None:
        table.find(table.columns[position].name.lower())  # refuses a second time column
        clock = table.columns.pop(position)
        time, time_unit, origin = read_times(table, clock, groups, reader, dates)
    elif not timeless:
        raise no_header(table.source, headers)
    elif long:
        raise DataError(
            f"{table.source} is a long table without times, so it does not show which values "
            "belong together. Give each quantity a column of its own."
        )
    else:
        time, time_unit, origin = np.zeros(len(groups)), "", "no time column"
    if not long:
        _check_stacked_runs(table, time, groups)

    contents, labels = _read_columns(table, reader, groups)
    lines = table.lines
    if long:
        numbers = reader.read(long[1])
        table.notes += numbers.notes
        first = widen(table, (groups, time), long, numbers, contents)
        groups, time, lines = groups[first], time[first], lines[first]
    order = np.lexsort((time, groups))
    return Dataset(
        names=tuple(names),
        offsets=read_only(np.concatenate([[0], np.cumsum(np.bincount(groups))])),
        time=read_only(time[order] + 0.0),  # adding zero turns -0.0 into 0.0
        columns={name: read_only(values[order]) for name, values in contents.columns.items()},
        below={name: read_only(below[order]) for name, below in contents.below.items()},
        units=({"time": time_unit} if time_unit else {}) | contents.units,
        time_origin=origin,
        unreadable=contents.unreadable,
        notes=tuple(table.notes),
        source=table.source,
        lines=read_only(lines[order]),
        line_word=table.line_word,
        labels=labels,
        is_named=named_in is not None,
    )


def _take_long(table: Table) -> tuple[Column, Column, Column | None] | None:
    """Remove and give the columns of names, values and units of a long table; None if it is wide.

    A long table has one measurement to a row, with a column that names its quantity.
    """
    present = {column.name.lower() for column in table.columns}
    if "value" not in present or not present.intersection(NAME_COLUMNS):
        return None
    names, values = table.take(table.find(*NAME_COLUMNS)), table.take(table.find("value"))
    assert names and values
    return names, values, table.take(table.find("unit", "units"))


def _experiments(table: Table, column: Column | None) -> tuple[list[str], np.ndarray]:
    """The experiments' names, and each row's position among them."""
    if column is None:
        return ["1"], np.zeros(len(table.lines), np.int64)
    names, groups = number_labels(column.cells)
    if not names:
        return _experiments(table, None)
    empty = groups < 0
    if empty.any():
        # Merged cells name each block once. Where names are written row by row, a gap is a slip.
        if empty[0] or ((groups[1:] == groups[:-1]) & ~empty[1:]).any():
            raise DataError(
                f"{table.where(int(empty.argmax()), column)}: the row names no experiment. Name it "
                "in every row, or only in the first row of each experiment."
            )
        last_named_row = np.maximum.accumulate(np.where(empty, 0, np.arange(len(groups))))
        groups = groups[last_named_row]
        table.notes.append(
            f"{counted(int(empty.sum()), 'row')} without an experiment took the name above."
        )
    spellings: dict[str, str] = {}
    for name in names:
        other = spellings.setdefault(name.lower().replace(" ", ""), name)
        if other != name:
            table.notes.append(f"{listing([other, name])} were read as different experiments.")
            break
    return names, groups


def _check_stacked_runs(table: Table, time: np.ndarray, groups: np.ndarray) -> None:
    """Refuse or remark on time that starts again, where no column tells the runs apart.

    `groups` numbers each row's experiment, and `table.breaks` are the rows under a new heading.
    """
    if groups.any():
        return
    for row in table.breaks:
        if 0 < row < len(time) and time[row] == time[0] < time[row - 1]:
            raise DataError(
                f"{table.where(row)}: time starts again under a new heading. Add a column "
                "'experiment' that names each run, or remove the heading if these are replicates."
            )
    again = (time[1:] == time.min()) & (time[1:] < time[:-1])
    if time[0] == time.min() and again.any():
        table.notes.append(
            f"Time starts again at {table.line_word} {table.lines[again.argmax() + 1]}, and the "
            "rows were taken as replicates. For separate runs, name them in a column 'experiment'."
        )


def _read_columns(
    table: Table, reader: NumberReader, groups: np.ndarray
) -> tuple[Contents, dict[str, tuple[tuple[str, ...], ...]]]:
    """Each column as numbers, and as labels if it holds text. `groups` numbers the experiments.

    One that cannot be read is an error only once a model uses it.
    """
    contents, labels = Contents(), {}
    headers: dict[str, str] = {}
    for column in table.columns:
        name = column.name
        if name in headers:
            contents.refuse(
                name,
                f"{table.source} has more than one column named {quoted(name)}: "
                f"{listing([headers[name], column.header])}. Rename one; for replicates, repeat "
                "the time in further rows.",
            )
            labels.pop(name, None)
            continue
        headers[name] = column.header
        numbers = reader.read(column)
        if numbers.faults or numbers.notes or numbers.below is not None:
            labels[name] = labels_by_experiment(*number_labels(column.cells), groups)
        if numbers.faults:
            row = min(numbers.faults)
            contents.refuse(name, table.fault(row, column, numbers.faults[row]))
        else:
            contents.add(name, numbers)
            table.notes += numbers.notes
    return contents, labels
