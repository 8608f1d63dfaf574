"""The statements of the language as they were read, before any is checked against another."""

from typing import NamedTuple

from hybridmodels.expressions import Expr

from .declarations import Algebraic, Distribution, Dose, Event

Side = tuple[tuple[str | None, str], ...]
"""One side of a reaction: each coefficient as it was written, if it was, with its species."""
Limits = tuple[Expr, Expr]
Assignments = tuple[tuple[str, Expr], ...]


class ReactionStatement(NamedTuple):
    """`2 A -> B : RATE`. Without a rate it follows mass action."""

    reactants: Side
    products: Side
    reversible: bool
    rate: Expr | None


class EquationStatement(NamedTuple):
    """`x' = VALUE`, with `order` primes."""

    name: str
    order: int
    value: Expr


class DefinitionStatement(NamedTuple):
    """`y = VALUE`"""

    name: str
    value: Expr


class StartStatement(NamedTuple):
    """`x(0) = VALUE`"""

    name: str
    value: Expr


class FitEntry(NamedTuple):
    """`k = START in [LOWER, UPPER] per COLUMN`"""

    name: str
    start: Expr | None = None
    limits: Limits | None = None
    per: str | None = None


class FitStatement(NamedTuple):
    constants: tuple[FitEntry, ...]


class RandomStatement(NamedTuple):
    """`random CL, V per COLUMN correlated`"""

    names: tuple[str, ...]
    per: str
    correlated: bool


class LearnEntry(NamedTuple):
    """`r(S, T) in [LOWER, UPPER] as polynomial(2, 3)`, or with `increasing in S` or `near F`.

    A form has the syntax of a distribution.
    """

    name: str
    inputs: tuple[str, ...]
    limits: Limits | None = None
    form: Distribution | None = None
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    near: Expr | None = None


class LearnStatement(NamedTuple):
    functions: tuple[LearnEntry, ...]


class NoiseStatement(NamedTuple):
    targets: tuple[str, ...]
    distribution: Distribution


class PriorStatement(NamedTuple):
    targets: tuple[str, ...]
    distribution: Distribution


class HoldStatement(NamedTuple):
    columns: tuple[str, ...]


class DiffusionStatement(NamedTuple):
    state: str
    value: Expr


class EquilibrateStatement(NamedTuple):
    """`equilibrate when CONDITION with CHANGES then RESETS`"""

    condition: Expr | None
    changes: Assignments
    resets: Assignments


Statement = (
    ReactionStatement
    | EquationStatement
    | DefinitionStatement
    | StartStatement
    | FitStatement
    | RandomStatement
    | LearnStatement
    | NoiseStatement
    | PriorStatement
    | Dose
    | Event
    | Algebraic
    | HoldStatement
    | DiffusionStatement
    | EquilibrateStatement
)
