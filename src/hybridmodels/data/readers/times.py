"""The time column: numbers, dates or elapsed clock times."""

import re
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from hybridmodels.data.dataset import DataError, quoted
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
ORDERS = ("day-first", "month-first")
EARLIEST_ROW = "each experiment's earliest row"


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


def read_times(
    table: Table, column: Column, groups: np.ndarray, reader: NumberReader, dates: str | None
) -> tuple[np.ndarray, str, str]:
    """Each row's time, the unit and the origin. `groups` numbers each row's experiment.

    Dates count from their experiment's earliest row; numbers and elapsed times stay as given.
    `dates` is "day-first" or "month-first", if the user said which.
    """
    cells = column.cells
    first = as_text(cells[0])
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "mM":
        _refuse_empty(table, column, np.isnat(cells))
        if cells.dtype.kind == "M":
            seconds = (cells - cells.min()) / np.timedelta64(1, "s")
            return *_in_unit(table, column, _since_first(seconds, groups), "d"), EARLIEST_ROW
        time, unit = _in_unit(table, column, cells / np.timedelta64(1, "s"), "s")
    elif is_date(first):
        micros = _read_dates(table, column, dates)
        return *_in_unit(table, column, _since_first(micros, groups) / 1e6, "d"), EARLIEST_ROW
    elif _is_clock(first) or (first == "0" and _is_clock(as_text(cells[-1]))):
        day = table.take(table.find("date"))
        if day:
            return read_times(table, _with_dates(table, day, column), groups, reader, dates)
        time, unit = _in_unit(table, column, _read_elapsed(table, column, groups), "s")
    else:
        numbers = reader.read(column)
        for row, problem in numbers.faults.items():
            if problem.startswith("is not a number"):
                problem = _NOT_A_TIME
            raise DataError(table.fault(row, column, problem))
        if numbers.below is not None:
            raise DataError(table.fault(int(numbers.below.argmax()), column, _NOT_A_TIME))
        _refuse_empty(table, column, np.isnan(numbers.values))
        time, unit = numbers.values, numbers.unit
        table.notes += numbers.notes
        _check_origin(table, column, time, unit)
    if time.min() < 0:
        problem = "is negative, and models start at time 0. Shift the times, or remove the row."
        raise DataError(table.fault(int((time < 0).argmax()), column, problem))
    return time, unit, "as given"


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
                "start, give its unit, as in 'time [s]'."
            )
            raise DataError(table.fault(earliest, column, problem))
    table.notes.append(
        f"Times run from {time[earliest]:.10g} to {time.max():.10g}, but models start at time 0. "
        "Subtract the time of the start if it was later."
    )


def _refuse_empty(table: Table, column: Column, empty: np.ndarray) -> None:
    """Raise an error at the first row of the time column that the mask `empty` marks, if any."""
    if empty.any():
        place = table.where(int(empty.argmax()), column)
        raise DataError(f"{place}: the row has no time. Fill in its time, or remove the row.")


def _since_first(moments: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The time from the earliest moment of each row's own experiment."""
    first = np.full(groups.max() + 1, moments.max())
    np.minimum.at(first, groups, moments)
    return moments - first[groups]


def _in_unit(
    table: Table, column: Column, seconds: np.ndarray, default: str
) -> tuple[np.ndarray, str]:
    """`seconds` in the column's unit if that is one of time, or else in `default`; and the unit."""
    unit = column.unit
    if unit.lower() not in SECONDS:
        if unit and not re.search("[-:/.]", unit):  # not a format such as hh:mm:ss
            table.notes.append(f"{quoted(unit)} is no known time unit, so times are in {default}.")
        unit = default
    return seconds / SECONDS[unit.lower()], unit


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


def _read_elapsed(table: Table, column: Column, groups: np.ndarray) -> np.ndarray:
    """Seconds, from cells such as `1:30:00` or `2 days 0:15:00`. Times of day are refused.

    `groups` numbers each row's experiment. Whether `1:30` is h:mm or mm:ss follows from the unit.
    """
    unit = column.unit.lower()
    seconds = np.zeros(len(column.cells))
    durations = False
    for row, text in enumerate(map(as_text, column.cells)):
        if text == "0":
            continue
        match = _ELAPSED.fullmatch(text)
        if not match:
            raise DataError(table.fault(row, column, _NOT_A_TIME))
        if match["half"]:
            raise DataError(table.fault(row, column, _TIME_OF_DAY))
        parts = [match["h"], match["m"], match["s"]]
        if match["s"] is None:
            if match["fraction"] or re.fullmatch(r"m\w*:s\w*", unit) or SECONDS.get(unit) == 1:
                parts = [0, *parts[:2]]
            elif not (re.fullmatch(r"h\w*:m\w*", unit) or SECONDS.get(unit) == _HOUR):
                problem = (
                    "may be hours and minutes, or minutes and seconds. Name the column "
                    "'time [h:mm]' or 'time [mm:ss]'; for times of day, add the dates."
                )
                raise DataError(table.fault(row, column, problem))
        hours, minutes, whole = (int(part or 0) for part in parts)
        durations |= bool(match["days"])
        hours += 24 * int(match["days"] or 0)
        seconds[row] = hours * _HOUR + minutes * 60 + whole + _fraction(match)
    if not durations and seconds.max() < 24 * _HOUR:
        order = np.argsort(groups, kind="stable")
        for start, stop in pairwise([0, *np.cumsum(np.bincount(groups))]):
            if _looks_like_time_of_day(seconds[order[start:stop]]):
                raise DataError(table.fault(int(order[start]), column, _TIME_OF_DAY))
    return seconds


_TIME_OF_DAY = (
    "looks like a time of day. Add the date, as in 2024-03-01 09:30:00, or a column 'date'. If it "
    "is elapsed time, start the experiment with a row at 0:00:00, which needs no measurement."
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


def _read_dates(table: Table, column: Column, dates: str | None) -> np.ndarray:
    """Microseconds since 1970, under the one order of day and month that fits every cell.

    `dates` is "day-first" or "month-first", if the user said which. Dates that both orders fit,
    with different intervals between them, are refused.
    """
    texts = [as_text(cell) for cell in column.cells]
    stated = {"dd": ORDERS[:1], "mm": ORDERS[1:]}.get(column.unit.lower()[:2], ORDERS)
    if not dates and stated == ORDERS and re.match(r"\d+\. ?\d+\.", texts[0]):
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
            problem = (
                "may have the day or the month first. Say which with --dates day-first or "
                "--dates month-first."
            )
            raise DataError(table.fault(row, column, problem))
    epoch = _EPOCH.replace(tzinfo=UTC) if zoned[0] else _EPOCH
    return np.array([(moment - epoch) // datetime.resolution for moment in moments])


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
    hour = int(match["h"] or 0)
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    zone = re.sub("UTC|GMT", "Z", (match["zone"] or "").upper())
    return datetime.fromisoformat(
        f"{century + int(year):04}-{_MONTHS.get(month) or int(month):02}-{int(day):02} "
        f"{hour:02}:{match['m'] or '00'}:{match['s'] or '00'}{match['fraction'] or ''}{zone}"
    )
