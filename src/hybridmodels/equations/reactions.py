"""From reactions to the derivatives of their species."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

from hybridmodels.expressions import Call, Expr, Name, Num

from .declarations import Reaction


def mass_action(constant: str, species: Mapping[str, Fraction]) -> Expr:
    """The constant times each species to the power of its coefficient, with no factorial."""
    rate: Expr = Name(constant)
    for name, n in species.items():
        rate = Call("*", (rate, Name(name) if n == 1 else Call("^", (Name(name), Num(float(n))))))
    return rate


def sum_reactions(reactions: Iterable[Reaction]) -> dict[str, Expr]:
    """The derivative of each species that some reaction changes."""
    rates: dict[str, Expr] = {}
    for reaction in reactions:
        for state, n in reaction.change.items():
            term = reaction.rate if abs(n) == 1 else Call("*", (Num(float(abs(n))), reaction.rate))
            if state in rates:
                rates[state] = Call("+" if n > 0 else "-", (rates[state], term))
            else:
                rates[state] = term if n > 0 else Call("neg", (term,))
    return rates
