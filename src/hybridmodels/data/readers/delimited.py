"""Tables in text files."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from hybridmodels.data.dataset import DataError
from hybridmodels.data.table import MAX_LINE_BYTES, Table, as_text, check_size

from .exports import chosen_table
from .headers import HEAD_ROWS, SURE, Header, Row, Wanted, find_header, missing_header
from .plain import plain_table

# Commas come late, since they also occur inside the cells of the other kinds of file.
_SEPARATORS = "\t;,| "
_DECLARED = re.compile(rb'"?sep=([\t -~])"?[;,\t]*(?=[\r\n])', re.IGNORECASE)
_WORD = re.compile(r'"([^"]*)"|(?:^\s*# )?(\S+(?: +(?:\[[^\[\]]*\]|\([^()]*\)))?)')


class _Split(NamedTuple):
    """The text as one separator divides it."""

    head: list[Row]
    header: Header
    rest: Iterator[Row]
    separator: str


def text_table(source: str, data: bytes, wanted: Wanted, decimal: str | None) -> Table:
    """The table in a text file, whose separator is the one that gives the likeliest header.

    `decimal` is the decimal mark, if stated.
    """
    data = _as_utf8(data)
    if b"\0" in data:
        raise DataError(
            f"{source} holds NUL characters, so it is neither text nor a workbook. Export it "
            "again as CSV or .xlsx."
        )
    lines = _check_lines(source, data)
    declared = _DECLARED.match(data)
    if declared:
        data = data[declared.end() :]
    best = None
    heads = []
    for separator in declared[1].decode() if declared else _SEPARATORS:
        if separator.encode() not in data and separator != "," and not declared:
            continue
        rows = _split_words(data) if separator == " " else _split(source, data, separator)
        head = list(islice((row for row in rows if any(map(as_text, row[1]))), HEAD_ROWS))
        if separator != " ":
            check_size(source, 0, max((len(row) for _, row in head), default=0))
        header = find_header(head, wanted)
        heads += [head] * (separator != " ")
        # A sentence may hold the word "time", so spaces must leave no doubt.
        least = SURE if wanted.position is None else SURE - 1
        if header and separator == " " and (header.rank < least or (best and best.header.is_table)):
            continue
        if header and separator == " " and all(len(x) == 1 for _, x in head[header.index + 1 :]):
            continue
        if header and (best is None or _merit(header) > _merit(best.header)):
            best = _Split(head, header, rows, separator)
            if header.rank == SURE and not header.timeless:
                break
    if best is None:
        raise missing_header(source, heads, wanted)
    head, header, rest, separator = best
    check_size(source, lines - HEAD_ROWS, len(header.cells))
    table = plain_table(source, data, head, header, wanted, separator) if decimal != "," else None
    return table or chosen_table(source, chain(head, rest), header, wanted, separator)


def _merit(header: Header) -> tuple[bool, int]:
    return header.is_table and not header.timeless, header.rank


def _as_utf8(data: bytes) -> bytes:
    """Text in UTF-8, UTF-16 with its byte order mark, or Windows-1252, as UTF-8 without a mark."""
    from bs4 import UnicodeDammit

    text = data and UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return (text or "").encode()


def _check_lines(source: str, data: bytes) -> int:
    """Count the lines of a file, and refuse it if they are too many or one is too long."""
    end = b"\n" if b"\n" in data else b"\r"
    count = data.count(end)
    check_size(source, count - HEAD_ROWS, 0)
    start = 0
    while len(data) - start > MAX_LINE_BYTES:  # on to the last line that begins within the limit
        last = data.rfind(end, start, start + MAX_LINE_BYTES + 1)
        if last < 0:
            raise DataError(
                f"{source}, line {data.count(end, 0, start) + 1} is longer than the limit of "
                f"{MAX_LINE_BYTES:,} bytes. Give each sample a line of its own."
            )
        start = last + 1
    return count


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def _split(source: str, data: bytes, separator: str) -> Iterator[Row]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(_lines(data), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if reader.line_num > line and _swallows_rows(row, separator):
                raise csv.Error("a quotation mark is not closed")
            if any(row):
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


def _split_words(data: bytes) -> Iterator[Row]:
    """Rows divided at spaces. Quoted text is one cell, as is a name with its bracketed unit."""
    for line, content in enumerate(_lines(data), 1):
        words = [inside or word for inside, word in _WORD.findall(content)]
        if words:
            yield line, words
