"""Time 0 of each experiment, and one scale of time for all tables."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hybridmodels.data.dataset import DataError, Dataset, flag, quoted
from hybridmodels.data.table import SECONDS, as_text, is_end_name

from .contents import Contents
from .part import Part
from .request import Request
from .times import Clock, is_date, read_moment, read_offset

FIRST = "first"
EARLIEST_ROW = "each experiment's earliest row"


class Times(NamedTuple):
    values: list[np.ndarray]
    """Those of each part's rows."""
    unit: str
    origin: str
    origins: tuple[str, ...]
    starts: np.ndarray | None
    """Each experiment's earliest moment, in that unit, if nobody said that this is its time 0."""


def align(
    parts: Sequence[Part], own: Sequence[Part], request: Request, stated: Sequence[str], count: int
) -> Times:
    """The times of the parts, whose `groups` number all `count` experiments.

    Only `own` parts, and none that all experiments share, say when one began. `stated` has each
    experiment's origin from a column, if there is one.
    """
    clocks = [(part, part.clock) for part in parts if part.clock]
    if not clocks:
        return Times([np.zeros(len(part.rows)) for part in parts], "", "no time column", (), None)
    dated = [(part, clock) for part, clock in clocks if clock.is_dated]
    source, clock = (dated or clocks)[0][0].table.source, (dated or clocks)[0][1]
    given = list(stated) or [request.origin or ""] * count
    is_stated = bool(stated) or request.origin not in (None, FIRST)
    if dated and len(dated) < len(clocks) and not request.has_origin:
        is_list = len(dated[0][0].rows) == len(dated[0][0].names)  # a date for each experiment
        header = clock.column.header if is_list else "HEADER"
        raise DataError(
            f"{source} has dates, and another table has times since a start. Say when that was, "
            f"with --origin DATE, or for each experiment with {flag('origin', header)}. If it is "
            "each experiment's earliest date, write --origin first."
        )
    unit = _common_unit(clocks)
    if len({each.is_zoned for _, each in dated}) > 1:
        raise DataError("Some tables have a time zone and others do not. Give one in all or none.")
    for _, each in dated if is_stated or len(dated) > 1 else ():
        if each.doubt:
            raise DataError(each.doubt)

    def in_unit(part: Part, clock: Clock) -> np.ndarray:
        """Microseconds if it has dates."""
        values = clock.values[part.rows]
        if clock.is_dated or clock.unit in ("", unit):
            return values
        return values * SECONDS[clock.unit.lower()] / SECONDS[unit.lower()]

    values = [in_unit(*each) for each in clocks]
    if counted := [i for i, (_, each) in enumerate(clocks) if each.days is not None]:
        leading = [i for i in counted if any(clocks[i][0] is part for part in own)] or counted
        _add_days(clocks, values, leading, count, SECONDS["d"] / SECONDS[unit.lower()])
    if not dated and not request.has_origin:
        return Times(values, unit, "as given", (), None)
    if not dated and stated and all(map(is_date, stated)):  # which the times count from already
        return Times(values, unit, "as given", tuple(stated), None)
    moved = [i for i, (_, each) in enumerate(clocks) if each.is_dated == bool(dated)]
    if is_stated:
        zero = np.array([_stated(text, clock, unit, request) for text in given])
    else:
        leading = [i for i in moved if any(clocks[i][0] is part for part in own)] or moved
        zero, given = _earliest([(*clocks[i], values[i]) for i in leading], count)
    scale = 1e6 * SECONDS[unit.lower()] if dated else 1.0
    for i in moved:
        values[i] = (values[i] - zero[clocks[i][0].groups]) / scale
    origin = f"the column {quoted(request.headers('origin')[0])}" if stated else request.origin
    starts = None if request.has_origin else (zero - zero.min()) / scale
    return Times(values, unit, origin if origin and is_stated else EARLIEST_ROW, (*given,), starts)


def _add_days(
    clocks: Sequence[tuple[Part, Clock]],
    values: list[np.ndarray],
    leading: Sequence[int],
    count: int,
    day: float,
) -> None:
    """Count times of day from each experiment's first day in any of the `leading` tables."""
    days = {i: x.days[part.rows] for i, (part, x) in enumerate(clocks) if x.days is not None}
    first = np.full(count, max(own.max() for own in days.values()))
    for i in leading:
        np.minimum.at(first, clocks[i][0].groups, days[i])
    for i, own in days.items():
        values[i] = values[i] + (own - first[clocks[i][0].groups]) * day


def move_ends(parts: Sequence[Part], times: Times, contents: Contents) -> None:
    """Put a column such as `End` on the scale of the times, as the starts beside it were."""
    stops = np.cumsum([len(part.rows) for part in parts]).tolist()
    for part, starts, stop in zip(parts, times.values, stops):
        clock, own = part.clock, part.contents
        for name in filter(is_end_name, own.columns.keys() & contents.columns.keys()):
            if clock is None or clock.is_dated or not _is_end(name, own.units.get(name), clock):
                continue
            units = own.units.get(name, clock.unit), clock.unit, times.unit
            of_end, of_start, common = (SECONDS.get(unit.lower(), np.nan) for unit in units)
            factors = np.nan_to_num([of_end / common, of_start / common], nan=1.0)
            shift = starts - factors[1] * clock.values[part.rows]
            ends = factors[0] * own.columns[name] + shift
            if (ends < starts).any():
                continue
            if not np.allclose(ends, own.columns[name], rtol=1e-12, atol=0, equal_nan=True):
                contents.columns[name] = contents.columns[name].copy()
                contents.columns[name][stop - len(ends) : stop] = ends
                contents.units[name] = times.unit
                part.table.notes.append(f"{quoted(name)} was put on the scale of the times.")


def _is_end(name: str, unit: str | None, clock: Clock) -> bool:
    """A name such as `To` or `CO2_off` needs a unit of time, or times that are named as starts."""
    if unit:
        return unit.lower() in SECONDS
    are_starts = re.search(r"(?i)(\b|_)(start|begin|from|on)(\b|_)", clock.column.header)
    return bool(are_starts or re.fullmatch(r"(?i)(end|stop|until)([ _]?time)?", name))


def _common_unit(clocks: Sequence[tuple[Part, Clock]]) -> str:
    """The first unit that a header states, into which the others can be converted."""
    stated = [clock.unit for _, clock in clocks if clock.unit and clock.has_own_unit]
    unit = stated[0] if stated else next((c.unit for _, c in clocks if c.unit), "")
    for part, clock in clocks:
        if clock.unit == unit:
            continue
        source, header = part.table.source, clock.column.header
        if not clock.unit and stated:
            part.table.notes.append(f"Its times have no unit, and were taken to be in {unit}.")
        elif not {clock.unit.lower(), unit.lower()} <= SECONDS.keys():
            raise DataError(
                f"The times of {source} are in {quoted(clock.unit) if clock.unit else 'no unit'}, "
                f"and those of another table in {quoted(unit)}. Give each a unit such as s, min, h "
                f"or d, in its header or as in {flag('time [h]', header)}."
            )
        elif clock.has_own_unit and SECONDS[clock.unit.lower()] != SECONDS[unit.lower()]:
            if part.dosing.keys() & {"II", "RATE"}:
                raise DataError(
                    f"{source} has II or RATE in {clock.unit}, but times would be converted to "
                    f"{unit}. Give it as the first table."
                )
            part.table.notes.append(f"Its times were converted from {clock.unit} to {unit}.")
    return unit


def _stated(text: str, clock: Clock, unit: str, request: Request) -> float:
    """An origin that the user gave, on the scale of this clock."""
    try:
        if clock.is_dated:
            return read_moment(text, request.dates, clock.is_zoned)
        return read_offset(text, unit)
    except ValueError as error:
        raise DataError(f"The origin {quoted(text)} {error}") from None


def _earliest(
    clocks: Sequence[tuple[Part, Clock, np.ndarray]], count: int
) -> tuple[np.ndarray, list[str]]:
    """Each experiment's earliest time, as a number and as its cell has it."""
    zero, texts = np.full(count, max(values.max() for *_, values in clocks)), [""] * count
    for part, _, values in clocks:
        np.minimum.at(zero, part.groups, values)
    for part, clock, values in clocks:
        at = np.flatnonzero(values == zero[part.groups])
        for group, row in zip(part.groups[at].tolist(), part.rows[at].tolist()):
            texts[group] = texts[group] or _shown(clock.column.cells[row])
    if "" in texts:
        raise DataError("An experiment has no date to count from. Give one with --origin DATE.")
    return zero, texts


def _shown(cell: object) -> str:
    if isinstance(cell, np.datetime64):
        cell = str(cell.astype("datetime64[s]")).replace("T", " ")
    return as_text(cell).removesuffix(" 00:00:00")


def check_starts(data: Dataset, starts: np.ndarray) -> None:
    """Refuse dates that may all count from one day, as the pulls of a stability study do.

    That is so where an experiment opens with a sample while another is under way, unless all are
    sampled alike. `starts` has the moment of each one's time 0.
    """
    spans = list(pairwise(data.offsets.tolist()))
    lengths = data.time[data.offsets[1:] - 1]
    if np.ptp(starts) == 0 or (
        lengths.all() and len({np.unique(data.time[a:b]).round(9).tobytes() for a, b in spans}) == 1
    ):
        return
    ends = np.where(lengths > 0, starts + lengths, np.inf)  # a lone analysis may open a study
    first = data.offsets[:-1]
    columns = list(data.columns.values())
    varying = [
        x for x in columns if (np.fmax.reduceat(x, first) > np.fmin.reduceat(x, first)).any()
    ]
    order = np.argsort(starts)
    latest_end = np.r_[-np.inf, np.maximum.accumulate(ends[order])]
    earlier = np.searchsorted(starts[order], starts)
    for i in np.flatnonzero((latest_end[earlier] > starts) | ((earlier > 0) & (lengths == 0))):
        a, b = spans[i]
        opening = slice(a, a + int(np.searchsorted(data.time[a:b], 0, "right")))
        sampled = [x[opening] for x in varying or columns if not np.isnan(x[b - 1])]
        if sampled and not np.isnan(sampled).all(axis=0).any():
            j = int(np.where((ends > starts[i]) | (lengths[i] == 0), starts, np.inf).argmin())
            raise DataError(
                f"{data.where(a)}: experiment {quoted(data.names[i])} opens with a sample on "
                f"{data.origins[i]}, after {quoted(data.names[j])} began, so its time 0 is in "
                f"doubt. If all began together, write --origin {quoted(data.origins[j])}. If each "
                "begins at its earliest row, write --origin first."
            )
