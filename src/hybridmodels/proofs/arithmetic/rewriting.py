"""Rewrite trees for proofs: definitions written out, and only primitive operators left.

Such trees share their nodes, so they are never visited by `walk`. A number in them means the
decimal that it prints as: 0.1 is one tenth.
"""

from collections.abc import Iterable, Mapping

from hybridmodels.expressions import OPERATORS, Call, Expr, Name, Num, is_call, nodes, reduce_tree
from hybridmodels.expressions.builders import call, sub
from hybridmodels.expressions.operators import primitive_call


def gap(comparison: Expr) -> Expr:
    """The difference of a comparison's sides: positive where it holds, negative where it fails."""
    assert isinstance(comparison, Call)
    left, right = comparison.args
    return sub(left, right) if is_call(comparison, ">", ">=") else sub(right, left)


def write_out(expr: Expr, meanings: Mapping[str, Expr]) -> Expr:
    """Replace the names in `meanings` by their trees, and composite operators by primitives."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        """A node with its rewritten `args`. One that is unchanged is kept, so it stays shared."""
        if isinstance(node, Name):
            return meanings.get(node.name, node)
        if isinstance(node, Num):
            return node
        if node.op == "if":
            return _clamped_if(*args)
        is_composite = node.op in OPERATORS and OPERATORS[node.op].definition is not None
        if not is_composite and all(new is old for new, old in zip(args, node.args)):
            return node
        return primitive_call(node.op, args)

    return reduce_tree(expr, visit)


def _clamped_if(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """An equal `if` whose branches stay defined where they are not taken.

    Intervals enclose both branches over the whole box, so `if(S > 1, log(S), 0)` becomes
    `if(S > 1, log(max(S, 1)), 0)`.
    """
    assert isinstance(condition, Call)
    subject, limit = sorted(condition.args, key=lambda side: isinstance(side, Num))
    if not isinstance(limit, Num):
        return call("if", condition, then, otherwise)

    def clamped(branch: Expr, op: str) -> Expr:
        """Replace the subject by op(subject, limit), if it is in a denominator or a log."""
        limited = call(op, subject, limit)
        at_risk = {hash(node) for node in nodes(*last_arguments([branch], "/", "log"))}
        if hash(subject) in at_risk and hash(limited) not in at_risk:
            return swap(branch, subject, limited)
        return branch

    holds_above = is_call(condition, ">", ">=") == (subject is condition.args[0])
    first, second = ("max", "min") if holds_above else ("min", "max")
    return call("if", condition, clamped(then, first), clamped(otherwise, second))


def last_arguments(expressions: Iterable[Expr], *ops: str) -> list[Expr]:
    """The last argument of each call of these operators, such as each denominator."""
    return [node.args[-1] for node in nodes(*expressions) if is_call(node, *ops)]


def swap(expr: Expr, old: Expr, new: Expr) -> Expr:
    """Replace the very node `old`, or every name that equals it, by `new`."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        """`new` for the node sought. Any other is rebuilt only if one of its `args` changed."""
        if node is old or (isinstance(old, Name) and node == old):
            return new
        if isinstance(node, Call) and any(a is not b for a, b in zip(args, node.args)):
            return Call(node.op, tuple(args))
        return node

    return reduce_tree(expr, visit)
