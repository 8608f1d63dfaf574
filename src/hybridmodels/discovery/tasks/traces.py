"""A table as arrays: all experiments end to end, with their inputs and measurements."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset


class Measurements(NamedTuple):
    stop: np.ndarray
    column: np.ndarray
    value: np.ndarray
    scale: np.ndarray  # of each column


class Traces(NamedTuple):
    """A stop is a distinct time in an experiment. Run `i` has `offsets[i]:offsets[i + 1]`."""

    measured: tuple[str, ...]
    input_names: tuple[str, ...]
    experiments: tuple[str, ...]
    offsets: np.ndarray
    time: np.ndarray
    inputs: np.ndarray  # (stops, inputs)
    data: Measurements  # in order of stops

    @property
    def runs(self) -> list[slice]:
        return list(map(slice, self.offsets[:-1], self.offsets[1:]))


def values_of(data: Dataset, name: str, fill: bool = False) -> np.ndarray:
    """A column, without values below a limit. `fill` repeats a condition down its experiment."""
    if name == "t":
        return data.time
    values = np.where(data.below.get(name, False), np.nan, data.columns[name])
    if fill and is_condition(data, name):
        return np.repeat(np.fmax.reduceat(values, data.offsets[:-1]), np.diff(data.offsets))
    return values


def is_condition(data: Dataset, name: str) -> bool:
    """Whether a column has a single value in each experiment."""
    values, first = values_of(data, name), data.offsets[:-1]
    return bool(np.all(np.fmax.reduceat(values, first) == np.fmin.reduceat(values, first)))


def traces_of(data: Dataset, measured: Sequence[str], inputs: Sequence[str]) -> Traces:
    """Inputs are linear between filled cells. Runs measured at one time only say nothing."""
    table = np.column_stack([values_of(data, name) for name in measured])
    drives = [values_of(data, name) for name in inputs]
    names, times, levels, cells, count = [], [], [], [], 0
    for name, rows in zip(data.names, map(slice, data.offsets[:-1], data.offsets[1:])):
        time = data.time[rows]
        row, column = np.nonzero(np.isfinite(table[rows]))
        if not len(row) or time[row[0]] == time[row[-1]]:
            continue
        stops = np.unique(time[(time >= time[row[0]]) & (time <= time[row[-1]])])
        level = np.empty((len(stops), len(inputs)))
        for i, drive in enumerate(drives):
            filled = np.isfinite(drive[rows])
            if not filled.any():
                raise DataError(
                    f"{data.where(rows.start)}: the input {inputs[i]!r} has no value in the "
                    f"experiment {name!r}. Give it one."
                )
            level[:, i] = np.interp(stops, time[filled], drive[rows][filled])
        names.append(name)
        times.append(stops)
        levels.append(level)
        cells.append((count + np.searchsorted(stops, time[row]), column, table[rows][row, column]))
        count += len(stops)
    if not names:
        raise DataError(
            f"{data.source} has no experiment that is measured at two different times. "
            "For a relation without time, use order 0."
        )
    stop, column, value = map(np.concatenate, zip(*cells))
    return Traces(
        tuple(measured), tuple(inputs), tuple(names), np.cumsum([0, *map(len, times)]),
        np.concatenate(times), np.vstack(levels), measurements(stop, column, value, len(measured)),
    )  # fmt: skip


def measurements(
    stop: np.ndarray, column: np.ndarray, value: np.ndarray, count: int
) -> Measurements:
    squares = np.bincount(column, value**2, count) / np.maximum(np.bincount(column, None, count), 1)
    return Measurements(stop, column, value, np.sqrt(np.where(squares > 0, squares, 1.0)))
