"""From reactions to the derivatives of their species."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

from hybridmodels.expressions import Expr, Name
from hybridmodels.expressions.builders import call, mul, power

from .declarations import Reaction


def mass_action(constant: str, species: Mapping[str, Fraction]) -> Expr:
    """The constant times each species to the power of its coefficient, with no factorial."""
    rate: Expr = Name(constant)
    for name, n in species.items():
        rate = mul(rate, power(Name(name), float(n)))
    return rate


def sum_reactions(reactions: Iterable[Reaction]) -> dict[str, Expr]:
    """The derivative of each species that some reaction changes."""
    rates: dict[str, Expr] = {}
    for reaction in reactions:
        for state, n in reaction.change.items():
            term = reaction.rate if abs(n) == 1 else call("*", float(abs(n)), reaction.rate)
            if state in rates:
                rates[state] = call("+" if n > 0 else "-", rates[state], term)
            else:
                rates[state] = term if n > 0 else call("neg", term)
    return rates
