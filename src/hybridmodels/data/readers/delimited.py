"""Tables in text files."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridmodels.data.dataset import DataError
from hybridmodels.data.table import (
    MAX_FILE_BYTES,
    MAX_LINE_BYTES,
    Table,
    as_text,
    check_bytes,
    check_size,
    no_header,
)

from .layout import HEAD_ROWS, SURE, Header, Row, Wanted, build_table, drop_nameless, find_header
from .plain import plain_table

# Commas come late, since they also occur inside the cells of the other kinds of file.
_SEPARATORS = "\t;,| "
_DECLARED = re.compile(r'"?sep=(.)"?[;,\t]*(?=[\r\n])', re.IGNORECASE)
_WORD = re.compile(r'"([^"]*)"|(?:^\s*# )?(\S+(?: +(?:\[[^\[\]]*\]|\([^()]*\)))?)')


class _Split(NamedTuple):
    """The text as one separator divides it."""

    head: list[Row]
    header: Header
    rest: Iterator[Row]
    separator: str


def read_text(path: Path, timeless: bool, decimal: str | None) -> Table:
    return drop_nameless(text_table(path, Wanted(timeless), decimal))


def text_table(path: Path, wanted: Wanted, decimal: str | None) -> Table:
    """The table in a text file, whose separator is the one that gives the likeliest header.

    `decimal` is the decimal mark, if stated.
    """
    source = str(path)
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size to check beforehand
    check_bytes(source, len(data))
    lines = _check_lines(source, data)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{source}, line {line} {_NOT_UTF8}") from None
    if "\0" in text:
        raise DataError(f"{source} holds NUL characters, so it {_NOT_UTF8}")
    declared = _DECLARED.match(text)
    if declared:
        text = text[declared.end() :]
    best = None
    first_row: list[str] = []
    for separator in declared[1] if declared else _SEPARATORS:
        if separator not in text and separator != "," and not declared:
            continue
        rows = _split_words(text) if separator == " " else _split(source, text, separator)
        filled = (row for row in rows if any(map(as_text, row[1])))
        head = list(islice(filled, HEAD_ROWS))
        header = find_header(head, wanted)
        if head and separator != " " and len(head[0][1]) > len(first_row):
            first_row = [as_text(cell) for cell in head[0][1]]
        # A sentence may hold the word "time", so spaces must leave no doubt.
        if header and separator == " " and header.rank < SURE:
            continue
        if header and (best is None or header.rank > best.header.rank):
            best = _Split(head, header, rows, separator)
            if header.rank == SURE:
                break
    if best is None:
        raise no_header(source, first_row, wanted.timeless)
    check_size(source, lines - HEAD_ROWS, len(best.header.cells))
    if best.separator == "," and decimal != ",":
        table = plain_table(source, text, _lines(text), best.head, best.header)
        if table:
            return table
    return build_table(source, *best)


def _check_lines(source: str, data: bytes) -> int:
    """Count the lines of a file, and refuse it if they are too many or one is too long."""
    end = b"\n" if b"\n" in data else b"\r"
    count = data.count(end)
    check_size(source, count - HEAD_ROWS, 0)
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(end))
    lengths = np.diff(ends, prepend=-1, append=len(data))
    if lengths.max() > MAX_LINE_BYTES + 1:
        raise DataError(
            f"{source}, line {lengths.argmax() + 1} is longer than the limit of "
            f"{MAX_LINE_BYTES:,} bytes. Give each sample a line of its own."
        )
    return count


def _lines(text: str) -> Iterator[str]:
    # StringIO would take four bytes for each character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")


_NOT_UTF8 = "is not UTF-8 text. Save the file as UTF-8 (in Excel, 'CSV UTF-8') or as .xlsx."


def _split(source: str, text: str, separator: str) -> Iterator[Row]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if reader.line_num > line and _swallows_rows(row, separator):
                raise csv.Error("a quotation mark is not closed")
            if row:
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{source}, line {line}: {error}. Check the line's quotation marks, or save the table "
            "again as CSV."
        ) from None


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Whether a quoted cell with line breaks goes on over what look like further samples."""
    later = (line for cell in row for line in cell.splitlines()[1:])
    return any(
        line.count(separator) >= max(1, len(row) - 1) and re.search(r"\d", line) for line in later
    )


def _split_words(text: str) -> Iterator[Row]:
    """Rows divided at spaces. Quoted text is one cell, as is a name with its bracketed unit."""
    for line, content in enumerate(_lines(text), 1):
        words = [inside or word for inside, word in _WORD.findall(content)]
        if words:
            yield line, words
