"""The tables in a file of any kind."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hybridmodels.data.dataset import DataError
from hybridmodels.data.table import MAX_FILE_BYTES, Table, check_bytes
from hybridmodels.runtime.garbage import uncollected

from .delimited import text_table
from .headers import Wanted
from .workbook import SIGNATURES, workbook_tables


def read_tables(
    path: Path,
    *,
    sheet: str | int | None,
    timeless: bool,
    decimal: str | None,
    time_header: str | None = None,
) -> list[Table]:
    """The table in a text file or on `sheet`; without `sheet`, one for each sheet that has one.

    Of tables under one another, `sheet` picks the second as `:2`, or as `Plate 1:2`. `timeless`
    accepts tables without times. `time_header` is the header of the times, or their position as in
    `#1`; a table that has no such column is read as if none had been given.
    """
    part = None
    if isinstance(sheet, str) and (match := re.fullmatch(r"(.*):([1-9]\d{0,3})", sheet)):
        sheet, part = match[1] or None, int(match[2])
    wanted = Wanted(timeless, time_header, part)
    try:
        status = path.stat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
            raise DataError(f"{path} is not a file. Give the path of a text file or a workbook.")
        check_bytes(str(path), status.st_size)
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size to check beforehand
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    check_bytes(str(path), len(data))
    if data.startswith(SIGNATURES):
        with uncollected():
            return workbook_tables(path, data, sheet, wanted)
    if sheet is not None:
        raise DataError(f"{path} is not a workbook and has no sheets. Leave out --sheet.")
    return [text_table(str(path), data, wanted, decimal)]


def checksums(sources: Iterable[Any]) -> dict[str, str]:
    """The SHA-256 of those that are files. A pipe cannot be read twice."""
    found = {}
    for path in (Path(x) for x in sources if isinstance(x, str | os.PathLike)):
        if path.is_file():
            with path.open("rb") as file:
                found[str(path)] = hashlib.file_digest(file, "sha256").hexdigest()
    return found
