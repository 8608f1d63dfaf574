"""Algebra with no notion of a model. Only the submodule `evaluate` imports JAX."""

from .arithmetic import GAS_CONSTANT, fold
from .printing import to_text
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
    "Call",
    "Expr",
    "Name",
    "Num",
    "fold",
    "names",
    "reduce_tree",
    "substitute",
    "to_text",
    "walk",
]
