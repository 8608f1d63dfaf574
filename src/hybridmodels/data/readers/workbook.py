"""Tables in xlsx, xls and ods workbooks."""

import io
import marshal
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

from hybridmodels.data.dataset import DataError, listing, quoted
from hybridmodels.data.table import (
    MAX_CELLS,
    MAX_FILE_BYTES,
    Table,
    check_bytes,
    check_size,
    column_letter,
)

from .cells import NO_VALUE
from .exports import chosen_table
from .headers import HEAD_ROWS, Row, Wanted, find_header, missing_header

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""How a workbook starts. Its suffix says little: instruments also save text as `.xls`."""

_MEMORY = 2 * 10**9
_SECONDS = 120


def workbook_tables(
    path: Path, data: bytes, sheet: str | int | None, wanted: Wanted
) -> list[Table]:
    """The table on `sheet`, by name or position from 1; by default those on all visible sheets."""
    book = _load(path, data, sheet)
    titles = book["titles"]
    if sheet is not None and not book["contents"]:
        raise DataError(
            f"{path} has no sheet {quoted(sheet)}. Choose from {listing(titles)}, by name or by "
            "position from 1."
        )
    found, heads = {}, []
    for title, (rows, merged, percentages) in book["contents"].items():
        source = f"{path}, sheet {quoted(title)}" if len(titles) > 1 else str(path)
        notes = _fill_merged(source, rows, merged)
        if percentages:
            notes.append("Cells shown as percentages were read as what they hold: 50% is 0.5.")
        heads.append(rows[:HEAD_ROWS])
        check_size(source, 0, max((len(row) for _, row in heads[-1]), default=0))
        if header := find_header(heads[-1], wanted):
            found[title] = header, source, rows, notes
    if not found:
        raise missing_header(str(path), heads, wanted)
    read = [title for title in found if found[title][0].is_table] or list(found)[:1]
    tables = []
    for title in read:
        header, source, rows, notes = found[title]
        table = chosen_table(source, iter(rows), header, wanted, "", title * (len(titles) > 1))
        table.sheet = title
        tall = {
            column_letter(left)
            for (top, left), (bottom, _) in book["contents"][title][1]
            if table.lines[0] <= top + 1 <= bottom and top < table.lines[-1]
        }
        for column in table.columns:
            column.is_merged = column.letter in tall
        table.notes += notes
        tables.append(table)
    if others := [title for title in titles if title not in read]:
        noun = "sheet" if len(read) == 1 else "sheets"
        tables[0].notes.insert(0, f"Read the {noun} {listing(read)}, and not {listing(others)}.")
    return tables


def _load(path: Path, data: bytes, sheet: str | int | None) -> dict[str, Any]:
    """What `sheets.py` makes of the workbook."""
    try:
        if data.startswith(b"PK"):
            parts = zipfile.ZipFile(io.BytesIO(data)).filelist
            check_bytes(f"{path}, unpacked,", sum(part.file_size for part in parts))
        sheet = sheet if sheet is None else str(sheet) if isinstance(sheet, str) else int(sheet)
        request = _MEMORY, 2 * MAX_FILE_BYTES, data, sheet, MAX_CELLS, NO_VALUE
        done = subprocess.run(
            [sys.executable, "-P", "-S", Path(__file__).with_name("sheets.py")],
            input=marshal.dumps(request),
            capture_output=True,
            timeout=_SECONDS,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path)))},
            check=False,
        )
        book = marshal.loads(done.stdout) if done.stdout and not done.returncode else None
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if done.returncode == 1 and said and "MemoryError" not in said:  # it raised
            raise DataError(f"{path} could not be read, since the reader failed: {said}")
    except subprocess.TimeoutExpired:
        book = None
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        book = {"error": error}
    if book is None:
        raise DataError(
            f"{path} is larger than the limit of {MAX_CELLS:,} cells, empty ones among them, or "
            f"takes over {_MEMORY // 10**9} GB or {_SECONDS} s to read. Copy the table alone into "
            "a new workbook: one stray cell far from it is enough to cause this."
        )
    if "error" in book:
        raise DataError(
            f"{path} is not a readable workbook ({book['error']}). Save it again as .xlsx without "
            "a password, or as CSV."
        )
    return book


def _fill_merged(source: str, rows: list[Row], merged: list[Any]) -> list[str]:
    """Write the value of each merged range into all of its cells, and return a note of that.

    A range that is alone in its row is a title or a remark, and stays one cell.
    """
    by_line: dict[int, Any] = dict(rows) if merged else {}
    last, count, example = max(by_line, default=0), 0, ""
    for (top, left), (bottom, right) in merged:
        first = by_line.get(top + 1, [])
        if left >= len(first) or first[left] == "":
            continue
        check_size(source, 0, right + 1)
        count += (min(bottom + 1, last) - top) * (right + 1) + len(first)
        check_size(source, 0, 0, count)
        if first.count("") == len(first) - 1:
            continue
        for row in filter(None, map(by_line.get, range(top + 1, min(bottom + 1, last) + 1))):
            row += [""] * (right + 1 - len(row))
            row[left : right + 1] = [first[left]] * (right + 1 - left)
        if not example and not isinstance(first[left], str):
            example = f"{column_letter(left)}{top + 1}:{column_letter(right)}{bottom + 1}"
    return [f"Merged cells, such as {example}, count in every cell that they cover."] * bool(
        example
    )
