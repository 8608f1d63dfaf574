"""Read what a command is given. Mistakes in a model or a table are found before JAX is imported."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hybridmodels.formats import PETAB_SUFFIXES, SBML_SUFFIXES, is_saved_fit

if TYPE_CHECKING:
    from hybridmodels.data import Dataset
    from hybridmodels.solvers import Solver


def read_table(
    path: Path, sheet: str | None, decimal: str | None, dates: str | None, timeless: bool = False
) -> "Dataset":
    """Read the command's table of data, and refuse a model or a fit that stands in its place."""
    from hybridmodels.data import read_data

    if path.suffix.lower() in (".model", ".hmfit"):
        raise ValueError(f"{path} is not a table. Give the model first, and the table after it.")
    return read_data(path, sheet=sheet, decimal=decimal, dates=dates, timeless=timeless)


def read_source(path: Path) -> Any:
    """What a model file holds: a `System` if it is text, which takes no JAX."""
    from hybridmodels.equations import read_system

    if path.suffix.lower() in (*SBML_SUFFIXES, *PETAB_SUFFIXES) or is_saved_fit(path):
        from hybridmodels.api.opening import opened

        return opened(path)
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise ValueError(f"{path} is not a model. Give the model first, and the table after it.")
    return read_system(path)


def read_model(
    path: Path,
    data: Path | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
) -> tuple[Any, "Dataset | None"]:
    """A model, a fit or a PEtab problem; and the table, which the model says how to read."""
    from hybridmodels.equations import System

    source = read_source(path)
    table = None
    if data is not None:
        timeless = getattr(source, "model", source).timeless
        table = read_table(data, sheet, decimal, dates, timeless)
    if isinstance(source, System):
        from hybridmodels.models import Model

        source = Model.from_equations(source)
    return source, table


def read_problem(model: Path, data: Path | None, *settings: str | None) -> tuple[Any, "Dataset"]:
    """`read_model`, where a table is needed. A saved fit and a PEtab problem have their own.

    `settings` are how to read the table: its sheet, decimal mark and order of dates.
    """
    if not (data or model.suffix.lower() in PETAB_SUFFIXES or is_saved_fit(model)):
        raise ValueError(f"There is no table for {model}. Give one after it, or a PEtab problem.")
    source, table = read_model(model, data, *settings)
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
