"""Algebra with no notion of a model. Only `evaluate` imports JAX, and `vectorising` NumPy."""

from .arithmetic import fold
from .operators import COMPARISONS, FUNCTIONS, GAS_CONSTANT, OPERATORS
from .printing import to_text
from .tree import (
    Call,
    Expr,
    Name,
    Num,
    is_call,
    names,
    nodes,
    reduce_tree,
    reduce_trees,
    substitute,
    walk,
    written_size,
)

__all__ = [
    "COMPARISONS",
    "FUNCTIONS",
    "GAS_CONSTANT",
    "OPERATORS",
    "Call",
    "Expr",
    "Name",
    "Num",
    "fold",
    "is_call",
    "names",
    "nodes",
    "reduce_tree",
    "reduce_trees",
    "substitute",
    "to_text",
    "walk",
    "written_size",
]
