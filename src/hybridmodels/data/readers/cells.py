"""Cells as numbers: decimal marks, thousands, limits and the ways to write "not measured"."""

import math
import re
import shlex
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.data.dataset import counted, listing, quoted
from hybridmodels.data.table import NARROW, Cell, Column, Table, as_text

NOT_MEASURED = frozenset(
    "na n/a n.a. n.a nan <na> nd n/d n.d. n.d nm n.m. null none missing . ? - -- --- "  # noqa: SIM905
    "\u2013 \u2014 \u2212".split()
)
NO_VALUE = "=formula without a value"
"""Stands for a formula that no spreadsheet program has calculated."""

_SPACE = "[ '\u2019\u00a0\u202f\u2009]"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_SIGNS = str.maketrans("\u2212\u2013\u2264\u2265", "--<>") | NARROW
# What instruments and laboratories write for a value outside their range, without its limit.
_BEYOND = {
    "<": re.compile(
        r"(<=?|below)?(l?lo[qd]|[mi]?dl|[dq]l|lor|rl)|bl?lo[qd]|bl[qd]|b[qd]l|under(flow|range)?|<min",
        re.I,
    ),
    ">": re.compile(
        r"(>=?|above)(lo[ql]|ql|max)|(>=?|above)?ul(oq|q)|alq|aql|aloq|ovr?flw|over(flow|range|load)?|#?sat(urated)?",
        re.I,
    ),
}
# With no space before it, a unit has no digits: `1D3` is not 1 in the unit `D3`.
_WITH_UNIT = re.compile(r"(.*\d)( ?%| ?°? ?[^\W\d_]{1,15}(?:/\w+)?| [^\W\d_][^\s,;()]{0,15})")


def _grammar(mark: str, other: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Two patterns: a number with the decimal `mark`, and a line that proves this to be the mark.

    `other` groups thousands. So `1,5` is proof of a decimal comma, and `1,500` is not.
    """
    mark, other = re.escape(mark), re.escape(other)
    lead = r"[1-9]\d{0,2}"
    grouped = rf"{lead}(?:{other}\d{{3}})+|{lead}(?:{_SPACE}\d{{3}})+"
    number = rf"[-+]?(?:(?:{grouped}|\d+)(?:{mark}\d*)?|{mark}\d+){_EXPONENT}"
    proof = (
        rf"^[-+<\u2212 ]*+(?!{lead}{mark}\d{{3}}(?![\deE]))"
        rf"(?:(?:{grouped}|\d*+){mark}\d++{_EXPONENT}|{lead}(?:{other}\d{{3}}){{2,}})"
        r"(?: ?[^\W\d_][^\s,;]{0,15}|[\u00a0 ]?%)?[^\S\n]*$"
    )
    return re.compile(number, re.ASCII), re.compile(proof, re.MULTILINE)


_LEFT_AS_TEXT = re.compile(r"^ *-?0?[.,]\d{3,} *$", re.MULTILINE)
_REGROUPED = re.compile(r"^ *-?\d{1,3}(?:\.\d{3}){2,} *$", re.MULTILINE)
_GRAMMAR = {".": _grammar(".", ","), ",": _grammar(",", ".")}


@dataclass
class Numbers:
    """A column, read as numbers."""

    values: np.ndarray
    below: np.ndarray | None = None
    unit: str = ""
    faults: dict[int, str] = field(default_factory=dict)
    """Rows that hold no number, and what to say after their value."""
    notes: list[str] = field(default_factory=list)
    above: np.ndarray | None = None
    """Like `below`, a mask of the rows whose value is a limit."""


class Parsed(list[Cell]):
    """The cells of a long column, most of which are numbers already."""

    values: np.ndarray
    """Those numbers, with NaN for each cell of text."""
    words: list[str]
    """The cells of text, in order."""


class Blocks(list[Cell]):
    """The cells of a long column in which each of `words` comes so many times in a row."""

    def __init__(self, words: list[Cell], counts: np.ndarray) -> None:
        super().__init__(np.array(words, object).repeat(counts).tolist())
        self.words, self.counts = words, counts


class _Reading(NamedTuple):
    value: float = math.nan
    side: str = ""
    """`<` or `>` if the value is a limit."""
    unit: str = ""
    grouped: bool = False
    """Whether only other cells showed that its point or comma groups thousands."""
    problem: str = ""


def is_blank(cell: Cell) -> bool:
    text = as_text(cell)
    return not text or text.lower().replace(" ", "") in NOT_MEASURED


def is_number(cell: Cell) -> bool:
    """Whether a cell is a number or a limit under either decimal mark."""
    return not isinstance(cell, str) or bool(_readings(_tidy(cell).lstrip("<>= "), ".,"))


class NumberReader:
    """Reads the columns of one table, which share what they show of its decimal mark."""

    def __init__(
        self, table: Table, decimal: str | None, limits: Mapping[str, float] | None = None
    ) -> None:
        """`decimal` is the mark that the user stated, or None to infer it from the cells.

        `limits` has, by the name of a column, the number that `<LOQ` or `OVRFLW` stands for.
        """
        self.limits = limits or {}
        self.decimal = decimal
        self.separator = table.separator
        self.columns = list(table.columns)

    def read(self, column: Column) -> Numbers:
        """A column as numbers, with what is wrong with each cell that is no finite number."""
        cells = column.cells
        if isinstance(cells, np.ndarray) and cells.dtype.kind != "f":  # dates or durations
            faults = dict.fromkeys(np.flatnonzero(~np.isnat(cells))[:1].tolist(), _NOT_A_NUMBER)
            return Numbers(np.full(len(cells), np.nan), faults=faults)
        if isinstance(cells, np.ndarray):
            numbers = Numbers(cells, unit=column.unit)
        else:
            numbers = self._read_text(column)
        infinite = np.isinf(numbers.values)
        if infinite.any():
            problem = "is not finite. Write a number, or leave the cell empty."
            numbers.faults.update(dict.fromkeys(np.flatnonzero(infinite).tolist(), problem))
        return numbers

    @cached_property
    def _table_marks(self) -> set[str]:
        texts = (_joined(c.cells) for c in self.columns if isinstance(c.cells, list))
        return {mark for text in texts for mark in _proven_marks(text)}

    def _mark(self, text: str) -> str | None:
        """The decimal mark by which to read `1.234` and `1,234` in a column, if it is known.

        `text` is the column's cells, one to a line. They decide if they can, or else the other
        columns do.
        """
        if self.decimal or not ("," in text or "." in text):
            return self.decimal or "."
        own = _proven_marks(text)
        if own == {"."} or (own == {","} and "." not in text):
            return own.pop()
        marks = self._table_marks
        if marks == {","}:
            # Outside the files that decimal commas bring with them, one mistyped cell must not
            # turn every 1.234 into 1234.
            return "," if "." not in text or self.separator in (";", "\t") else None
        if marks == {"."} or ("," not in text and self.separator != ";"):
            return "."
        return None

    def _read_text(self, column: Column) -> Numbers:
        """A column of text as numbers, with its detection limits, unit, faults and notes.

        Ordinary numbers are read at once, and then each distinct other cell on its own.
        """
        cells: Any = column.cells
        text = _joined(cells)
        mark = self._mark(text)
        is_parsed = isinstance(cells, Parsed)
        numbers = Numbers(cells.values.copy() if is_parsed else _plain(cells, text, mark))
        rows = np.flatnonzero(np.isnan(numbers.values))
        words = cells.words if is_parsed else [str(cells[row]) for row in rows.tolist()]
        counts = Counter(words)
        skipped = {cell: count for cell, count in counts.items() if is_blank(cell)}
        read = {
            cell: self._read_cell(cell, mark, column.name) for cell in counts if cell not in skipped
        }

        # A unit written in the cells counts only if nothing in the column contradicts it.
        written = {each.unit for cell, each in read.items() if not _side(cell)}
        agreed = len(written) == 1 and np.isnan(numbers.values).all()
        numbers.unit = column.unit or (written.pop() if agreed else "")
        code = {cell: i for i, cell in enumerate(counts)}
        codes = np.fromiter(map(code.__getitem__, words), np.int64, len(words))
        distinct = [read.get(cell, _Reading()) for cell in counts]
        numbers.values[rows] = np.array([each.value for each in distinct])[codes]
        below, above = np.zeros((2, len(cells)), bool)
        below[rows] = np.array([each.side == "<" for each in distinct], bool)[codes]
        above[rows] = np.array([each.side == ">" for each in distinct], bool)[codes]
        problems = {
            cell: each.problem or _OTHER_UNIT
            for cell, each in read.items()
            if each.problem or each.unit not in ("", numbers.unit)
        }
        sides = {cell: side for cell in read if (side := _side(cell))}
        if len(set(sides.values())) > 1:
            problems |= dict.fromkeys(sides, _TWO_LIMITS)
        if problems:
            numbers.faults = {i: problems[x] for i, x in zip(rows.tolist(), words) if x in problems}
        numbers.below = below if below.any() else None
        numbers.above = above if above.any() else None
        numbers.faults |= self._lost_marks(column, text)

        name = f"Column {quoted(column.name)}"
        if numbers.unit != column.unit:
            numbers.notes.append(f"{name}: {quoted(numbers.unit)} in its cells is taken as a unit.")
        cell = next((cell for cell, each in read.items() if each.grouped), None)
        if cell:
            numbers.notes.append(
                f"{name}: {quoted(cell)} was read as {read[cell].value:g}, since other cells have "
                f"'{mark}' as their decimal mark."
            )
        skipped = {cell: count for cell, count in skipped.items() if as_text(cell)}
        if skipped:
            undetected = any(re.sub(r"\W", "", cell).lower() == "nd" for cell in skipped)
            numbers.notes.append(
                f"{name}: {counted(sum(skipped.values()), 'cell')} with {listing(list(skipped))} "
                "taken as not measured."
                + (" For a value below a detection limit of 2, write <2." if undetected else "")
            )
        return numbers

    def _lost_marks(self, column: Column, text: str) -> dict[int, str]:
        """The cells that a spreadsheet made 1060 of, since it took `1.060` to group thousands.

        It leaves `0.987` as text, which gives it away. `text` is the column's cells of text.
        """
        cells = column.cells
        if re.search(r"\.\d{3}\.", text) and "." in self._table_marks:  # saved again as text
            return {i: _LOST for i, x in enumerate(cells) if _REGROUPED.match(str(x))}
        rows = _thousands(cells) if column.letter else []
        return dict.fromkeys(rows, _LOST) if rows and self._damaged else {}

    @cached_property
    def _damaged(self) -> bool:
        """Whether a column has both the text `0.987` and the number 1060."""
        return any(
            _thousands(column.cells) and _LEFT_AS_TEXT.search(_joined(column.cells))
            for column in self.columns
            if isinstance(column.cells, list)
        )

    def _read_cell(self, cell: str, mark: str | None, name: str) -> _Reading:
        """A number in the column `name`, perhaps with `<`, `>` or a unit.

        `mark` decides where both marks would fit.
        """
        if side := _side(cell):
            if name in self.limits:
                return _Reading(self.limits[name], side)
            flag = shlex.quote(f"{name}=VALUE")
            problem = (
                f"does not say what the limit is. Give it with --limit {flag}, or write it in the "
                f"cell, as in {side}2."
            )
            return _Reading(problem=problem)
        text, unit = _tidy(cell), ""
        side = text[0] if text.startswith(("<", ">")) else ""
        if side:
            text = text[1:].removeprefix("=").lstrip()
        readings = _readings(text, self.decimal or ".,")
        if not readings and len(text) < 100 and (match := _WITH_UNIT.fullmatch(text)):
            text, unit = match[1], match[2].strip()
            readings = _readings(text, self.decimal or ".,")
        values = sorted(set(readings.values()), key=abs)
        if not values:
            return _Reading(problem=_problem(_tidy(cell), self.decimal))
        if len(values) == 1:
            return _Reading(values[0], side, unit)
        if mark:
            return _Reading(readings[mark], side, unit, grouped=mark not in text)
        cure = "Give the decimal mark with --decimal . or --decimal ,"
        return _Reading(unit=unit, problem=f"may be {values[0]:g} or {values[1]:g}. {cure}")


def _thousands(cells: Any) -> list[int]:
    """The rows that hold numbers and not text, if all but 0 are whole and at least 1000."""
    rows = []
    for row, cell in enumerate(cells):
        if not isinstance(cell, str) and cell:
            if abs(cell) < 1000 or cell % 1:
                return []
            rows.append(row)
    return rows


def _plain(cells: list[Cell], text: str, mark: str | None) -> np.ndarray:
    """The quick way to read ordinary numbers; NaN for cells that need a closer look.

    `text` is the cells joined by line breaks, and `mark` is the decimal mark, if known.
    """
    if "_" in text or (mark != "." and "." in text):  # which `float` would take
        cells = [
            "" if isinstance(c, str) and ("_" in c or (mark != "." and "." in c)) else c
            for c in cells
        ]
    if mark == ",":
        cells = [c.replace(",", ".") if isinstance(c, str) else c for c in cells]
    if "\n\n" in text:  # empty cells, for each of which an exception would cost ten numbers
        cells = [math.nan if c == "" else c for c in cells]
    values, numbers = array("d"), map(float, cells)
    while len(values) < len(cells):  # after a bad cell, the iterator goes on with the next
        try:
            values.extend(numbers)
        except ValueError:
            values.append(math.nan)
    return np.array(values)


def _joined(cells: list[Any]) -> str:
    """The cells that are text, one to a line."""
    if isinstance(cells, Parsed):
        cells = list(dict.fromkeys(cells.words))
    elif str not in map(type, cells):
        return ""
    try:
        return "\n".join(cells)
    except TypeError:  # a workbook or an array has numbers among its text
        return "\n".join([cell for cell in cells if isinstance(cell, str)])


def _proven_marks(text: str) -> set[str]:
    """The decimal marks for which some line can be read in no other way, as `0,5` can."""
    return {
        mark
        for mark, other in (".,", ",.")
        if (mark in text or re.search(rf"\{other}\d{{3}}\{other}", text))
        and _GRAMMAR[mark][1].search(text)
    }


def _side(cell: str) -> str:
    """`<` or `>` for a word that stands for a value beyond a limit, as `BLQ` does."""
    word = re.sub(r"[ ._]", "", _tidy(cell))
    return next((side for side, words in _BEYOND.items() if words.fullmatch(word)), "")


def _tidy(cell: str) -> str:
    return as_text(cell).translate(_SIGNS)


def _readings(text: str, marks: str) -> dict[str, float]:
    """The value of `text` under each decimal mark that makes it a number."""
    return {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
        for mark in marks
        if _GRAMMAR[mark][0].fullmatch(text)
    }


_NOT_A_NUMBER = "is not a number. Write a number, or leave the cell empty if nothing was measured."
_TWO_LIMITS = (
    "is in a column with both a lower and an upper limit, and --limit gives one. Write the other "
    "in its cells, as in <2 or >9."
)
_LOST = (
    "seems to have lost its decimal mark, as 1.060 does where a spreadsheet takes the point to "
    "group thousands. Use the instrument's own text file, or correct all such cells."
)
_OTHER_UNIT = "is not a plain number. Give one unit, in the header, or none."


def _problem(text: str, decimal: str | None) -> str:
    """Why a cell is no number and what to do, as the rest of a sentence about it."""
    if text.startswith("="):
        return (
            "has never been calculated. Open the workbook in a spreadsheet program, recalculate "
            "it (in LibreOffice, with Ctrl+Shift+F9) and save it."
        )
    if text.startswith(("#", "Err:")):
        return "is a spreadsheet error. Repair the formula, or empty the cell."
    if decimal and is_number(text):
        return f"does not have the decimal mark '{decimal}'. Correct the cell or --decimal."
    if text.startswith(("<", ">")):
        return "does not say what the limit is. Write the limit as a number, as in <0.05."
    return _NOT_A_NUMBER
