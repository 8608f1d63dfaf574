"""The time column: numbers, dates or elapsed clock times."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from hybridmodels.data.dataset import DataError, flag, quoted
from hybridmodels.data.table import SECONDS, Cell, Column, Table, as_text

from .cells import NumberReader, is_blank, is_number

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in range(3, 10)
}
_CLOCK = (
    r"(?P<h>\d{1,9}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d))?(?P<fraction>[.,]\d+)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
)
_ELAPSED = re.compile(rf"(?:(?P<days>\d{{1,9}}) days?,? )?{_CLOCK}", re.IGNORECASE)
_FIELD = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?{_FIELD}([-/., ]{{1,2}}){_FIELD}"
    rf"[-/., ]{{1,2}}(\d{{1,4}})\.?"
    rf"(?:(?:T|,? | at ){_CLOCK} ?(?P<zone>Z|UTC|GMT|[-+]\d\d:?\d\d)?)?",
    re.IGNORECASE,
)
_CALENDAR_NUMBERS = {
    "a spreadsheet's number for a date": (32_874, 73_051),  # 1990 to 2100
    "a date without separators": (19_000_101, 21_000_101),
    "a Unix timestamp": (6e8, 4.1e9),
    "a Unix timestamp in milliseconds": (6e11, 4.1e12),
}
_EPOCH = datetime(1970, 1, 1)
_HOUR = 3600.0
_DAY_HEADER = re.compile(
    r"((study|culture|sample)[ _])?(days?|jour|d[ií]a|tage?)([ _]?(#|no\.?|nr\.?|number))?",
    re.IGNORECASE,
)
_DAY_NUMBER = re.compile(r"(?:day|d|tag|jour|d[ií]a)? ?(-?\d{1,6})", re.IGNORECASE)
ORDERS = ("day-first", "month-first")


@dataclass(frozen=True)
class Clock:
    """A table's times, before it is known where they count from."""

    column: Column
    values: np.ndarray
    """In `unit`; but dates are microseconds since 1970, and `unit` is then the one to count in."""
    unit: str
    has_own_unit: bool = True
    """False if the unit is our default."""
    is_dated: bool = False
    is_zoned: bool = False
    doubt: str = ""
    """The error to raise if the dates matter, and not only the intervals between them."""
    may_be_of_day: bool = False
    days: np.ndarray | None = None
    """The number of each row's day, if the values are times of day beside one."""


def is_time(cell: Cell) -> bool:
    """Whether a cell has the form of a number, a date or a clock time."""
    if not isinstance(cell, str):
        return True
    text = as_text(cell)
    return is_number(text) or is_date(text) or bool(_ELAPSED.fullmatch(text))


def is_date(text: str) -> bool:
    """Whether the text has the form of a date, with or without a time of day."""
    match = _DATE.fullmatch(text)
    if not match or is_number(text):
        return False
    return all(part.isdigit() or part.lower() in _MONTHS for part in (match[1], match[3]))


def read_clock(
    table: Table,
    column: Column,
    reader: NumberReader,
    dates: str | None,
    origin: str | None,
    has_origin: bool,
) -> Clock:
    """Read a column of times. `dates` is "day-first" or "month-first", if the user said which.

    With an origin, which may be the text `origin`, times far from 0 are in no doubt.
    """
    cells = column.cells
    first = as_text(cells[0])
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "mM":
        _refuse_empty(table, column, np.isnat(cells))
        if cells.dtype.kind == "m":
            return _elapsed(table, column, cells / np.timedelta64(1, "s"))
        micros = cells.astype("datetime64[us]").astype(np.int64)
        return Clock(column, micros, *_unit(table, column, "d"), is_dated=True)
    if is_date(first):
        return _read_dates(table, column, dates)
    if _is_clock(first.removeprefix("-")) or (first == "0" and _is_clock(as_text(cells[-1]))):
        if day := table.take(table.find("date")):
            return _read_dates(table, _with_dates(table, day, column), dates)
        return _read_elapsed(table, column, _is_clock(origin or ""), has_origin)
    numbers = reader.read(column)
    for row, problem in numbers.faults.items():
        if problem.startswith("is not a number"):
            problem = _NOT_A_TIME
        raise DataError(table.fault(row, column, problem))
    for mask in (numbers.below, numbers.above):
        if mask is not None:
            raise DataError(table.fault(int(mask.argmax()), column, _NOT_A_TIME))
    _refuse_empty(table, column, np.isnan(numbers.values))
    table.notes += numbers.notes
    if not has_origin:
        _check_origin(table, column, numbers.values, numbers.unit)
    return Clock(column, numbers.values, numbers.unit)


_NOT_A_TIME = (
    "is not a time like the others. Write every time as a number, every one as a date, or every "
    "one as h:mm:ss."
)


def _is_clock(text: str) -> bool:
    return bool(_ELAPSED.fullmatch(text))


def _check_origin(table: Table, column: Column, time: np.ndarray, unit: str) -> None:
    """Refuse or remark on times close together and far from 0, which may be dates."""
    earliest = int(time.argmin())
    if not 0 < 10 * np.ptp(time) < time[earliest]:
        return
    in_file = table.separator or column.letter
    for kind, (low, high) in _CALENDAR_NUMBERS.items():
        if in_file and not unit and low <= time[earliest] <= high:
            problem = (
                f"looks like {kind}. Write dates as 2024-03-01 09:30. If it is the time since the "
                "start, give its unit, as in 'time [s]'. Or give the start with --origin."
            )
            raise DataError(table.fault(earliest, column, problem))
    table.notes.append(
        f"Times run from {time[earliest]:.10g} to {time.max():.10g}, but models start at time 0. "
        "If the start was later, give it with --origin."
    )


def _refuse_empty(table: Table, column: Column, empty: np.ndarray) -> None:
    """Raise an error at the first row of the time column that the mask `empty` marks, if any."""
    if empty.any():
        place = table.where(int(empty.argmax()), column)
        raise DataError(f"{place}: the row has no time. Fill in its time, or remove the row.")


def _unit(table: Table, column: Column, default: str) -> tuple[str, bool]:
    """The column's unit if that is one of time, or else `default`; and whether it is its own."""
    unit = column.unit
    if unit.lower() in SECONDS:
        return unit, True
    if unit and not re.search("[-:/.]", unit):  # not a format such as hh:mm:ss
        table.notes.append(f"{quoted(unit)} is no known time unit, so times are in {default}.")
    return default, False


def _elapsed(table: Table, column: Column, seconds: np.ndarray) -> Clock:
    unit, is_own = _unit(table, column, "s")
    return Clock(column, seconds / SECONDS[unit.lower()], unit, is_own)


def _with_dates(table: Table, day: Column, clock: Column) -> Column:
    """One column of moments from a column of dates and one of times of day."""
    days = day.cells
    if isinstance(days, np.ndarray) and days.dtype.kind == "M":
        days = np.where(np.isnat(days), "", np.datetime_as_string(days, "D"))
    moments: list[Cell] = []
    for row, (date, time) in enumerate(zip(map(as_text, days), map(as_text, clock.cells))):
        if not is_date(date):
            raise DataError(table.fault(row, day, "is not a date. Give every row its date."))
        moments.append(f"{date.removesuffix(' 00:00:00')} {time}")
    table.notes.append(f"Times join the columns {quoted(day.name)} and {quoted(clock.name)}.")
    unit = clock.unit if clock.unit.lower() in SECONDS else day.unit
    return Column(clock.header, clock.name, unit, moments, clock.letter)


def _read_elapsed(table: Table, column: Column, of_day: bool, has_origin: bool) -> Clock:
    """Cells such as `1:30:00` or `2 days 0:15:00`.

    Whether `1:30` is h:mm or mm:ss follows from the unit, unless they are known to be `of_day`.
    """
    unit = column.unit.lower()
    seconds = np.zeros(len(column.cells))
    durations = False
    for row, text in enumerate(map(as_text, column.cells)):
        if text == "0":
            continue
        match = _ELAPSED.fullmatch(text.removeprefix("-"))
        if not match:
            raise DataError(table.fault(row, column, _NOT_A_TIME))
        if match["half"] and not has_origin:
            raise DataError(table.fault(row, column, _TIME_OF_DAY))
        parts = [match["h"], match["m"], match["s"]]
        if match["s"] is None and not match["half"]:
            if match["fraction"] or re.fullmatch(r"m\w*:s\w*", unit) or SECONDS.get(unit) == 1:
                parts = [0, *parts[:2]]
            elif not (of_day or re.fullmatch(r"h\w*:m\w*", unit) or SECONDS.get(unit) == _HOUR):
                problem = (
                    "may be hours and minutes, or minutes and seconds. Name the column "
                    "'time [h:mm]' or 'time [mm:ss]'; for times of day, add the dates, or give the "
                    "start, as in --origin 09:30."
                )
                raise DataError(table.fault(row, column, problem))
        hours, minutes, whole = (int(part or 0) for part in parts)
        durations |= bool(match["days"])
        hours = _hour(hours, match) + 24 * int(match["days"] or 0)
        seconds[row] = hours * _HOUR + minutes * 60 + whole + _fraction(match)
        seconds[row] *= -1 if text.startswith("-") else 1
    may_be_of_day = not durations and seconds.min() >= 0 and seconds.max() < 24 * _HOUR
    return replace(_elapsed(table, column, seconds), may_be_of_day=bool(may_be_of_day))


def settle_times_of_day(table: Table, clock: Clock, groups: np.ndarray, has_origin: bool) -> Clock:
    """Refuse times of day; or with an origin, let them run on past midnight, or by a column `Day`.

    `groups` numbers each row's experiment.
    """
    if not clock.may_be_of_day:
        return clock
    scale = SECONDS[clock.unit.lower()]
    values, order = clock.values.copy(), np.argsort(groups, kind="stable")
    column = _day_column(table)
    days = None if column is None else _days(table, column, groups)
    for start, stop in pairwise([0, *np.cumsum(np.bincount(groups))]):
        rows = order[start:stop]
        seconds = values[rows] * scale
        if column and days is not None and np.ptp(days[rows]) > 0:
            if not has_origin:
                raise DataError(
                    f"{table.source} has {quoted(column.name)} beside clock times. If those are "
                    "times of day, give the start on the first day, as in --origin 09:30 or "
                    f"--origin first. If days are runs, write {flag('experiment', column.name)}."
                )
            table.columns = [each for each in table.columns if each is not column]
        elif _looks_like_time_of_day(seconds):
            if not has_origin:
                raise DataError(table.fault(int(rows[0]), clock.column, _TIME_OF_DAY))
            values[rows[1:]] += np.cumsum(np.diff(seconds) < -12 * _HOUR) * 24 * _HOUR / scale
    return replace(clock, values=values, days=days if has_origin else None)


def _day_column(table: Table) -> Column | None:
    return next((x for x in table.columns if _DAY_HEADER.fullmatch(x.name)), None)


def _days(table: Table, column: Column, groups: np.ndarray) -> np.ndarray | None:
    """From cells such as `2` or `Day 2`, of which each may be given only once.

    None for other labels, if each experiment has but one.
    """
    days, texts = [], list(map(as_text, column.cells))
    for row, text in enumerate(texts):
        if match := _DAY_NUMBER.fullmatch(text):
            days.append(int(match[1]))
        elif days and not text:
            days.append(days[-1])
        elif len({x for x in zip(groups.tolist(), texts) if x[1]}) <= groups.max() + 1:
            return None
        else:
            problem = (
                "is not the number of a day, which the clock times beside it need. Number the "
                f"days; or if the times count from the start, write {flag('unused', column.name)}."
            )
            raise DataError(table.fault(row, column, problem))
    return np.array(days)


_TIME_OF_DAY = (
    "looks like a time of day. Give the start, as in --origin 09:30 or --origin first, or add the "
    "dates. If it is elapsed time, write --origin 0."
)


def _hour(hour: int, match: re.Match[str]) -> int:
    """On the clock of 24 hours."""
    half = match["half"]
    return hour % 12 + 12 * (half.lower() == "p") if half and hour <= 12 else hour


def read_offset(text: str, unit: str) -> float:
    """An origin among times in `unit`: a number or a time of day. Errors go on from the text."""
    if (match := _ELAPSED.fullmatch(text)) and unit.lower() in SECONDS:
        seconds = _hour(int(match["h"]), match) * _HOUR + int(match["m"]) * 60
        return (seconds + int(match["s"] or 0) + _fraction(match)) / SECONDS[unit.lower()]
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?", text, re.IGNORECASE):
        raise ValueError("is not a number, and the times are no dates. Give a time like theirs.")
    return float(text)


def read_moment(text: str, dates: str | None, is_zoned: bool) -> int:
    """An origin among dates, in microseconds since 1970. Errors go on from the text."""
    moments = set()
    for order in [dates] if dates else ORDERS[:1] if _DOTTED.match(text) else ORDERS:
        with suppress(ValueError):
            moments.add(_moment(text, order))
    if not moments or not is_date(text):
        raise ValueError("is not a date, as the times are. Write it as 2024-03-01 09:30.")
    if len(moments) > 1:
        raise ValueError(_WHICH_ORDER)
    moment = moments.pop()
    if (moment.tzinfo is not None) != is_zoned:
        raise ValueError("needs a time zone, such as +01:00, if and only if the table has one.")
    return _micros(moment)


def _micros(moment: datetime) -> int:
    epoch = _EPOCH.replace(tzinfo=UTC) if moment.tzinfo else _EPOCH
    return (moment - epoch) // datetime.resolution


_DOTTED = re.compile(r"\d+\. ?\d+\.")
_WHICH_ORDER = (
    "may have the day or the month first. Say which with --dates day-first or --dates month-first."
)


def _looks_like_time_of_day(seconds: np.ndarray) -> bool:
    """Whether one experiment's clock times, in seconds, start late or jump back over midnight."""
    earliest, steps = seconds.min(), np.diff(seconds)
    drops = steps[steps < 0]
    passes_midnight = seconds[0] >= 5 * _HOUR and len(drops) > 0 and drops.max() < -12 * _HOUR
    starts_late = earliest >= 5 * _HOUR or earliest >= max(_HOUR, np.ptp(seconds) + 1)
    return bool(passes_midnight or starts_late)


def _fraction(match: re.Match[str]) -> float:
    return float((match["fraction"] or "0").replace(",", "."))


def _read_dates(table: Table, column: Column, dates: str | None) -> Clock:
    """Dates, under the one order of day and month that fits every cell.

    `dates` is "day-first" or "month-first", if the user said which. Dates that both orders fit,
    with different intervals between them, are refused.
    """
    texts = [as_text(cell) for cell in column.cells]
    stated = {"dd": ORDERS[:1], "mm": ORDERS[1:]}.get(column.unit.lower()[:2], ORDERS)
    if not dates and stated == ORDERS and _DOTTED.match(texts[0]):
        stated = ORDERS[:1]  # dates with points put the day first
    if not dates and stated == ORDERS and re.match(r"\d\d-\d\d-\d\d(?!\d)", texts[0]):
        problem = (
            "may have the year first or last. Write years with four digits; if the year is last, "
            "--dates day-first or --dates month-first will do."
        )
        raise DataError(table.fault(0, column, problem))
    readings: list[list[datetime]] = []
    failures: list[int] = []
    for order in (dates,) if dates else stated:
        moments = []
        try:
            moments.extend(_moment(text, order) for text in texts)
            readings.append(moments)
        except ValueError:
            failures.append(len(moments))
    if not readings:
        row = max(failures)
        if is_blank(texts[row]):
            _refuse_empty(table, column, np.arange(len(texts)) == row)
        problem = "is not a date like the others. Write dates as 2024-03-01 or 2024-03-01 09:30."
        raise DataError(table.fault(row, column, problem))
    moments = readings[0]
    zoned = [moment.tzinfo is not None for moment in moments]
    if any(zoned) and not all(zoned):
        problem = "has no time zone, but other rows do. Give one in every row or in none."
        raise DataError(table.fault(zoned.index(False), column, problem))
    # The order does not matter where every row is of one day.
    for row, (one, other) in enumerate(zip(moments, readings[-1])):
        if one - moments[0] != other - readings[-1][0]:
            raise DataError(table.fault(row, column, _WHICH_ORDER))
    doubt = "" if moments[0] == readings[-1][0] else table.fault(0, column, _WHICH_ORDER)
    micros = np.array([_micros(moment) for moment in moments])
    return Clock(column, micros, *_unit(table, column, "d"), True, zoned[0], doubt)


def _moment(text: str, order: str) -> datetime:
    """Parse a date, with or without a time. In doubt, `order` says if day or month is first."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        match = _DATE.fullmatch(text)
        if not match:
            raise
    first, second, last = match[1].lower(), match[3].lower(), match[4]
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, last
    elif first in _MONTHS or (second not in _MONTHS and order == "month-first"):
        month, day, year = first, second, last
    else:
        day, month, year = first, second, last
    if len(year) not in (2, 4) or (match["fraction"] and not match["s"]):
        raise ValueError(text)
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    hour = _hour(int(match["h"] or 0), match)
    zone = re.sub("UTC|GMT", "Z", (match["zone"] or "").upper())
    return datetime.fromisoformat(
        f"{century + int(year):04}-{_MONTHS.get(month) or int(month):02}-{int(day):02} "
        f"{hour:02}:{match['m'] or '00'}:{match['s'] or '00'}{match['fraction'] or ''}{zone}"
    )
