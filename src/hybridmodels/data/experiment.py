"""Data that is already in memory: experiments, mappings of arrays and DataFrames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .dataset import DataError, quoted, read_only
from .table import Cell, Column, Table, as_cell, as_text, check_size, split_header, time_position


@dataclass(frozen=True, eq=False)
class Experiment:
    """One run: sample times, what was measured at each, and the conditions.

    A measurement has one value for each time, with NaN or None where there is none and text such
    as `"<2"` below a limit. A covariate is one number, or likewise one for each time.
    """

    time: Any
    measurements: Mapping[str, Any]
    covariates: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None

    def __post_init__(self) -> None:
        """Copy the times and all columns into arrays, and refuse wrong shapes or names."""
        label = "Experiment" if self.name is None else f"Experiment {quoted(self.name)}"
        time = _as_array(self.time, f"{label}: time")
        if time.ndim != 1 or not time.size:
            raise DataError(
                f"{label}: time has shape {time.shape}. Give a flat array of at least one time, "
                "and one Experiment for each run."
            )
        object.__setattr__(self, "time", time)
        taken = {"time", "experiment"}
        for kind in ("measurements", "covariates"):
            given = getattr(self, kind)
            if not hasattr(given, "items"):
                raise DataError(f"{label}: {kind} need names. Give a dict, as in {{'A': values}}.")
            arrays = {}
            for key, values in given.items():
                what = f"{label}: {quoted(key)}"
                if not isinstance(key, str) or not key.strip() or key in taken:
                    raise DataError(f"{what} cannot name one of its {kind}. Use a new name.")
                taken.add(key)
                array = arrays[key] = _as_array(values, what)
                if array.shape != time.shape and (array.ndim or kind == "measurements"):
                    raise DataError(
                        f"{what} has shape {array.shape}, but time has shape {time.shape}. Give "
                        + ("one number, or " if kind == "covariates" else "")
                        + "one value for each time, with NaN where there is none; for "
                        "replicates, repeat the time."
                    )
            object.__setattr__(self, kind, arrays)


def _as_array(values: Any, what: str) -> np.ndarray:
    """A read-only copy: floats, dates or durations where possible, and objects otherwise.

    `what` names the values in an error.
    """
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError(f"{what} has rows of unequal length. Give a flat array.") from None
    if array.dtype.kind in "iu" and (np.abs(array) > 2**53).any():
        array = array.astype(str).astype(object)  # as floats, two long barcodes could become one
    elif array.dtype.kind in "fiub":
        array = array.astype(np.float64)
    elif array.dtype.kind in "mM":
        array = array.copy()
    else:
        array = np.array(values, dtype=object)
    if np.ma.isMaskedArray(values):
        array[np.ma.getmaskarray(values)] = None
    return read_only(array)


def _as_cells(array: np.ndarray) -> list[Cell] | np.ndarray:
    return [as_cell(value) for value in array.tolist()] if array.dtype == object else array


def _column(key: object, array: np.ndarray) -> Column:
    header = as_text(key)
    return Column(header, *split_header(header), _as_cells(array))


def from_experiments(experiments: Sequence[Experiment]) -> Table:
    """The experiments stacked into one table, with NaN where one lacks a column of another."""
    source = "the experiments"
    if not experiments or not all(isinstance(each, Experiment) for each in experiments):
        raise DataError("A list of data must hold at least one Experiment, and nothing else.")
    names = [as_text(i if e.name is None else e.name) for i, e in enumerate(experiments, 1)]
    seen = set()
    for name in names:
        if name in seen or not name:
            raise DataError(f"Experiments need names of their own, but one is {quoted(name)}.")
        seen.add(name)
    sizes = [len(each.time) for each in experiments]
    offsets = np.cumsum([0, *sizes]).tolist()
    keys = {key for each in experiments for key in (*each.measurements, *each.covariates)}
    check_size(source, offsets[-1], len(keys))
    arrays: dict[str, np.ndarray] = {}
    for each, start, stop in zip(experiments, offsets, offsets[1:]):
        for key, values in {**each.measurements, **each.covariates}.items():
            if key not in arrays:
                arrays[key] = np.full(offsets[-1], np.nan)
            if values.dtype != np.float64 and arrays[key].dtype != object:
                arrays[key] = arrays[key].astype(object)
            arrays[key][start:stop] = values.astype(str) if values.dtype.kind in "mM" else values
    if len({each.time.dtype.kind for each in experiments} - {"O"}) > 1:
        raise DataError("The experiments mix numbers, dates and durations as times. Use one kind.")
    labels: list[Cell] = [name for name, size in zip(names, sizes) for _ in range(size)]
    columns = [
        _column("time", np.concatenate([each.time for each in experiments])),
        Column("experiment", "experiment", "", labels),
        *(_column(key, array) for key, array in arrays.items()),
    ]
    if len(experiments) == 1 and experiments[0].name is None:
        del columns[1]
    return Table(source, "row", np.arange(offsets[-1]), columns)


def from_mapping(items: Sequence[tuple[object, Any]], source: str) -> Table:
    """A table of named columns, in which a single value stands for a constant column."""
    check_size(source, 0, len(items))
    arrays = [(key, _as_array(values, f"Column {quoted(key)}")) for key, values in items]
    size = next((len(array) for _, array in arrays if array.ndim), 0)
    if not size:
        raise DataError(f"There are no rows in {source}. Give one row for each sample.")
    check_size(source, size, len(arrays))
    for key, array in arrays:
        if array.shape not in ((), (size,)):
            raise DataError(
                f"Column {quoted(key)} of {source} has shape {array.shape}, not ({size},). Give "
                "every column one value for each row, with NaN where there is none."
            )
    columns = [_column(key, np.broadcast_to(array, size)) for key, array in arrays]
    return Table(source, "row", np.arange(size), columns)


def from_frame(frame: Any) -> Table:
    """A pandas DataFrame, with the named levels of its index as further columns."""
    if getattr(frame.columns, "nlevels", 1) > 1:
        raise DataError("The DataFrame has several levels of column names. Flatten them to one.")
    items = list(frame.items())
    index = frame.index
    items += [
        (name, index.get_level_values(level))
        for level, name in enumerate(index.names)
        if name is not None and name not in frame.columns
    ]
    names = [split_header(as_text(key))[0] for key, _ in items]
    if time_position(names) is None and index.dtype.kind in "mM":
        items.append(("time", index))
    return from_mapping(items, "the DataFrame")
