"""Symbolic derivatives of trees that are written out."""

import numpy as np

from hybridmodels.expressions import COMPARISONS, OPERATORS, Call, Expr, Name, reduce_tree
from hybridmodels.expressions.builders import ONE, ZERO, add, call, mul

from . import interval
from .custom import CustomOperator
from .rewriting import gap

# The derivative of a step: 0 wherever the gap in its condition stays clear of zero.
_STEP = CustomOperator.make(
    "step", lambda gap: 0.0, lambda gap: interval.ZERO.only((gap.lo > 0) | (gap.hi < 0))
)
# That of `floor`: 0 wherever its argument stays clear of the whole numbers.
_STAIR = CustomOperator.make(
    "stair", lambda x: 0.0, lambda x: interval.ZERO.only(np.floor(x.hi) < x.lo)
)


def derivative(expr: Expr, name: str) -> Expr:
    """d expr / d name. At a kink it is that of either side, and at a step it is undefined."""

    def visit(node: Expr, arg_derivatives: list[Expr]) -> Expr:
        """The derivative of a node by the chain rule, from those of its arguments."""
        if not isinstance(node, Call):
            return ONE if node == Name(name) else ZERO
        if all(d == ZERO for d in arg_derivatives):
            return ZERO
        if node.op in COMPARISONS:
            return call(_STEP, gap(node))
        if node.op == "floor":
            return call(_STAIR, *node.args)
        if isinstance(node.op, CustomOperator):
            partial = node.op.partial
            return add(
                *(mul(partial(node.args, i), d) for i, d in enumerate(arg_derivatives) if d != ZERO)
            )
        chain_rule = OPERATORS[node.op].derivative
        assert chain_rule is not None, f"{node.op} is not written out, or lacks a derivative"
        return chain_rule(node, *node.args, *arg_derivatives)

    return reduce_tree(expr, visit)
