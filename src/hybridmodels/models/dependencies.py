"""Which inputs and constants a model reads, and which quantities it gives."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hybridmodels.data import DataError
from hybridmodels.data.dataset import listing
from hybridmodels.expressions import Expr, Name
from hybridmodels.solvers.solver import Solver


class Code(NamedTuple):
    """What users' own functions and modules computed when a model was bound to its data."""

    digest: str
    solver: Solver  # that they were given


class Dependencies(NamedTuple):
    quantities: tuple[str, ...]
    """What can be measured."""
    solving: frozenset[str]
    """The names on which the states depend."""
    measuring: Callable[[Expr], frozenset[str]]
    """Those on which an expression depends besides."""
    is_input: Callable[[str], bool]
    as_constants: frozenset[str] = frozenset()
    """The inputs that are read once for the whole experiment, and so cannot vary in time."""
    offered: tuple[str, ...] = ()
    """Every covariate that the user's functions may ask for, whether or not it matters."""
    code: Code | None = None
    """None if the model has none but this package's."""
    has_events: bool = False
    """Whether some solve has `when` statements."""
    has_algebraic: bool = False
    """Whether some solve has `solve` statements."""


def match(name: str, columns: Sequence[str], taken: Iterable[str]) -> str | None:
    """The data column that stands for a name of the model, or None.

    Another letter case counts if it is unique and is not one of the names that are `taken`.
    """
    if name in columns:
        return name
    folded, taken = name.casefold(), set(taken)
    alike = [c for c in columns if c.casefold() == folded and c not in taken]
    rivals = [n for n in taken if n.casefold() == folded and n != name and n not in columns]
    if alike and (len(alike) > 1 or rivals):
        raise DataError(
            f"It is unclear whether {listing(alike)} in the data means {listing([name, *rivals])}. "
            "Spell the column exactly as the model does."
        )
    return alike[0] if alike else None


def inputs_of(dependencies: Dependencies, quantities: Iterable[Expr | str]) -> list[str]:
    """The inputs that measuring these needs, beyond those that solving does."""
    found = [dependencies.measuring(Name(q) if isinstance(q, str) else q) for q in quantities]
    return sorted(filter(dependencies.is_input, frozenset().union(*found) - dependencies.solving))
