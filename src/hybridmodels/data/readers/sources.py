"""From any source of data to a Dataset."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hybridmodels.data.dataset import DataError, Dataset, flag, listing, quoted
from hybridmodels.data.experiment import Experiment, from_experiments, from_frame, from_mapping
from hybridmodels.data.labels import is_run_name
from hybridmodels.data.table import Column, Table, no_header

from .contents import number_labels
from .files import checksums, read_tables
from .joining import join
from .meaning import has_times, read_part
from .part import Part
from .request import Request, check_all_found, rename, skip_rows
from .wells import from_grid, from_rows_and_columns, is_plate

_Sheet = str | int


def read_data(
    source: Any,
    *,
    sheet: _Sheet | Sequence[_Sheet] | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    timeless: bool = False,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    wells: str | None = None,
    origin: Any = None,
    limits: Mapping[str, float] | None = None,
    skip: Mapping[str, Any] | None = None,
) -> Dataset:
    """Read a table of measurements, or join several by experiment.

    - `source`: the path of a text file or a workbook, a pandas DataFrame, a mapping of column names
      to arrays, a list of those, or an `Experiment` or several. A `Dataset` is returned as is.
    - `sheet`: the sheets of a workbook to read, by name or by position from 1; by default all.
    - `decimal`: `"."` or `","`, for a table that leaves open what `1,234` means.
    - `dates`: `"day-first"` or `"month-first"`, likewise for `01/02/2024`.
    - `timeless`: accept a table without a time column. Its time is 0 in every row.
    - `columns`: for each name, the header or position to read under it, as in
      `{"time": "#1", "experiment": "Flask"}`.
    - `wells`: what was measured, in a table that has a column for each experiment.
    - `origin`: time 0 of all experiments, or `"first"` for each one's earliest row.
    - `limits`: for each name, the number that a cell such as `<LOQ` stands for.
    - `skip`: for each header or position, the text or texts of rows to leave out, as in
      `{"Type": ["blank", "standard"]}`.
    """
    request = Request.checked(decimal, dates, timeless, columns, wells, origin, limits)
    sheet = sheet.tolist() if isinstance(sheet, np.generic | np.ndarray) else sheet
    request.sheets = [sheet] if isinstance(sheet, str | int) else list(sheet or ())
    if isinstance(source, Dataset):
        if columns or wells or limits or skip or origin is not None:
            raise DataError("A Dataset has been read already. Give these options with its source.")
        return source
    is_list = isinstance(source, Sequence) and not isinstance(source, str | bytes)
    several = is_list and len(source) > 0 and not any(isinstance(x, Experiment) for x in source)
    sources = list(source) if several else [source]
    for path, count in Counter(
        Path(x) for x in sources if isinstance(x, str | os.PathLike)
    ).items():
        if count > 1:
            raise DataError(f"{path} is given twice. Give each table once.")
    titled = [x for i in range(len(sources)) for x in _open(sources, i, request)]
    if request.sheets and not request.has_sheets and len(sources) > 1:
        raise DataError(
            f"None of the files has the sheet {listing(request.sheets)}. Check --sheet."
        )
    skip_rows([table for _, table in titled], skip or {})
    counts = Counter(title for title, _ in titled)
    # Titles may name experiments, so they keep only the folders that tell them apart.
    alike = [table.source for title, table in titled if counts[title] > 1]
    shared = len(os.path.commonprefix(alike).rpartition(os.sep)[0])  # noqa: RUF071
    titles = [x if counts[x] == 1 else table.source[shared + bool(shared) :] for x, table in titled]
    tables = [
        (wells and (from_grid(x, title) or from_rows_and_columns(x))) or x for title, x in titled
    ]
    headers = [column.header for table in tables for column in table.columns]
    parts = _read_parts(tables, rename(tables, request), request)
    title_of = dict(zip(map(id, tables), titles))
    for part in parts:
        part.title = title_of[id(part.table)]
        request.found.update(part.renamed)
    check_all_found(request, ", ".join(table.source for table in tables), headers)
    if not (timeless or any(part.clock for part in parts)):
        raise no_header(tables[0].source, headers)
    data = join(*_by_kind(parts), request)
    for name in (
        request.limits.keys() - {*data.columns, *data.unreadable} - {h for _, h in request.found}
    ):
        have = listing([*data.columns, *data.unreadable])
        raise DataError(f"--limit names {quoted(name)}, which is no column. Choose from {have}.")
    given = {"sheet": sheet, "decimal": decimal, "dates": dates, "columns": columns}
    given |= {"wells": wells, "origin": origin, "limits": limits, "skip": skip}
    read_with = {name: str(x) for name, x in given.items() if x or x == 0}
    data = replace(data, checksums=checksums(sources), read_with=read_with)
    if is_list and not several and not any(getattr(each, "name", None) for each in source):
        return replace(data, is_named=False)  # their numbers are not those of another list
    return data


def _open(sources: list[Any], index: int, request: Request) -> list[tuple[str, Table]]:
    """The tables of one of the sources, each with the name of its sheet or file."""
    source, is_alone = sources[index], len(sources) == 1
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if is_alone:
            tables, has_sheets = _read_file(path, request.sheets, request, False), True
        else:
            tables, has_sheets = _read_among(path, request)
        request.has_sheets |= has_sheets and bool(request.sheets)
        return [(table.sheet if len(tables) > 1 else path.stem, table) for table in tables]
    if isinstance(source, Mapping):
        table = from_mapping(list(source.items()), "the data")
    elif isinstance(source, Experiment | Sequence):
        table = from_experiments([source] if isinstance(source, Experiment) else source)
    elif all(hasattr(source, name) for name in ("columns", "index", "items")):
        table = from_frame(source)
    else:
        raise DataError(
            f"Data cannot be read from a {type(source).__name__}. Give a path, a pandas DataFrame, "
            "a dict of columns, a list of those, or a list of Experiments."
        )
    return [(str(index + 1), table if is_alone else replace(table, source=f"table {index + 1}"))]


def _read_among(path: Path, request: Request) -> tuple[list[Table], bool]:
    """The tables in one of several files, and whether it has the sheets asked for.

    Without them, a file that leaves nothing to choose is read whole, as a plate map is.
    """
    try:
        return _read_file(path, request.sheets, request, True), True
    except DataError:
        with suppress(DataError):
            tables = _read_file(path, [], request, True) if request.sheets else []
            if len(tables) == 1:
                return tables, False
        raise


def _read_file(
    path: Path, sheets: list[_Sheet], request: Request, has_company: bool
) -> list[Table]:
    """Beside other tables, as with `has_company`, one without times gives conditions."""
    is_workbook = path.suffix.lower().startswith((".xls", ".ods"))
    has_company |= is_workbook and len(sheets) != 1
    timeless, tables = request.timeless or has_company, []
    *others, last = request.headers("time") or [None]
    for each in sheets or [None]:
        read = partial(read_tables, path, sheet=each, decimal=request.decimal)
        found = []
        for header in others:  # the files may differ in what they call their times
            with suppress(DataError):
                found = found or read(timeless=False, time_header=header)
        tables += found or read(timeless=timeless, time_header=last)
    return tables


def _read_parts(tables: list[Table], keys: list[list[Column]], request: Request) -> list[Part]:
    """Read each table. A sheet that has neither times nor experiments is skipped."""
    timed = [has_times(table) for table in tables]
    main = timed.index(True) if any(timed) else 0
    shared = _shared_keys(tables, keys)
    parts: dict[int, Part] = {}
    skipped = []
    for i, table in enumerate(tables):
        if timed[i] or i == main:
            continue
        own = shared[i] or [column for column in table.columns if is_run_name(column.name)][:1]
        is_named = bool(keys[i] or own) or table.find("experiment") is not None
        is_alike = not any(timed) and _names(table) == _names(tables[main])
        if is_named or is_alike or (len(table.lines) == 1 and not table.sheet):
            parts[i] = read_part(table, request, keys[i], own, None)
        elif table.sheet:
            skipped.append(table.sheet)
        else:
            common = [name for name in _names(table) if name in _names(tables[main])]
            raise DataError(
                f"{table.source} has no times and names no experiments. If it gives conditions, "
                f"write {flag('experiment', (common or _names(table) or ['HEADER'])[0])}. If it "
                f"has times, write {flag('time', 'HEADER')}."
            )
    mapped = [name for part in parts.values() for name in part.names]
    plates, first = [x and is_plate(table) for x, table in zip(timed, tables)], _names(tables[main])
    for i, table in enumerate(tables):
        if timed[i] or i == main:
            is_first = not any(plates) and _names(table) == first
            has_wells = request.wells and (plates[i] or is_first)
            parts[i] = read_part(table, request, keys[i], shared[i], mapped if has_wells else None)
    if skipped:
        note = f"Skipped the sheet {listing(skipped)}, with neither times nor experiments."
        tables[main].notes.append(note)
    return [parts[main], *(parts[i] for i in sorted(parts) if i != main)]


def _names(table: Table) -> list[str]:
    return [column.name for column in table.columns]


def _shared_keys(tables: list[Table], keys: list[list[Column]]) -> list[list[Column]]:
    """For each table, the columns such as `Batch` by which it joins the others."""
    named = [[column for column in table.columns if is_run_name(column.name)] for table in tables]
    offered = [[*stated, *own] for stated, own in zip(keys, named)]
    counts = Counter(name for own in offered for name in {column.name.lower() for column in own})

    def of(index: int, own: list[Column]) -> list[Column]:
        alike = [column for column in own if counts[column.name.lower()] > 1]
        if alike or len(own) != 1:
            return alike
        theirs = [column for i, other in enumerate(offered) if i != index for column in other]
        labels = set(number_labels(own[0].cells)[0]) if theirs else set()
        return own if any(labels <= set(number_labels(c.cells)[0]) for c in theirs) else []

    return list(map(of, range(len(tables)), named))


def _by_kind(parts: list[Part]) -> tuple[list[Part], list[Part]]:
    """The tables of samples, and those of conditions."""
    first = parts[0]
    is_samples = [
        bool(part.clock) if first.clock else part.contents.names == first.contents.names
        for part in parts
    ]
    samples = [part for part, chosen in zip(parts, is_samples) if chosen]
    return samples, [part for part, chosen in zip(parts, is_samples) if not chosen]
