"""Models and how they are solved."""

from .extrema import mend_derivatives
from .model import Model, read_model
from .solver import Solver
from .status import SolveError

__all__ = ["Model", "SolveError", "Solver", "read_model"]

mend_derivatives()
