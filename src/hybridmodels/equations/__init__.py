"""The model language and its expression tree. Only the submodule `evaluate` imports JAX."""

from .arithmetic import GAS_CONSTANT, fold
from .assembly import MAX_CHARACTERS, parse, read_system
from .checks import MIN_KELVIN
from .distributions import NOISE, PRIORS, Distribution, parse_distribution
from .errors import ModelError, did_you_mean
from .printing import to_text
from .reactions import sum_reactions
from .syntax import parse_expression
from .system import Constant, Dose, Equilibration, Learned, Reaction, System
from .tree import (
    COMPARISONS,
    FUNCTIONS,
    Call,
    Expr,
    Name,
    Num,
    names,
    reduce_tree,
    substitute,
    walk,
)

__all__ = [
    "COMPARISONS",
    "FUNCTIONS",
    "GAS_CONSTANT",
    "MAX_CHARACTERS",
    "MIN_KELVIN",
    "NOISE",
    "PRIORS",
    "Call",
    "Constant",
    "Distribution",
    "Dose",
    "Equilibration",
    "Expr",
    "Learned",
    "ModelError",
    "Name",
    "Num",
    "Reaction",
    "System",
    "did_you_mean",
    "fold",
    "names",
    "parse",
    "parse_distribution",
    "parse_expression",
    "read_system",
    "reduce_tree",
    "substitute",
    "sum_reactions",
    "to_text",
    "walk",
]
