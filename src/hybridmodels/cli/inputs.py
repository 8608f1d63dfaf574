"""Read what a command is given. Mistakes in a model or a table are found before JAX is imported."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hybridmodels.formats import PETAB_SUFFIXES, SBML_SUFFIXES

if TYPE_CHECKING:
    from hybridmodels import Dataset, Fit, Model, Solver
    from hybridmodels.api.exchange import PetabProblem


def read_table(
    path: Path, sheet: str | None, decimal: str | None, dates: str | None, timeless: bool = False
) -> "Dataset":
    from hybridmodels.data import read_data

    if path.suffix.lower() in (".model", ".hmfit"):
        raise ValueError(f"{path} is not a table. Give the model first, and the table after it.")
    return read_data(path, sheet=sheet, decimal=decimal, dates=dates, timeless=timeless)


def read_problem(
    model: Path, data: Path | None, *settings: str | None
) -> tuple["Model | Fit | PetabProblem", "Dataset"]:
    """A model and its table, or a PEtab problem, which has its own."""
    if data is None and model.suffix.lower() not in PETAB_SUFFIXES:
        raise ValueError(f"There is no table for {model}. Give one after it, or a PEtab problem.")
    table = data and read_table(data, *settings, timeless=True)  # pyright: ignore
    source = read_model_or_fit(model)
    if data and table and not table.time.any() and not getattr(source, "timeless", False):
        table = read_table(data, *settings)  # pyright: ignore[reportArgumentType]
    return source, table or source.data  # pyright: ignore[reportAttributeAccessIssue]


def read_model_or_fit(path: Path) -> "Model | Fit | PetabProblem":
    if path.suffix.lower() in (*SBML_SUFFIXES, *PETAB_SUFFIXES):
        from hybridmodels.api.arguments import opened

        return opened(path)
    from hybridmodels.equations import read_system

    if is_saved_fit(path):
        from hybridmodels.api.saving import load

        return load(path)
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise ValueError(f"{path} is not a model. Give the model first, and the table after it.")
    system = read_system(path)

    from hybridmodels.dynamics import Model

    return Model.from_equations(system)


def read_model(path: Path) -> "Model":
    """A saved fit stands for its model, with the fitted values as starts."""
    found = read_model_or_fit(path)
    return getattr(found, "model", found)  # pyright: ignore[reportReturnType]


def is_saved_fit(path: Path) -> bool:
    """By its suffix, or by the name of its first member."""
    if path.suffix.lower() == ".hmfit" or not path.is_file():
        return path.suffix.lower() == ".hmfit"
    with path.open("rb") as file:
        return file.read(38)[30:] == b"fit.json"


def solver_for(rtol: float | None, source: Any = None) -> "Solver | None":
    """A saved fit keeps its other settings, such as its calculus."""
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


def read_settings(settings: list[str] | None, option: str) -> dict[str, float]:
    """Several `NAME=VALUE`."""
    found = {}
    for setting in settings or ():
        name, _, value = (part.strip() for part in setting.rpartition("="))
        if name in found:
            raise ValueError(f"{option} gives {name!r} twice. Keep one.")
        try:
            found[name] = float(value if name else "")
        except ValueError:
            raise ValueError(
                f"{option} is {setting!r}. Write NAME=VALUE, as in k=0.5; one for each {option}."
            ) from None
    return found
