"""Arrays in, arrays out: differential equations, solved with their derivatives."""

from hybridmodels.runtime.extrema import mend_derivatives

from .solver import Solver
from .status import SolveError

__all__ = ["SolveError", "Solver"]

mend_derivatives()
