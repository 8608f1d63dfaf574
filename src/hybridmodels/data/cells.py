"""Cells as numbers: decimal marks, thousands, limits and the ways to write "not measured"."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .dataset import counted, listing, quoted
from .table import Cell, Column, Table, as_text

NOT_MEASURED = frozenset(
    "na n/a n.a. n.a nan <na> nd n/d n.d. n.d nm n.m. null none missing . ? - -- --- "  # noqa: SIM905
    "\u2013 \u2014 \u2212".split()
)
NO_VALUE = "=formula without a value"
"""Stands for a formula that no spreadsheet program has calculated."""

_SPACE = "[ '\u2019\u00a0\u202f\u2009]"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_SIGNS = str.maketrans("\u2212\u2013\u2264\uff1c⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "--<<0123456789-+")
_POWER_OF_TEN = re.compile(r" ?[x\u00d7*·] ?10(?:\^|(?=[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]))(.+)")
_NOT_PLAIN = re.compile(r"[^0-9eE.+\-\n ]")
_WITH_UNIT = re.compile(r"(.*\d) ?(%|°? ?[^\W\d_][^\s,;()]{0,15})")


def _grammar(mark: str, other: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Numbers whose decimal mark is `mark`, and lines that can be read in no other way."""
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


_GRAMMAR = {".": _grammar(".", ","), ",": _grammar(",", ".")}


@dataclass
class Numbers:
    values: np.ndarray
    below: np.ndarray | None = None
    unit: str = ""
    faults: dict[int, str] = field(default_factory=dict)
    """Rows that hold no number, and what to say after their value."""
    notes: list[str] = field(default_factory=list)


def is_blank(cell: Cell) -> bool:
    text = as_text(cell)
    return not text or text.lower() in NOT_MEASURED


def is_number(cell: Cell) -> bool:
    """Whether a cell is a number or a limit under either decimal mark."""
    return not isinstance(cell, str) or bool(_readings(_tidy(cell).lstrip("<>= "), ".,"))


class NumberReader:
    """Reads the columns of one table, which share what they show of its decimal mark."""

    def __init__(self, table: Table, decimal: str | None) -> None:
        self.decimal = decimal
        self.separator = table.separator
        self.columns = list(table.columns)

    def read(self, column: Column) -> Numbers:
        cells = column.cells
        if isinstance(cells, np.ndarray) and cells.dtype.kind != "f":
            faults = dict.fromkeys(np.flatnonzero(~np.isnat(cells))[:1].tolist(), _NOT_A_NUMBER)
            return Numbers(np.full(len(cells), np.nan), faults=faults)
        if isinstance(cells, np.ndarray):
            numbers = Numbers(cells, unit=column.unit)
        else:
            text = _joined(cells)
            mark = self._mark(text)
            numbers = _read_plain(cells, text, mark, column.unit) or self._read_each(column, mark)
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
        """The decimal mark by which to read `1.234` and `1,234` in a column, if it is known."""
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

    def _read_each(self, column: Column, mark: str | None) -> Numbers:
        cells = column.cells
        values: dict[Cell, float] = {}
        problems: dict[Cell, str] = {}
        suffixes: dict[Cell, str] = {}
        limits: set[Cell] = set()
        skipped: Counter[str] = Counter()
        thousands = ""
        for cell, count in Counter(cells).items():
            values[cell] = math.nan
            if not isinstance(cell, str):
                values[cell], suffixes[cell] = cell, ""
                continue
            text = _tidy(cell)
            if not text or text.lower().replace(" ", "") in NOT_MEASURED:
                skipped[as_text(cell)] += count
                continue
            if text.startswith("<"):
                limits.add(cell)
                text = text.removeprefix("<").removeprefix("=").lstrip()
            readings, suffix = _readings(text, self.decimal or ".,"), ""
            if not readings and len(text) < 100 and (match := _WITH_UNIT.fullmatch(text)):
                text, suffix = match.groups()
                readings = _readings(text, self.decimal or ".,")
            if not readings:
                problems[cell] = _problem(_tidy(cell), self.decimal)
            elif len(set(readings.values())) == 1:
                values[cell], suffixes[cell] = readings.popitem()[1], suffix
            elif mark:
                values[cell], suffixes[cell] = readings[mark], suffix
                if mark not in text and not self.decimal:
                    thousands = cell
            else:
                problems[cell] = (
                    f"may be {min(readings.values(), key=abs):g} or "
                    f"{max(readings.values(), key=abs):g}. Give the decimal mark with "
                    "--decimal . or --decimal ,"
                )

        # A unit written in the cells counts only if nothing in the column contradicts it.
        written = set(suffixes.values())
        unit = column.unit or (written.pop() if len(written) == 1 and not problems else "")
        for cell, suffix in suffixes.items():
            if suffix not in ("", unit):
                problems[cell] = "is not a plain number. Give one unit, in the header, or none."
        numbers = Numbers(np.fromiter(map(values.__getitem__, cells), float, len(cells)), unit=unit)
        if limits:
            numbers.below = np.fromiter(map(limits.__contains__, cells), bool, len(cells))
        if problems:
            numbers.faults = {i: problems[c] for i, c in enumerate(cells) if c in problems}
        name = f"Column {quoted(column.name)}"
        if thousands:
            numbers.notes.append(
                f"{name}: {quoted(thousands)} was read as {values[thousands]:g}, since other "
                f"cells have '{mark}' as their decimal mark."
            )
        del skipped[""]
        if skipped:
            undetected = any(re.sub(r"\W", "", text).lower() == "nd" for text in skipped)
            numbers.notes.append(
                f"{name}: {counted(skipped.total(), 'cell')} with {listing(list(skipped))} taken "
                "as not measured."
                + (" For a value below a detection limit of 2, write <2." if undetected else "")
            )
        return numbers


def _read_plain(cells: list[Cell], text: str, mark: str | None, unit: str) -> Numbers | None:
    """The quick way through a column of nothing but ordinary numbers and empty cells."""
    if mark is None or ("." if mark == "," else ",") in text:
        return None
    if mark == ",":
        text = text.replace(",", ".")
        if text.count("\n") + 1 != len(cells) or not all(isinstance(c, str) for c in cells):
            return None
        cells = list(text.split("\n"))
    if _NOT_PLAIN.search(text):
        return None
    try:
        values = [math.nan if cell == "" else float(cell) for cell in cells]
    except ValueError:
        return None
    return Numbers(np.array(values), unit=unit)


def _joined(cells: list[Cell]) -> str:
    return "\n".join([cell for cell in cells if isinstance(cell, str)])


def _proven_marks(text: str) -> set[str]:
    return {
        mark
        for mark, other in (".,", ",.")
        if (mark in text or re.search(rf"\{other}\d{{3}}\{other}", text))
        and _GRAMMAR[mark][1].search(text)
    }


def _tidy(cell: str) -> str:
    """Without padding, typographic signs, or the wrapping that keeps Excel from converting it."""
    text = as_text(cell).removeprefix("'")
    if text.startswith('="') and text.endswith('"'):
        text = text[2:-1]
    text = _POWER_OF_TEN.sub(lambda match: "e" + match[1].translate(_SIGNS), text)
    return text if text.isascii() else re.sub("[\u2212\u2013\u2264\uff1c]", _plain_sign, text)


def _plain_sign(match: re.Match[str]) -> str:
    return match[0].translate(_SIGNS)


def _readings(text: str, marks: str) -> dict[str, float]:
    """The value of `text` under each decimal mark that makes it a number."""
    return {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
        for mark in marks
        if _GRAMMAR[mark][0].fullmatch(text)
    }


_NOT_A_NUMBER = "is not a number. Write a number, or leave the cell empty if nothing was measured."


def _problem(text: str, decimal: str | None) -> str:
    if text == NO_VALUE:
        return "has never been calculated. Open the workbook in a spreadsheet program and save it."
    if text.startswith(("#", "Err:")):
        return "is a spreadsheet error. Repair the formula, or empty the cell."
    if text.startswith((">", "\u2265")):
        return "is above a limit, which cannot be fitted. Write a value, or empty the cell."
    if decimal and is_number(text):
        return f"does not have the decimal mark '{decimal}'. Correct the cell or --decimal."
    if text.startswith("<") or text.lower() in ("loq", "lod", "blq", "bql", "bdl", "bloq", "lloq"):
        return "does not say what the limit is. Write the limit as a number, as in <0.05."
    return _NOT_A_NUMBER
