"""Replace each `rateOf(x)` by a rule that gives the derivative of x."""

from hybridmodels.expressions import Call, Expr, Name, Num, is_call, nodes, reduce_tree, to_text
from hybridmodels.expressions.builders import ZERO, add, div, mul, sub
from hybridmodels.formats.extra import unsupported

from .network import SbmlContents
from .operations import RATE_OF, TIME


def replace_rate_of(network: SbmlContents) -> None:
    wanted = [node.args[0] for node in nodes(*network.formulas()) if is_call(node, RATE_OF)]
    found: dict[Expr, Expr] = {}
    for target in dict.fromkeys(wanted):
        found[target] = rate = _rate(network, target)
        if not isinstance(rate, Num):
            found[target] = Name(name := network.fresh(f"{to_text(target)}_rate"))
            network.rules[name] = rate

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if is_call(node, RATE_OF):
            return found[args[0]]
        return Call(node.op, tuple(args)) if isinstance(node, Call) else node

    if found:
        network.rewrite(lambda expr: reduce_tree(expr, visit))


def _rate(network: SbmlContents, target: Expr) -> Expr:
    """For a concentration c = n / V, it is (dn/dt - c dV/dt) / V."""
    if not isinstance(target, Name) or target == TIME or network.formula_of(target.name):
        moving = {TIME.name, *network.rates, *network.algebraic, *network.reacting}
        if network.reads(target).isdisjoint(moving):
            return ZERO
        what = f"the rateOf {to_text(target)[:80]!r}, which a formula sets,"
        raise unsupported(network.source, what, "SBML forbids it too. Write the derivative out.")
    name = target.name
    if name in network.rates or name not in network.species:
        return network.rates.get(name, ZERO)
    terms = []
    for label, reaction in network.reactions.items():
        count = Num(float(reaction.change.get(name, 0)))
        terms.append(mul(add(count, network.computed.get(label, {}).get(name, ZERO)), Name(label)))
    species = network.species[name]
    of_amount, size = mul(species.factor, add(*terms)), Name(species.compartment)
    if species.is_amount:
        return of_amount
    return div(sub(of_amount, mul(target, _rate(network, size))), size)
