"""Check and complete the arguments that several public functions share."""

from dataclasses import replace
from numbers import Integral
from typing import Any

from hybridmodels.solvers import Solver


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
    """Refuse an argument that is given, but is no whole number of at least `least`."""
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if value is not None and not (is_whole and int(value) >= least):
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")
