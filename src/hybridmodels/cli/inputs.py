"""Read what a command is given. Mistakes in a model or a table are found before JAX is imported."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hybridmodels.formats import PETAB_SUFFIXES, SBML_SUFFIXES, is_saved_fit

from .options import Reading

if TYPE_CHECKING:
    from hybridmodels.data import Dataset
    from hybridmodels.solvers import Solver


def read_tables(paths: Sequence[Path], reading: Reading, timeless: bool = False) -> "Dataset":
    """Read the command's tables, and refuse a model or a fit that stands among them."""
    from hybridmodels.data import read_data

    for path in paths:
        if path.suffix.lower() in (".model", ".hmfit"):
            raise ValueError(
                f"{path} is not a table. Give the model first, and the table after it."
            )
    columns: dict[str, list[str]] = {}
    for text in reading.column or ():
        name, _, header = text.partition("=")
        columns.setdefault(name, []).append(header)
    skip: dict[str, list[str]] = {}
    for header, equals, text in (each.partition("=") for each in reading.skip or ()):
        if not equals:
            raise ValueError(f"--skip {header}: write HEADER=TEXT, as in Type=blank.")
        skip.setdefault(header.strip(), []).append(text)
    cure = "Write NAME=VALUE, as in A=0.05; one for each --limit."
    return read_data(
        paths,
        sheet=reading.sheet,
        decimal=reading.decimal,
        dates=reading.dates,
        timeless=timeless,
        columns=columns,
        wells=reading.wells,
        origin=reading.origin,
        limits=read_settings(reading.limit, "--limit", cure=cure),
        skip=skip,
    )


def read_source(path: Path) -> Any:
    """What a model file holds: a `System` if it is text, which takes no JAX."""
    from hybridmodels.equations import read_system

    if path.suffix.lower() in (*SBML_SUFFIXES, *PETAB_SUFFIXES) or is_saved_fit(path):
        from hybridmodels.api.opening import opened

        return opened(path)
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is not a model. Give the model first, and the table after it.")
    return read_system(path)


def read_model(
    path: Path, data: Sequence[Path] | None = None, reading: Reading | None = None
) -> tuple[Any, "Dataset | None"]:
    """A model, a fit or a PEtab problem; and the table, which the model says how to read."""
    from hybridmodels.equations import System

    source = read_source(path)
    table = None
    if data:
        timeless = getattr(source, "model", source).timeless
        table = read_tables(data, reading or Reading(), timeless)
    if isinstance(source, System):
        from hybridmodels.models import Model

        source = Model.from_equations(source)
    return source, table


def read_problem(
    model: Path, data: Sequence[Path] | None, reading: Reading
) -> tuple[Any, "Dataset"]:
    """`read_model`, where a table is needed. A saved fit and a PEtab problem have their own."""
    if not (data or model.suffix.lower() in PETAB_SUFFIXES or is_saved_fit(model)):
        raise ValueError(f"There is no table for {model}. Give one after it, or a PEtab problem.")
    source, table = read_model(model, data, reading)
    return source, table or source.data


def solver_for(rtol: float | None, source: Any = None) -> "Solver | None":
    """The solver for `--rtol`, if that is given. A saved fit keeps its other settings."""
    from hybridmodels.api.arguments import as_solver

    return None if rtol is None else replace(as_solver(source, None), rtol=rtol)


def read_numbers(text: str, option: str) -> list[float]:
    """A list such as `1,2,3`."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(
            f"{option} is {text!r}. Give numbers with commas between: 1,2,3."
        ) from None


def read_names(texts: list[str] | None, known: Iterable[str] = ()) -> list[str]:
    """A repeated option, or `a,b`. A `known` name may have a comma in it."""
    parts = ([text] if text in known else map(str.strip, text.split(",")) for text in texts or ())
    return [name for names in parts for name in names]


def read_settings(
    texts: list[str] | None,
    option: str,
    read: Callable[[str], Any] = float,
    cure: str = "Write NAME=VALUE, as in k=0.5; one for each --set.",
) -> dict[str, Any]:
    """The values of a repeated option `NAME=VALUE`, by name, each converted by `read`."""
    found = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.rpartition("="))
        if name in found:
            raise ValueError(f"{option} gives {name!r} twice. Keep one.")
        try:
            found[name] = read(value if name else "")
        except ValueError:
            raise ValueError(f"{option} is {text!r}. {cure}") from None
    return found
