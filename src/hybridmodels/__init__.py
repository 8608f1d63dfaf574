"""Fit kinetic models, learn their unknown rates, and say how sure you can be."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .runtime.garbage import uncollected
from .runtime.settings import configure_jax

if TYPE_CHECKING:
    from .api.circuits import circuit
    from .api.comparing import compare
    from .api.discovery import discover, explain
    from .api.exporting import write_sbml
    from .api.fitting import fit
    from .api.importing import read_petab, read_sbml
    from .api.iteration import iterate
    from .api.loading import load
    from .api.optimizing import optimize
    from .api.planning import design
    from .api.result import Fit
    from .api.sampling import sample
    from .api.showing import show
    from .api.simulation import simulate
    from .api.verification import verify
    from .data import DataError, Dataset, Experiment, read_data
    from .equations import ModelError
    from .models import Model, read_model
    from .predictors import (
        BoundedPredictor,
        BoundScaler,
        KineticPredictor,
        MLPPredictor,
        NeuralNPolynomial,
        Parameter,
        freeze,
    )
    from .solvers import SolveError, Solver
    from .solvers.diffrax_methods import Rosenbrock

# Each module is imported when one of its names is first used.
_EXPORTS = {
    "api.circuits": ("circuit",),
    "api.comparing": ("compare",),
    "api.discovery": ("discover", "explain"),
    "api.exporting": ("write_sbml",),
    "api.fitting": ("fit",),
    "api.importing": ("read_petab", "read_sbml"),
    "api.iteration": ("iterate",),
    "api.loading": ("load",),
    "api.optimizing": ("optimize",),
    "api.planning": ("design",),
    "api.result": ("Fit",),
    "api.sampling": ("sample",),
    "api.showing": ("show",),
    "api.simulation": ("simulate",),
    "api.verification": ("verify",),
    "data": ("DataError", "Dataset", "Experiment", "read_data"),
    "models": ("Model", "read_model"),
    "solvers": ("SolveError", "Solver"),
    "solvers.diffrax_methods": ("Rosenbrock",),
    "equations": ("ModelError",),
    "predictors": (
        "BoundScaler",
        "BoundedPredictor",
        "KineticPredictor",
        "MLPPredictor",
        "NeuralNPolynomial",
        "Parameter",
        "freeze",
    ),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hybridmodels' has no attribute {name!r}")
    with uncollected():
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__


configure_jax()
