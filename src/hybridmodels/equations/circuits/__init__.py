"""Circuits: atoms joined in sequence, in parallel and by feedback, typed by their wire counts."""

from .combinators import Atom, Parallel, Sequence, Term, Trace, parallel, rename, sequence, to_text
from .compiling import from_system
from .grammar import parser
from .reading import read_circuit, statements

__all__ = [
    "Atom",
    "Parallel",
    "Sequence",
    "Term",
    "Trace",
    "from_system",
    "parallel",
    "parser",
    "read_circuit",
    "rename",
    "sequence",
    "statements",
    "to_text",
]
