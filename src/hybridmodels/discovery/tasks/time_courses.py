"""A table as `discover` sees it: all runs end to end, with their inputs and measurements."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.expressions import fold, names
from hybridmodels.inference.problem import Problem

from .formula_model import ORIGIN, formula_problem, stated_columns
from .roles import Roles

# An explicit solver can follow any rate that the samples show, unless the span of a run is over so
# many times their least spacing, and they are uneven: its widest gap is over so many times that.
_WIDE_SPAN, _WIDE_GAP = 500, 10
_SAME_TIME = 1e-9  # of the latest time


class TimeCourses(NamedTuple):
    """A run is an experiment from its first sample to its last. A stop is a distinct time in it."""

    problem: Problem
    """Its time starts at 0 in each run. Its observations are in the order of the stops."""
    roles: Roles
    order: int
    # For each stop:
    row: np.ndarray  # its first, in the problem's table
    time: np.ndarray  # as the user's table has it
    inputs: np.ndarray  # (stops, inputs)
    # For each observation:
    stop: np.ndarray
    column: np.ndarray
    runs: list[slice]
    """Of the stops."""
    segments: list[slice]
    """The runs, cut after each dose."""
    spans_decades: bool
    """Whether some samples are so close together that they could show a stiff system."""

    @property
    def values(self) -> np.ndarray:
        """The observations, with half its limit for a value below one."""
        observations = self.problem.observations
        if observations.censored is None:
            return observations.observed
        limits = observations.observed
        return np.where(observations.censored, limits - np.abs(limits) / 2, limits)

    @property
    def scale(self) -> np.ndarray:
        """The root mean square of each measured column."""
        squares = self.by_column(self.values**2)
        return np.sqrt(np.where(squares > 0, squares, 1.0))

    def by_column(self, values: np.ndarray) -> np.ndarray:
        """The mean over each column's observations."""
        count = len(self.roles.measured)
        sizes = np.maximum(np.bincount(self.column, None, count), 1)
        return np.bincount(self.column, values, count) / sizes

    def sampled(self, stops: slice) -> np.ndarray:
        """Those of the stops at which something was measured."""
        return np.unique(self.stop[slice(*np.searchsorted(self.stop, [stops.start, stops.stop]))])

    def with_table_times(self) -> Problem:
        """The problem, for messages: its rows are known by the user's times."""
        data = self.problem.data
        time = self.time.repeat(np.diff([*self.row, len(data.time)]))
        data = replace(data, time=time, lines=data.lines[:0])
        return replace(self.problem, columns=self.problem.columns._replace(data=data))


def time_courses(data: Dataset, roles: Roles, order: int) -> TimeCourses:
    """Inputs are linear between filled cells. Runs measured at one time only say nothing."""
    spans = _measured_spans(data, roles)
    rows = np.concatenate([np.arange(span.start, span.stop) for span in spans.values()])
    lengths = [span.stop - span.start for span in spans.values()]
    offsets, time = np.cumsum([0, *lengths]), data.time[rows]
    origin = time[offsets[:-1]].repeat(lengths)
    inputs = {
        name: np.concatenate([_input(data, name, e, span) for e, span in spans.items()])
        for name in roles.inputs
    }
    columns = {name: cells[rows] for name, cells in stated_columns(data, roles).items()}
    dosing = [dose.column for dose in roles.statements.doses]
    columns |= {name: x for name, x in inputs.items() if name not in ("t", *dosing)}
    table = Dataset(
        names=tuple(data.names[e] for e in spans),
        offsets=offsets,
        time=time - origin,
        columns=columns | {ORIGIN: origin},
        below={n: x[rows] for n, x in data.below.items() if n in roles.measured and x[rows].any()},
        source=data.source,
        lines=data.lines[rows] if len(data.lines) else data.lines,
        line_word=data.line_word,
    )

    is_new = np.diff(table.time, prepend=np.nan) != 0  # as each run starts at 0, and ends later
    row, stop_of_row = np.flatnonzero(is_new), np.cumsum(is_new) - 1
    firsts = stop_of_row[offsets[:-1]]
    runs = _slices(firsts, len(row))
    after_doses = [
        run.start + np.searchsorted(time[row][run], _dose_times(table, time, roles, e), "right")
        for e, run in enumerate(runs)
    ]
    spans_decades = _spans_decades(table.time[row])
    problem = formula_problem(table, roles, order, stiff=spans_decades)
    observations = problem.observations
    return TimeCourses(
        problem=problem,
        roles=roles,
        order=order,
        row=row,
        time=time[row],
        inputs=np.array([x[row] for x in inputs.values()]).reshape(-1, len(row)).T,
        stop=stop_of_row[observations.row],
        column=np.array(list(map(roles.measured.index, problem.noise)))[observations.quantity],
        runs=runs,
        segments=_slices(np.concatenate([firsts, *after_doses]), len(row)),
        spans_decades=spans_decades,
    )


def dose_times_by_run(data: Dataset, roles: Roles) -> list[tuple[np.ndarray, float, float]]:
    """For each run, the times of all its doses, of its first sample and of its last."""
    found = []
    for e, span in _measured_spans(data, roles).items():
        times = np.array(_dose_times(data, data.time, roles, e), float)
        found.append((times, data.time[span.start], data.time[span.stop - 1]))
    return found


def is_sampled_at_a_dose(data: Dataset, roles: Roles) -> bool:
    """Whether any measurement has the time of a dose in its experiment."""
    if not roles.statements.doses:
        return False
    is_sampled, rounding = _sampled_rows(data, roles), _SAME_TIME * np.abs(data.time).max()
    for e, rows in enumerate(map(slice, data.offsets[:-1], data.offsets[1:])):
        samples = data.time[rows][is_sampled[rows]]
        gaps = np.subtract.outer(samples, _dose_times(data, data.time, roles, e))
        if (np.abs(gaps) <= rounding).any():
            return True
    return False


def _sampled_rows(data: Dataset, roles: Roles) -> np.ndarray:
    return np.any([np.isfinite(data.columns[name]) for name in roles.measured], axis=0)


def _spans_decades(time: np.ndarray) -> bool:
    """`TimeCourses.spans_decades`, from the times of the stops since the start of their runs."""
    gaps = np.diff(time)
    # Among irregular times some are close by chance, but seldom a twentieth of them.
    spacing = np.quantile(gaps[gaps > 0], 0.05)
    return bool(time.max() > _WIDE_SPAN * spacing and gaps.max() > _WIDE_GAP * spacing)


def _slices(firsts: np.ndarray, end: int) -> list[slice]:
    """From each of `firsts` to the next."""
    edges = np.unique([*firsts, end]).tolist()
    return list(map(slice, edges[:-1], edges[1:]))


def _measured_spans(data: Dataset, roles: Roles) -> dict[int, slice]:
    """By experiment, its rows from the first time with a sample to the last.

    The longest come first, as they do in the buckets of a problem.
    """
    is_sampled, spans = _sampled_rows(data, roles), {}
    for e, (first, end) in enumerate(zip(data.offsets[:-1], data.offsets[1:])):
        time = data.time[first:end]
        sampled = time[is_sampled[first:end]]
        if len(sampled) and sampled[0] < sampled[-1]:
            low, high = time.searchsorted(sampled[0]), time.searchsorted(sampled[-1], "right")
            spans[e] = slice(first + low, first + high)
    if not spans:
        raise DataError(
            f"{data.source} has no experiment that is measured at two different times. "
            "For a relation without time, use order 0."
        )
    return dict(sorted(spans.items(), key=lambda item: item[1].start - item[1].stop))


def _input(data: Dataset, name: str, experiment: int, rows: slice) -> np.ndarray:
    """An input at some rows of an experiment."""
    whole = slice(*data.offsets[experiment : experiment + 2])
    cells = data.time[whole] if name == "t" else data.columns[name][whole]
    filled = np.isfinite(cells)
    if name in data.below:
        filled &= ~data.below[name][whole]
    if not filled.any():
        raise DataError(
            f"{data.where(whole.start)}: the input {name!r} has no value in the "
            f"experiment {data.names[experiment]!r}. Give it one."
        )
    return np.interp(data.time[rows], data.time[whole][filled], cells[filled])


def _dose_times(table: Dataset, time: np.ndarray, roles: Roles, experiment: int) -> list[float]:
    """When an experiment is dosed. `time` is the user's, for each row."""
    rows, found = slice(*table.offsets[experiment : experiment + 2]), []
    for dose in roles.statements.doses:
        if dose.column:
            found += time[rows][np.nan_to_num(table.columns[dose.column][rows]) != 0].tolist()
        for when in dose.times:
            conditions = {
                name: float(np.fmax.reduce(table.columns[name][rows])) for name in names(when)
            }
            found.append(fold(when, conditions))
    return found
