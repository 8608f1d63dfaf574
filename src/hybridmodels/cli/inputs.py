"""Read what a command is given. Mistakes in a model or a table are found before JAX is imported."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hybridmodels import Dataset, Fit, Model, Solver


def read_table(path: Path, sheet: str | None, decimal: str | None, dates: str | None) -> "Dataset":
    from hybridmodels.data import read_data

    return read_data(path, sheet=sheet, decimal=decimal, dates=dates)


def read_model_or_fit(path: Path) -> "Model | Fit":
    from hybridmodels.equations import read_system

    if is_saved_fit(path):
        from hybridmodels.api.saving import load

        return load(path)
    system = read_system(path)

    from hybridmodels.dynamics import Model

    return Model.from_equations(system)


def read_model(path: Path) -> "Model":
    """A saved fit stands for its model, with the fitted values as starts."""
    found = read_model_or_fit(path)
    return getattr(found, "model", found)  # pyright: ignore[reportReturnType]


def is_saved_fit(path: Path) -> bool:
    return path.suffix.lower() == ".hmfit"


def solver_for(rtol: float | None) -> "Solver | None":
    from hybridmodels.dynamics import Solver

    return None if rtol is None else Solver(rtol=rtol)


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
