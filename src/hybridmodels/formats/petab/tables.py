"""Read the files of a problem, and check them with the `petab` library.

The library is given tables that are already read, so it opens no path or address. Its checks of
formulas and models are left out, as they go through SymPy.
"""

import csv
import io
import math
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from hybridmodels.data import DataError
from hybridmodels.formats.extra import optional, read_text

from .configuration import read_configuration

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LABELS = ("conditionId", "conditionName")
_WITH_IDS = ("observableFormula", "noiseFormula", "observableParameters", "noiseParameters")
_REQUIRED_IN_FORMAT_2 = {
    "measurement": ("observableId", "time", "measurement"),
    "condition": ("conditionId", "targetId", "targetValue"),
    "observable": ("observableId", "observableFormula", "noiseFormula"),
}


class TableRow(NamedTuple):
    source: str
    line: int
    cells: dict[str, str]
    """The filled ones."""

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.line}"

    def error(self, column: str, cure: str) -> DataError:
        found = repr(self.cells[column][:60]) if column in self.cells else "empty"
        return DataError(f"{self.place}: {column} is {found}. {cure}")

    def number(self, column: str, default: float | None = None) -> float:
        """The cell as a number. An empty one is `default` if that is given, else an error."""
        if column not in self.cells and default is not None:
            return default
        value = as_number(self.cells.get(column, ""))
        if value is None:
            raise self.error(column, "Give a number.")
        return value

    def identifier(self, column: str) -> str:
        text = self.cells.get(column, "")
        if not is_identifier(text):
            raise self.error(column, "Give an id of letters, digits and _.")
        return text

    def choice(self, column: str, *choices: str) -> str:
        """The cell, which must be one of the choices. An empty one is the first."""
        text = self.cells.get(column, choices[0])
        if text not in choices:
            raise self.error(column, f"That is not supported; choose from {', '.join(choices)}.")
        return text


class Tables(NamedTuple):
    version: int
    model: Path
    files: list[Path]
    parameters: dict[str, TableRow]
    conditions: dict[str, dict[str, TableRow]]
    """For each condition and each id that it sets, the row that does."""
    targets: dict[str, TableRow]
    """What any condition sets, with such a row."""
    experiments: list[TableRow]
    observables: dict[str, TableRow]
    measurements: list[TableRow]
    mapping: dict[str, TableRow]

    def words(self) -> set[str]:
        """Every id that the tables define or use for a value."""
        found = {*self.parameters, *self.targets, *self.observables, *self.mapping}
        rows = (*self.observables.values(), *self.measurements)
        texts = {row.cells.get(column, "") for row in rows for column in _WITH_IDS}
        for changes in self.conditions.values():
            texts |= {
                r.cells[key if self.version == 1 else "targetValue"] for key, r in changes.items()
            }
        return found.union(_IDENTIFIER.findall(" ".join(texts)))


def as_number(text: str) -> float | None:
    """The float that the text spells, or None if it spells none or NaN."""
    try:
        value = float(text)
    except ValueError:
        return None
    return None if math.isnan(value) else value


def is_identifier(text: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(text))


def read_tables(path: Path) -> Tables:
    """Read a PEtab problem's YAML file, and the tables that it lists. The SBML is only located."""
    version, model, paths = read_configuration(path)
    rows = {
        kind: [row for file in files for row in _read_rows(file, kind, version)]
        for kind, files in paths.items()
    }
    if not rows["measurement"]:
        raise DataError(f"{path} has no measurements. List a filled table in measurement_files.")
    conditions = _wide(rows["condition"]) if version == 1 else _long(rows["condition"])
    return Tables(
        version,
        model,
        [file for files in paths.values() for file in files],
        _by_id(rows["parameter"], "parameterId"),
        conditions,
        {key: row for changes in conditions.values() for key, row in changes.items()},
        rows["experiment"],
        _by_id(rows["observable"], "observableId"),
        rows["measurement"],
        _by_id(rows["mapping"], "petabEntityId"),
    )


def _wide(rows: list[TableRow]) -> dict[str, dict[str, TableRow]]:
    """The conditions of format 1, which has a row for each, and a column for each target."""
    for row in rows:
        for key in (key for key in row.cells if not is_identifier(key)):
            raise DataError(f"{row.source}: the column {key!r} is no id of the model. Remove it.")
    return {
        name: {key: row for key in row.cells if key not in _LABELS}
        for name, row in _by_id(rows, "conditionId").items()
    }


def _long(rows: list[TableRow]) -> dict[str, dict[str, TableRow]]:
    """The conditions of format 2, which has a row for each change."""
    found: dict[str, dict[str, TableRow]] = {}
    for row in rows:
        changes = found.setdefault(row.identifier("conditionId"), {})
        if "targetValue" in row.cells:
            other = changes.setdefault(row.identifier("targetId"), row)
            if other.cells != row.cells:
                raise row.error("targetId", f"{other.place} sets it too. Keep one of the two.")
    return found


def _read_rows(path: Path, kind: str, version: int) -> list[TableRow]:
    """The filled rows of a TSV file, once the library accepts it as a table of this kind."""
    text = read_text(path)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter="\t")
    try:
        header, rows = next(reader, []), []
        if len(set(filter(None, header))) < len(list(filter(None, header))):
            raise DataError(f"{path} has two columns of one name. Remove one of them.")
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise DataError(f"{path}, line {reader.line_num}: more cells than columns.")
            pairs = zip(header, map(str.strip, cells))
            if filled := {key: cell for key, cell in pairs if cell.lower() not in ("", "nan")}:
                rows.append(TableRow(str(path), reader.line_num, filled))
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: {error}. Save it as TSV.") from None
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of pandas
            if rows:
                frame = optional("pandas").read_csv(io.StringIO(text), sep="\t", index_col=False)
                _check_format_1(frame, kind) if version == 1 else _check_format_2(frame, kind)
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        cause = error.args[0] if error.args else " ".join(str(error).split())
        raise DataError(f"{path} is no valid PEtab {kind} table: {cause}") from None
    return rows


def _check_format_1(frame: Any, kind: str) -> None:
    library = optional("petab.v1")
    frame = getattr(library, f"get_{kind}_df")(frame)
    if kind not in ("observable", "mapping"):
        getattr(library, f"check_{kind}_df")(frame)


def _check_format_2(frame: Any, kind: str) -> None:
    """The library's classes for the tables that hold formulas would pass those to SymPy."""
    if kind not in _REQUIRED_IN_FORMAT_2:
        getattr(optional("petab.v2"), f"{kind.capitalize()}Table").from_df(frame)
    elif missing := [name for name in _REQUIRED_IN_FORMAT_2[kind] if name not in frame.columns]:
        raise ValueError(f"it has no column {missing[0]}.")


def _by_id(rows: list[TableRow], column: str) -> dict[str, TableRow]:
    """The rows by their id in `column`. An id may be repeated only by an equal row."""
    found: dict[str, TableRow] = {}
    for row in rows:
        other = found.setdefault(row.identifier(column), row)
        if other.cells != row.cells:
            raise row.error(column, f"{other.place} has that id too. Keep one of the two.")
    return found
