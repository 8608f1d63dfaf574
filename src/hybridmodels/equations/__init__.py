"""The model language: from text to a `System`. Nothing here imports JAX."""

from .assembly import MAX_CHARACTERS, parse, read_system, with_rates
from .checks import MIN_KELVIN
from .declarations import (
    Algebraic,
    Constant,
    Distribution,
    Dose,
    Equilibration,
    Event,
    Learned,
    Reaction,
)
from .distributions import NOISE, PRIORS, parse_distribution
from .errors import ModelError, did_you_mean
from .reactions import sum_reactions
from .syntax import parse_expression
from .system import System

__all__ = [
    "MAX_CHARACTERS",
    "MIN_KELVIN",
    "NOISE",
    "PRIORS",
    "Algebraic",
    "Constant",
    "Distribution",
    "Dose",
    "Equilibration",
    "Event",
    "Learned",
    "ModelError",
    "Reaction",
    "System",
    "did_you_mean",
    "parse",
    "parse_distribution",
    "parse_expression",
    "read_system",
    "sum_reactions",
    "with_rates",
]
