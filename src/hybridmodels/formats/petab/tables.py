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
from hybridmodels.formats.extra import is_remote, optional, read_text, unsupported

_MAX_YAML = 100_000
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_KEYS = ("format_version", "parameter_file", "problems")
_FILES = ("sbml", "measurement", "condition", "observable", "visualization")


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
    model: Path
    parameters: dict[str, TableRow]
    conditions: dict[str, TableRow]
    observables: dict[str, TableRow]
    measurements: list[TableRow]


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
    config = _read_yaml(path)
    [problem] = config["problems"]

    def files(given: Any) -> list[Path]:
        """The paths for one file name or a list of them, beside the YAML file. URLs are refused."""
        listed = given if isinstance(given, list) else [given]
        for name in listed:
            if not isinstance(name, str) or is_remote(name):
                cure = "Nothing is downloaded: save the file beside this one, and give its name."
                raise unsupported(str(path), f"the remote path {name!r}", cure)
        return [path.parent / name for name in listed]

    def rows(kind: str) -> list[TableRow]:
        return [row for file in paths[kind] for row in _read_rows(file, kind)]

    kinds = "sbml", "measurement", "condition", "observable"
    paths = {kind: files(problem[f"{kind}_files"]) for kind in kinds}
    models = paths["sbml"]
    if len(models) != 1:
        raise unsupported(str(path), f"a problem with {len(models)} models", "Give one SBML file.")
    paths["parameter"] = files(config["parameter_file"])
    parameters, measurements = rows("parameter"), rows("measurement")
    conditions, observables = rows("condition"), rows("observable")
    if not measurements:
        raise DataError(f"{path} has no measurements. List a filled table in measurement_files.")
    return Tables(
        models[0],
        _by_id(parameters, "parameterId"),
        _by_id(conditions, "conditionId"),
        _by_id(observables, "observableId"),
        measurements,
    )


def _read_yaml(path: Path) -> dict[str, Any]:
    """The contents of a problem's YAML file, if it is one problem in format 1."""
    yaml, text = optional("yaml"), read_text(path, _MAX_YAML)
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)):
            raise unsupported(str(path), "a YAML alias", "Write its value out.")
        config = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path} is not YAML that can be read: {error}") from None
    if not isinstance(config, dict) or "format_version" not in config:
        raise DataError(f"{path} is no PEtab problem: it has no format_version. Add that line.")
    version = str(config["format_version"])
    if version not in ("1", "1.0", "1.0.0"):
        raise unsupported(str(path), f"PEtab format {version!r}", "Give the problem in format 1.")
    library = optional("petab.v1.yaml")
    try:
        library.validate_yaml_syntax(config | {"format_version": 1})
    except optional("jsonschema").ValidationError as error:
        raise DataError(f"{path} is no valid PEtab problem: {error.message}.") from None
    if len(config["problems"]) != 1:
        what = f"a file with {len(config['problems'])} problems"
        raise unsupported(str(path), what, "Give one, with one model.")
    unknown = [key for key in config if key not in _KEYS]
    unknown += [key for key in config["problems"][0] if key not in [f"{k}_files" for k in _FILES]]
    if unknown:
        raise unsupported(str(path), f"the entry {unknown[0]!r}", "Remove it.")
    return config


def _read_rows(path: Path, kind: str) -> list[TableRow]:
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
    library = optional("petab.v1")
    try:
        frame = optional("pandas").read_csv(io.StringIO(text), sep="\t", index_col=False)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of pandas
            frame = getattr(library, f"get_{kind}_df")(frame)
        if kind != "observable":
            getattr(library, f"check_{kind}_df")(frame)
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        cause = error.args[0] if error.args else repr(error)
        raise DataError(f"{path} is no valid PEtab {kind} table: {cause}") from None
    return rows


def _by_id(rows: list[TableRow], column: str) -> dict[str, TableRow]:
    """The rows by their id in `column`. An id may be repeated only by an equal row."""
    found: dict[str, TableRow] = {}
    for row in rows:
        other = found.setdefault(row.identifier(column), row)
        if other.cells != row.cells:
            raise row.error(column, f"{other.place} has that id too. Keep one of the two.")
    return found
