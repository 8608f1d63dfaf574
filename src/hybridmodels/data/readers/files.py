"""The tables in a file of any kind."""

import stat
from pathlib import Path

from hybridmodels.data.dataset import DataError
from hybridmodels.data.table import Table, check_bytes

from .delimited import text_table
from .layout import Wanted
from .workbook import workbook_tables

_WORKBOOKS = (".xlsx", ".xlsm")


def read_tables(
    path: Path,
    *,
    sheet: str | int | None,
    timeless: bool,
    decimal: str | None,
    time_header: str | None = None,
) -> list[Table]:
    """The table in a text file or on `sheet`; without `sheet`, one for each sheet that has one.

    `timeless` accepts tables without times. `time_header` is the header of the times, or their
    position as in `#1`; a table that has no such column is read as if none had been given.
    """
    suffix = path.suffix.lower()
    wanted = Wanted(timeless, time_header)
    try:
        status = path.stat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
            raise DataError(f"{path} is not a file. Give the path of a text file or a workbook.")
        check_bytes(str(path), status.st_size)
        if suffix in _WORKBOOKS:
            return workbook_tables(path, sheet, wanted)
        if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
            raise DataError(f"{path}: {suffix} files cannot be read. Save it as .xlsx or CSV.")
        if sheet is not None:
            raise DataError(f"{path} is not a workbook and has no sheets. Leave out --sheet.")
        return [text_table(path, wanted, decimal)]
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
