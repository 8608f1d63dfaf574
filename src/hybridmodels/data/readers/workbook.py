"""Tables in xlsx workbooks."""

import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from hybridmodels.data.dataset import DataError, listing, quoted
from hybridmodels.data.table import (
    Cell,
    Table,
    as_cell,
    as_text,
    check_bytes,
    check_size,
    no_header,
)

from .cells import NO_VALUE
from .layout import HEAD_ROWS, Row, Wanted, build_table, drop_nameless, find_header


def read_workbook(path: Path, sheet: str | int | None, timeless: bool) -> Table:
    tables = workbook_tables(path, sheet, Wanted(timeless))
    if len(tables) > 1:
        raise DataError(
            f"{path} has tables on the sheets {listing([table.sheet for table in tables])}. "
            "Choose one with --sheet."
        )
    return drop_nameless(tables[0])


def workbook_tables(path: Path, sheet: str | int | None, wanted: Wanted) -> list[Table]:
    """The table on `sheet`, by name or position; by default those on all visible sheets."""
    import openpyxl

    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions

        # openpyxl shows either formulas or their values, and only both tell an empty cell from a
        # formula that was never calculated.
        @cache
        def load(values: bool) -> Any:
            file = stack.enter_context(path.open("rb"))
            return openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)

        try:
            with zipfile.ZipFile(path) as archive:
                check_bytes(f"{path}, unpacked,", sum(part.file_size for part in archive.filelist))
            return _read_sheet(path, sheet, wanted, load)
        except (DataError, MemoryError):
            raise
        except Exception as error:  # a damaged workbook raises nearly anything in openpyxl
            raise DataError(
                f"{path} is not a readable xlsx workbook ({error}). Save it again as .xlsx without "
                "a password, or as CSV."
            ) from error


def _read_sheet(
    path: Path, sheet: str | int | None, wanted: Wanted, load: Callable[..., Any]
) -> list[Table]:
    """The table on `sheet`, or on the only visible sheet that has one.

    `load` opens the workbook: with the results of its formulas if `values`, and else with their
    text.
    """
    sheets = load(values=False).worksheets
    titles = [each.title for each in sheets]
    if sheet is None:
        candidates = [each.title for each in sheets if each.sheet_state == "visible"]
    else:
        candidates = [_sheet_title(path, sheet, titles)]
    found = {}
    first_row: list[str] = []
    for title in candidates:
        source = f"{path}, sheet {quoted(title)}" if len(titles) > 1 else str(path)
        percent: list[str] = []
        rows = _rows(source, title, load, percent)
        head = list(islice(rows, HEAD_ROWS))
        header = find_header(head, wanted)
        if header:
            found[title] = header, source, head, rows, percent
        elif head and not first_row:
            first_row = [as_text(cell) for cell in head[0][1] if cell != ""]
    if not found:
        raise no_header(str(path), first_row, wanted.timeless)
    tables = [title for title in found if found[title][0].is_table] or list(found)
    result = []
    for title in tables:
        header, source, head, rows, percent = found[title]
        table = build_table(source, head, header, rows, "")
        table.sheet = title
        if percent:
            table.notes.append(
                f"Cells formatted as percentages, such as {percent[0]}, were read as the fractions "
                "that they hold: 50% is 0.5."
            )
        result.append(table)
    if others := [title for title in titles if title not in tables]:
        noun = "sheet" if len(tables) == 1 else "sheets"
        result[0].notes.insert(0, f"Read the {noun} {listing(tables)}, and not {listing(others)}.")
    return result


def _sheet_title(path: Path, sheet: str | int, titles: list[str]) -> str:
    """The title of the sheet that the user means: by name in any case, or by position from 1."""
    for title in titles:
        if isinstance(sheet, str) and title.lower() == sheet.lower():
            return title
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    raise DataError(
        f"{path} has no sheet {quoted(sheet)}. Choose from {listing(titles)}, by name or by "
        "position from 1."
    )


def _rows(source: str, title: str, load: Callable[..., Any], percent: list[str]) -> Iterator[Row]:
    """The number and cells of each row of the sheet `title` that is not empty.

    `load` opens the workbook, with the `values` of formulas or with their text. The list `percent`
    receives the address of the first cell that is shown as a percentage.
    """

    def numbered(values: bool) -> Iterator[tuple[int, Any]]:
        sheet = load(values=values)[title]
        sheet.reset_dimensions()  # some programs state them wrongly, which would hide cells
        return enumerate(sheet.iter_rows(), 1)

    calculated = None
    seen = 0
    for line, row in numbered(values=False):
        seen += len(row)
        check_size(source, line, 0, seen)
        results = row
        if any(cell.data_type == "f" for cell in row):
            calculated = calculated or numbered(values=True)
            results = next(cells for number, cells in calculated if number == line)
        cells: list[Cell] = []
        for written, result in zip(row, results):
            value = result.value
            if value is None:
                # A formula that gives "" is stored as text with no value.
                uncalculated = written.data_type == "f" and result.data_type != "str"
                cells.append(NO_VALUE if uncalculated else "")
                continue
            cells.append(str(value).upper() if isinstance(value, bool) else as_cell(value))
            if not percent and result.data_type == "n" and result.number_format.endswith("%"):
                percent.append(result.coordinate)
        while cells and cells[-1] == "":
            cells.pop()
        if any(map(as_text, cells)):
            yield line, cells
