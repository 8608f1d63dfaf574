"""A table whose header is known but whose cells are not yet interpreted, and its size limits."""

import re
import unicodedata
from dataclasses import dataclass, field
from datetime import date, time, timedelta

import numpy as np

from .dataset import DataError, listing, quoted

MAX_FILE_BYTES = 200_000_000
MAX_LINE_BYTES = 100_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 25_000_000

# A number that a workbook or an array stored as one stays a float: no decimal mark applies to it.
Cell = str | float

SECONDS = {
    spelling: seconds
    for seconds, spellings in [
        (1e-6, "us µs μs microsecond microseconds"),
        (1e-3, "ms msec millisecond milliseconds"),
        (1.0, "s sec secs second seconds"),
        (60.0, "min mins minute minutes"),
        (3600.0, "h hr hrs hour hours"),
        (86400.0, "d day days"),
        (604800.0, "wk week weeks"),
        (2629800.0, "month months"),
        (31557600.0, "y yr year years"),
    ]
    for spelling in spellings.split()
}

_DATE_NAMES = ("datetime", "timestamp", "date")
_OTHER_TIME_NAMES = re.compile(
    r"(?:(?:elapsed|run|running|process|culture|cultivation|fermentation|batch|incubation|reaction"
    r"|storage|sample|sampling|rel\.?|relative|kinetic)[ _.]?time|time[ _.]?(?:elapsed|point)"
    r"|time[ _](?:since|after|from|post)[ _]\w+|elapsed|zeit|temps|tiempo|tempo|tijd)"
    r"(?:(?: ?[/,] ?| in |[_ .])(?P<unit>[^\W\d_]+))?"
    r"|(?:(?:elapsed|study|culture)[ _])?(?P<word>seconds?|secs?|minutes?|mins|hours?|hrs|days?"
    r"|weeks?|months?|years)"
    r"|(?:pull|sample|sampling|collection)[ _.]?date|time[ _]stamp"
    r"|date ?(?:[ _/.&]|and) ?time(?:,? (?:gmt|utc)\S*)?",
    re.IGNORECASE,
)
_UNIT = re.compile(r"(.*\S)\s*\[([^\[\]]*)\]|(.*?\S)\s*\(((?:[^()]|\([^()]*\))*)\)")
_ION = re.compile(r"[A-Z][a-z]?\((I{1,3}|IV|VI{1,3})\)|(As|V|Sb|Nb|Cr|Mo|Mn|Np)\(V\)")  # not volts
# `t_d` and `t_min` are likelier to be names of their own.
_TIME_AND_UNIT = re.compile(r"((?i:time)|t(?!_))(?: ?[/,] ?| in |[_ ])(\w+)")
# As in `c / mM`. Only these, since `A/B` is a ratio.
_OVER_UNIT = re.compile(r"([^/]*[^/ ]) ?/ ?([mµμun]M|[mµμun]?(?:mol|g)[ /]\S+(?:-1)?|[°º]C|K)")
NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
"""From the full-width brackets and digits of East Asian keyboards to the usual ones."""
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))


@dataclass
class Column:
    header: str
    name: str
    unit: str
    cells: list[Cell] | np.ndarray
    """An array holds floats, dates or durations."""
    letter: str = ""
    """The column's letter in a workbook."""
    position: int = 0
    """Its place in a file, from 1, counting empty columns too."""
    over: str = ""
    """A heading over it, such as the condition of one of several runs side by side."""
    is_merged: bool = False
    """Whether a cell of it covers several rows of a workbook."""


@dataclass
class Table:
    source: str
    line_word: str
    lines: np.ndarray
    columns: list[Column]
    separator: str = ""
    breaks: list[int] = field(default_factory=list)
    """Rows that follow a heading or a repeat of the header."""
    notes: list[str] = field(default_factory=list)
    sheet: str = ""
    """The title of its sheet in a workbook."""

    def where(self, row: int, column: Column | None = None) -> str:
        """The place of a row in the source, for messages; in a workbook, that of its cell."""
        if column and column.letter:
            return f"{self.source}, cell {column.letter}{self.lines[row]}"
        return f"{self.source}, {self.line_word} {self.lines[row]}"

    def fault(self, row: int, column: Column, problem: str) -> str:
        """The message for one cell; `problem` goes on from its value."""
        cell = quoted(as_text(column.cells[row]))
        return f"{self.where(row, column)}: {cell} in column {quoted(column.name)} {problem}"

    def take(self, position: int | None) -> Column | None:
        return None if position is None else self.columns.pop(position)

    def find(self, *names: str) -> int | None:
        """The position of the first of these columns that exists, in any letter case."""
        for name in names:
            found = [i for i, column in enumerate(self.columns) if column.name.lower() == name]
            found = [i for i in found if self.columns[i].name == name] or found
            if len(found) > 1:
                headers = listing([self.columns[i].header for i in found])
                raise DataError(
                    f"{self.source} has more than one {name} column: {headers}. Keep one, and put "
                    "tables that stand side by side under one another."
                )
            if found:
                return found[0]
        return None


def as_cell(value: object) -> Cell:
    """Any Python value as a float, or as the text that a CSV file would hold for it."""
    if isinstance(value, str):
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return ""
    if isinstance(value, timedelta):
        seconds = abs(value.total_seconds())
        sign = "-" if value < timedelta(0) else ""
        return f"{sign}0 days {seconds // 3600:.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:09.6f}"
    if isinstance(value, date | time | complex | np.datetime64 | np.timedelta64):
        return str(value)
    try:
        number = float(value)  # pyright: ignore[reportArgumentType]
    except (TypeError, ValueError, OverflowError):
        return str(value)
    return "" if number != number else number


def as_text(cell: object) -> str:
    """A cell as a name: single spaces, and `1` for the number 1.0."""
    if isinstance(cell, float):
        return "" if cell != cell else repr(float(cell)).removesuffix(".0")
    text = str(cell)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def split_header(header: str) -> tuple[str, str]:
    """The name and the unit of `conc [mM]`, `[conc] (mM)` or `time/min`."""
    header = header if header.isascii() else header.translate(NARROW)
    name, unit = header, ""
    if header.endswith(("]", ")")) and len(header) < 200 and (match := _UNIT.fullmatch(header)):
        inside = (match[2] or match[4] or "").strip()
        if inside != "0" and not _ION.fullmatch(header):  # `A(0)` is a starting value
            name, unit = (match[1] or match[3]).rstrip("_/ "), inside
    elif (match := _TIME_AND_UNIT.fullmatch(header)) and match[2].lower() in SECONDS:
        name, unit = match[1], match[2]
    elif len(header) < 200 and (match := _OVER_UNIT.fullmatch(header)):
        name, unit = match.groups()
    if name == "t" and re.fullmatch(r"(?i:[°º]|deg\.?) ?[CFcf]|[CK℃]", unit):
        name = "T"  # the temperature, and not the time
    if name.startswith("[") and name.find("]") == len(name) - 1:
        name = name[1:-1].strip()
    return name.strip("`") or header, unit


def time_candidates(names: list[str]) -> list[int]:
    """Where the time column stands; several places if that is in doubt. `T` is a temperature."""
    lowered = [name.lower() for name in names]
    for among, name in ((names, "time"), (lowered, "time"), (names, "t")):
        if name in among:
            return [among.index(name)]
    dates = [i for i, name in enumerate(lowered) if name in _DATE_NAMES]
    return [i for i, name in enumerate(names) if name and _is_other_time(name)] + dates[:1]


def _is_other_time(name: str) -> bool:
    match = _OTHER_TIME_NAMES.fullmatch(name)
    return bool(match) and (match["unit"] or "s").lower() in SECONDS


def time_position(names: list[str]) -> int | None:
    """Where the time column stands, if that is beyond doubt."""
    found = time_candidates(names)
    return found[0] if len({names[i] for i in found}) == 1 else None


def implied_unit(name: str) -> str:
    """The unit of a time column with a name such as `Hours` or `elapsed_time_s`, if any."""
    match = _OTHER_TIME_NAMES.fullmatch(name)
    unit = ((match["unit"] or match["word"] or "") if match else name).lower()
    return unit if unit in SECONDS else ""


def is_end_name(header: str) -> bool:
    """Whether it may name the end of a period, as in a log of feeds."""
    ends = r"to|finish|(\w+[ _])?(end|stop|until|off)([ _]?time)?"
    return bool(re.fullmatch(ends, header, re.IGNORECASE))


def column_letter(position: int) -> str:
    """A spreadsheet's name for a column: A for 0, and AA for 26."""
    return (column_letter(position // 26 - 1) if position >= 26 else "") + chr(65 + position % 26)


def no_header(source: str, headers: list[str], timeless: bool = False) -> DataError:
    """The error for a table in which no header was found. `headers` is its likeliest row.

    `timeless` says that the table needed no time column.
    """
    if not headers:
        return DataError(f"{source} is empty. Give it a header, and one row for each sample.")
    if timeless:
        return DataError(
            f"{source} has no header with numbers under it. Its first row holds "
            f"{listing(headers)}. Name each column, or give their positions, as in --column "
            "time=#1 --column y=#2."
        )
    capital = "T" in [split_header(header)[0] for header in headers]
    hint = " A capital 'T' is never taken as time." if capital else ""
    return DataError(
        f"{source} has no time column among {listing(headers)}.{hint} Say which it is, with "
        "--column time=HEADER or by position as in --column time=#1, or name it 'time'."
    )


def check_bytes(source: str, count: int) -> None:
    """Refuse a file whose `count` of bytes is over the limit."""
    if count > MAX_FILE_BYTES:
        raise DataError(
            f"{source} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB. Keep only the "
            "rows and columns that the model needs."
        )


def check_size(source: str, rows: int, columns: int, cells: int = 0) -> None:
    """Refuse a table with too many rows, columns or cells; the last are rows * columns if 0."""
    for count, limit, noun in [
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (cells or rows * columns, MAX_CELLS, "cells"),
    ]:
        if count > limit:
            raise DataError(
                f"{source} has more than the limit of {limit:,} {noun}. Keep only the rows and "
                "columns that the model needs."
            )
