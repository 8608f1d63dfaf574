"""Algebraic rules: which variable each determines, and its formula where the rule is linear."""

from collections.abc import Collection, Sequence

from hybridmodels.equations import ModelError
from hybridmodels.expressions import Expr, names, substitute

from .network import SbmlContents
from .operations import check_size, root_if_linear


def assign_variables(
    network: SbmlContents, rules: Sequence[Expr], varying: Collection[str]
) -> None:
    """Fill `network.algebraic`. `varying` are the names that are not declared constant.

    SBML does not say what a rule determines. It is one of the variables that nothing else does.
    If there are too many, those without a value are preferred, and then those that no file would
    leave undeclared by mere habit, as it might a compartment or a boundary species.
    """
    determined = {*network.states, *network.rules}
    free = [name for name in varying if name not in determined]
    boundary = [name for name, species in network.species.items() if not species.reacts]
    without_value = [name for name in free if network.values[name] is None]
    inner = [name for name in free if name not in (*network.compartments, *boundary)]
    direct, indirect = [set(names(x)) for x in rules], [network.reads(x) for x in rules]
    for reads in (direct, indirect):
        for candidates in (free, without_value, inner):
            options = [[name for name in candidates if name in own] for own in reads]
            if len(set().union(*options)) == len(rules) and (found := _matching(options)):
                network.algebraic = {name: rules[i] for name, i in found.items()}
                return
    unknown = [name for name in free if any(name in own for own in indirect)]
    raise ModelError(
        f"{network.source}: its {len(rules)} algebraic rules do not determine one variable each. "
        f"Those that nothing else sets are: {', '.join(unknown) or 'none'}. Declare constant "
        "exactly those that stay as they are."
    )


def _matching(options: Sequence[Sequence[str]]) -> dict[str, int] | None:
    """A rule for each name, from the names that each rule could determine, by Kuhn's method."""
    found: dict[str, int] = {}

    def place(rule: int, tried: set[str]) -> bool:
        for name in options[rule]:
            if name not in tried:
                tried.add(name)
                if name not in found or place(found[name], tried):
                    found[name] = rule
                    return True
        return False

    return found if all(place(rule, set()) for rule in range(len(options))) else None


def solve_linear(network: SbmlContents) -> None:
    """Make an assignment rule of each algebraic rule that is linear in its only unknown."""
    while solved := next(filter(None, (_solved(network, x) for x in network.algebraic)), None):
        name, network.rules[name] = solved
        del network.algebraic[name]


def _solved(network: SbmlContents, name: str) -> tuple[str, Expr] | None:
    rule = network.algebraic[name]
    if len(network.reads(rule) & network.algebraic.keys()) > 1:
        return None
    for _ in network.taken:  # write out what hides the unknown; a circle is refused later
        formulas = {n: x for n in names(rule) if n != name and (x := network.formula_of(n))}
        hiding = {n: x for n, x in formulas.items() if name in network.reads(x)}
        if not hiding:
            break
        rule = check_size(substitute(rule, hiding), network.source)
    formula = root_if_linear(rule, name)
    return (name, formula) if formula and name not in network.reads(formula) else None
