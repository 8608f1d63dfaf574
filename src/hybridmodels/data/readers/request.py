"""What the user says about the tables, and the names that this gives to their columns."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from hybridmodels.data.dataset import DataError, counted, flag, listing, quoted
from hybridmodels.data.table import Column, Table, as_text, split_header

from .times import ORDERS

ONE_RUN, EACH_FILE = "none", "file"
"""What `--column experiment=` may say in place of a header."""
_RESERVED = ("time", "experiment", "origin")


@dataclass
class Request:
    """The options of `read_data`."""

    decimal: str | None
    dates: str | None
    timeless: bool
    renames: list[tuple[str, str]]
    """Pairs of a name and a header."""
    wells: str | None
    origin: str | None
    limits: dict[str, float]
    sheets: list[str | int] = field(default_factory=list)
    has_sheets: bool = False
    """Whether some file has those."""
    found: set[tuple[str, str]] = field(default_factory=set)
    """The `renames` that have met their column."""

    @staticmethod
    def checked(
        decimal: str | None,
        dates: str | None,
        timeless: bool,
        columns: Mapping[str, Any] | None,
        wells: str | None,
        origin: Any,
        limits: Mapping[str, float] | None,
    ) -> "Request":
        if decimal not in (None, ".", ","):
            raise DataError(f"decimal must be '.' or ',', not {quoted(decimal)}.")
        if dates not in (None, *ORDERS):
            raise DataError(f"dates must be 'day-first' or 'month-first', not {quoted(dates)}.")
        renames = []
        for name, given in (columns or {}).items():
            name = _bare(name)
            name = name.lower() if name.lower() in _RESERVED else name
            for header in given if isinstance(given, list | tuple) else [given]:
                renames.append((name, ONE_RUN if header is None else as_text(header)))
                if not all(renames[-1]):
                    raise DataError("--column needs a name and a header, as in time=Hours.")
        numbers = {_bare(name): float(value) for name, value in (limits or {}).items()}
        if not all(map(math.isfinite, numbers.values())):
            raise DataError("--limit needs a finite number, as in A=0.05.")
        if origin is not None and any(name == "origin" for name, _ in renames):
            raise DataError("--origin and --column origin= both say when time 0 is. Keep one.")
        origin = None if origin is None else as_text(origin)
        return Request(decimal, dates, timeless, renames, wells and _bare(wells), origin, numbers)

    def headers(self, name: str) -> list[str]:
        return [header for own, header in self.renames if split_header(own)[0] == name]

    @property
    def has_origin(self) -> bool:
        return self.origin is not None or bool(self.headers("origin"))

    def says(self, word: str) -> bool:
        """Whether `--column experiment=` has this word, and no column is so named."""
        return ("experiment", word) in set(self.renames) - self.found


def _bare(name: str) -> str:
    return as_text(name).strip("`")


def skip_rows(tables: Sequence[Table], skip: Mapping[str, Any]) -> None:
    """Leave out the rows that have one of these texts under these headers."""
    at_position: dict[str, str] = {}
    for header, given in skip.items():
        for text in map(as_text, given if isinstance(given, list | tuple) else [given]):
            counts = [
                _skip(x, c, text) for x in tables for c in _matches(x, header, at_position)[:1]
            ]
            if not any(counts):
                raise DataError(
                    f"--skip: no row has {quoted(text)} in a column {quoted(header)}. Write "
                    "HEADER=TEXT as the table has them, or leave it out."
                )


def _skip(table: Table, column: Column, text: str) -> int:
    keep = np.array([as_text(cell).casefold() != text.casefold() for cell in column.cells])
    if not keep.any():
        raise DataError(f"--skip leaves no row of {table.source}. Leave that table out instead.")
    if count := int((~keep).sum()):
        table.notes.append(f"Skipped {counted(count, 'row')} with {quoted(text)}, as asked.")
        table.lines, table.breaks = table.lines[keep], [int(keep[:i].sum()) for i in table.breaks]
        table.columns = [
            replace(
                x,
                cells=x.cells[keep]
                if isinstance(x.cells, np.ndarray)
                else [*compress(x.cells, keep)],
            )
            for x in table.columns
        ]
    return count


def rename(tables: Sequence[Table], request: Request) -> list[list[Column]]:
    """Give columns the names that were asked for, and drop those that have none.

    The result has each table's columns that are to name its experiments. They keep their names.
    """
    at_position: dict[str, str] = {}
    keys = []
    for table in tables:
        new: list[Column] = []
        moved: list[Column] = []
        keys.append([])
        for name, header in request.renames:
            for column in _matches(table, header, at_position):
                request.found.add((name, header))
                if name == "experiment":
                    keys[-1].append(column if column.name else replace(column, name=name))
                    moved += [column] * (not column.name)
                    continue
                own, unit = split_header(name)
                new.append(replace(column, name=own, unit=unit or column.unit))
                moved.append(column)
        taken = {column.name for column in new} | ({"experiment"} if keys[-1] else set())
        kept = []
        for column in table.columns:
            name = column.name.lower() if column.name.lower() in _RESERVED else column.name
            if any(column is key for key in keys[-1]):
                kept += [column] * (name != "experiment")
            elif any(column is other for other in moved):
                pass
            elif not name:
                label = column.letter or column.position
                table.notes.append(f"Column {label} has no header and was not read.")
            elif name in taken:
                table.notes.append(
                    f"{quoted(column.header)} was not read: --column takes its name."
                )
            else:
                kept.append(column)
            kept += [each for each in new if each.cells is column.cells]
        table.columns = kept
    return keys


def _matches(table: Table, header: str, at_position: dict[str, str]) -> list[Column]:
    """The columns with this header. A position is that in the first table, and in any like it."""
    if re.fullmatch(r"#\d{1,6}", header):
        placed = enumerate(table.columns, 1)
        found = [c for i, c in placed if (c.position or i) == int(header[1:])]
        return [c for c in found if at_position.setdefault(header, c.header) == c.header]
    for same in (str, str.casefold):
        for texts in ([c.header for c in table.columns], [c.name for c in table.columns]):
            if found := [c for c, x in zip(table.columns, texts) if same(x) == same(header)]:
                return found
    return []


def check_all_found(request: Request, source: str, headers: Sequence[str]) -> None:
    """Refuse a `--column` whose header is in no table."""
    words = {("experiment", ONE_RUN), ("experiment", EACH_FILE)}
    for name, header in request.renames:
        if (name, header) not in request.found | words:
            raise DataError(
                f"{flag(name, header)}: there is no column {quoted(header)} in {source}. Write "
                f"NAME=HEADER with one of {listing(list(dict.fromkeys(headers)), 20)}, or a "
                "position such as #1."
            )
