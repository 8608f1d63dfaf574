"""Read the inputs and doses of each experiment from their columns."""

from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset

from .columns import Columns


class Input(NamedTuple):
    """The filled cells of one column, by experiment and time."""

    name: str
    data: Dataset
    cells: np.ndarray
    rows: np.ndarray
    offsets: np.ndarray  # of each experiment among `rows`
    held: bool  # it keeps its last value, and is 0 before its first

    def constants(self) -> np.ndarray | None:
        """One value for each experiment, if the input never changes within one."""
        values, first = self.cells[self.rows], self.offsets[:-1]
        starts_late = self.held and (self.data.time[self.rows[first]] > 0).any()
        if starts_late or (values != values[first].repeat(self.offsets[1:] - first)).any():
            return None
        return values[first]

    def course(self, experiment: int) -> tuple[np.ndarray, np.ndarray]:
        """Distinct times, and the value at each."""
        rows = self.rows[self.offsets[experiment] : self.offsets[experiment + 1]]
        times, values = self.data.time[rows], self.cells[rows]
        repeated = np.diff(times) == 0
        clash = repeated & (np.diff(values) != 0)
        if clash.any():
            i = int(clash.argmax())
            raise DataError(
                f"{self.data.where(rows[i + 1])}: the input {self.name!r} is both {values[i]:g} "
                f"and {values[i + 1]:g} at time {times[i]:g}. If these are separate runs, name "
                f"them in an 'experiment' column; for a step, keep the new value and 'hold' it."
            )
        first = np.append(True, ~repeated)
        return times[first], values[first]

    def at(self, experiment: int, times: np.ndarray) -> np.ndarray:
        """Its values at these times: held, or else interpolated linearly."""
        knots, values = self.course(experiment)
        if self.held:
            return np.append(0.0, values)[np.searchsorted(knots, times, side="right")]
        return np.interp(times, knots, values)

    def knots(self, experiment: int) -> np.ndarray:
        """The times at which it jumps or bends."""
        times, values = self.course(experiment)
        if self.held:
            return times[np.diff(values, prepend=0.0) != 0]
        slopes = np.concatenate([[0.0], np.diff(values) / np.diff(times), [0.0]])
        return times[np.diff(slopes) != 0]


def read_input(columns: Columns, name: str) -> Input:
    """The input of this name, which must have a value in every experiment. It is read once."""
    if name in columns.inputs:
        return columns.inputs[name]
    data, cells = columns.data, columns.input(name)
    rows = np.flatnonzero(~np.isnan(cells))
    offsets = np.searchsorted(rows, data.offsets)
    empty = offsets[1:] == offsets[:-1]
    if empty.any():
        i = int(empty.argmax())
        raise DataError(
            f"{data.where(data.offsets[i])}: the input {name!r} has no value in experiment "
            f"{data.names[i]!r}. Fill it in at least one of that experiment's rows."
        )
    columns.inputs[name] = Input(name, data, cells, rows, offsets, name in columns.model.hold)
    return columns.inputs[name]


def pieces(inputs: list[Input], experiment: int) -> tuple[np.ndarray, np.ndarray]:
    """The knots of all varying inputs, and their straight pieces as `Schedule` holds them."""
    knots = np.unique(np.concatenate([[0.0], *(each.knots(experiment) for each in inputs)]))
    knots = knots[knots >= 0]  # what came before has no effect on the states
    anchors = np.append(knots[0] - max(1.0, abs(knots[0])), knots)
    table = np.zeros((len(anchors), 3, len(inputs)))
    for i, each in enumerate(inputs):
        table[:, 0, i], table[:, 1, i] = anchors, each.at(experiment, anchors)
        if not each.held:
            table[:-1, 2, i] = np.diff(table[:, 1, i]) / np.diff(anchors)
    table[0] = table[1]  # no rate is to see a held input's 0: its derivatives may not be numbers
    return knots, table


def dose_rows(columns: Columns, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows at which a column gives a dose, and its cells there."""
    data, cells = columns.data, columns.input(name)
    data.check_not_merged(columns.find(name), "dose")
    rows = np.flatnonzero(~np.isnan(cells))
    first = data.offsets[:-1]
    lowest, highest = np.minimum.reduceat(cells, first), np.maximum.reduceat(cells, first)
    several_times = data.time[data.offsets[1:] - 1] > data.time[first]
    in_every_row = (lowest == highest) & (lowest != 0) & several_times
    if in_every_row.any() and columns.measured:
        i = int(in_every_row.argmax())
        raise DataError(
            f"{data.source}: {name!r} is {lowest[i]:g} in every row of experiment "
            f"{data.names[i]!r}, which would give that dose at every sample. If it is the total, "
            "fill it in only at the time of dosing, or start a state from it with "
            f"'A(0) = {name}'. If it is meant, add one row in which it is empty."
        )
    return rows, cells[rows]
