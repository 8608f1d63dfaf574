"""Accept models, data and counts in every form that the public functions take."""

import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from hybridmodels.dynamics import Model, Solver, read_model
from hybridmodels.formats import PETAB_SUFFIXES, SBML_SUFFIXES

from .exchange import read_petab, read_sbml


def opened(subject: Any) -> Any:
    """The path of an SBML file becomes a model, and that of a PEtab problem a `PetabProblem`."""
    suffix = Path(subject).suffix.lower() if isinstance(subject, str | os.PathLike) else None
    if suffix in PETAB_SUFFIXES:
        return read_petab(subject)
    return read_sbml(subject) if suffix in SBML_SUFFIXES else subject


def as_model(model: Any) -> Model:
    """A `Model`, the path of a model file, or what has a model: a circuit, iteration or fit."""
    model = opened(model)
    model = getattr(model, "model", model)
    if isinstance(model, str) and any(sign in model for sign in ("\n", "->", ">>", "' =")):
        raise ValueError("This looks like model text, not a path. Pass hm.Model.parse(text).")
    if isinstance(model, str | os.PathLike):
        return read_model(model)
    if not isinstance(model, Model):
        raise ValueError(
            f"The model is a {type(model).__name__}. Pass an hm.Model, or the path of a model file."
        )
    return model


def as_solver(
    subject: Any,
    solver: Solver | None,
    calculus: str | None = None,
    dt: float | None = None,
    system_size: float | None = None,
) -> Solver:
    """`solver`, or else the one that `subject` remembers, with the settings that were given."""
    known: Solver = solver or getattr(subject, "solver", Solver())
    calculus = calculus or known.calculus
    if dt is None and calculus != "ode":
        dt = known.dt
    if system_size is None and calculus == "sde":
        system_size = known.system_size
    return replace(known, calculus=calculus, dt=dt, system_size=system_size)


def check_count(name: str, value: Any, least: int) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")
