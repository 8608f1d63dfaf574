"""A small part of a large table, on which to search before the finalists are fitted to all of it.

The cost of a refit grows with the table, while a few thousand values tell most formulas apart.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.data.dataset import read_only
from hybridmodels.equations import Dose

LARGE = 2000  # rows; smaller tables are searched whole
_ROWS = 500  # in a subsample
_LEAST_EXPERIMENTS = 8  # from different conditions, which tell more than further rows do
_PER_PERIOD = 30  # rows that are kept for each time that a run goes up and down


def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` distinct rows: the first, and then each as far as can be from those before."""
    chosen, distance = [0], np.full(len(points), np.inf)
    while True:
        distance = np.minimum(distance, np.sum((points - points[chosen[-1]]) ** 2, axis=1))
        if len(chosen) == count or distance.max() < 1e-8:
            return np.array(chosen)
        chosen.append(int(distance.argmax()))


def subsample(
    data: Dataset, measured: Collection[str], doses: Iterable[Dose] = (), periods: float = 0.0
) -> Dataset | None:
    """The experiments that differ most, with fewer rows if they are long. None for a small table.

    `periods` is how often a run goes up and down. One that does so too often for the rows that it
    may keep is cut short.
    """
    if len(data.time) <= LARGE:
        return None
    count = max(_LEAST_EXPERIMENTS, _ROWS * len(data) // len(data.time))
    part = data.select(data.names[i] for i in np.sort(_most_different(data, count)))
    each = _ROWS // len(part)
    runs = map(slice, part.offsets[:-1], part.offsets[1:])
    dosing = {dose.column for dose in doses if dose.column}
    kept = [run.start + _thinned(part, run, measured, dosing, each, periods) for run in runs]
    rows = np.concatenate(kept)
    return replace(
        part,
        offsets=read_only(np.cumsum([0, *map(len, kept)])),
        time=read_only(part.time[rows]),
        columns={name: read_only(x[rows]) for name, x in part.columns.items()},
        below={name: read_only(x[rows]) for name, x in part.below.items() if x[rows].any()},
        above={name: read_only(x[rows]) for name, x in part.above.items() if x[rows].any()},
        lines=read_only(part.lines[rows]) if len(part.lines) else part.lines,
    )


def _most_different(data: Dataset, count: int) -> np.ndarray:
    """Experiments that differ in the range of each column, or in which columns they have."""
    table = np.column_stack([data.time, *data.columns.values()])
    ends = np.hstack([f.reduceat(table, data.offsets[:-1]) for f in (np.fmin, np.fmax)])
    low, high = np.fmin.reduce(ends), np.fmax.reduce(ends)
    with np.errstate(invalid="ignore"):
        features = np.nan_to_num((ends - low) / np.where(high > low, high - low, 1.0), nan=-1.0)
    return farthest_points(features, count)


def _thinned(
    data: Dataset,
    run: slice,
    measured: Collection[str],
    dosing: Collection[str],
    count: int,
    periods: float,
) -> np.ndarray:
    """About `count` rows of a run for each measured column, and all with its inputs and doses."""
    length = math.ceil((run.stop - run.start) * min(1.0, count / (_PER_PERIOD * periods + 1)))
    keep = np.zeros(length, bool)
    keep[[0, -1]] = True
    for name, column in data.columns.items():
        values = column[run][:length]
        filled = np.flatnonzero(np.isfinite(values))
        if name in dosing:
            keep[filled] |= values[filled] != 0
        elif name not in measured:
            keep[filled] |= _changes(values)[filled]
        elif len(filled):
            # Closer together early on, where most tends to happen, unless the run oscillates.
            places = np.linspace(0, 1, count) ** (1.0 if periods > 1 else 1.5)
            keep[filled[np.round(places * (len(filled) - 1)).astype(int)]] = True
    return np.flatnonzero(keep)


def _changes(values: np.ndarray) -> np.ndarray:
    """Which values differ from a neighbour, and so are not inside a level stretch."""
    padded = np.concatenate([[np.nan], values, [np.nan]])
    return (padded[:-2] != values) | (padded[2:] != values)
