"""The sign of an expression of a text model, as far as its form shows."""

from collections.abc import Collection

from hybridmodels.equations import System
from hybridmodels.expressions import Expr, Name, Num, reduce_tree


def is_nonnegative(system: System, expr: Expr, amounts: Collection[str] = ()) -> bool:
    """Whether its form alone keeps an expression from being negative, if the `amounts` are not."""
    known = {name: c.lower >= 0 for name, c in (system.constants | system.learned).items()}
    known |= dict.fromkeys(amounts, True)

    def visit(node: Expr, args: list[bool]) -> bool:
        """Whether `node` cannot be negative, given the same of each of its arguments."""
        if isinstance(node, Num):
            return node.value >= 0
        if isinstance(node, Name):
            return known.get(node.name, False)
        if node.op == "log":
            return isinstance(node.args[0], Num) and node.args[0].value >= 1
        if node.op in ("^", "arrhenius", "value_at", "peak", "area"):
            return args[0]
        always = node.op in ("exp", "sqrt", "abs", "pi", "time_when")
        return always or (node.op in ("+", "*", "/") and all(args))

    for name, definition in system.definitions.items():
        known[name] = system.fixed.get(name, -1) >= 0 or reduce_tree(definition, visit)
    return reduce_tree(expr, visit)
