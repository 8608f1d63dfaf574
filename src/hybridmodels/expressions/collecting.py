"""Collect like terms, in exact decimal arithmetic: (0.97 * C - C) / 0.1 is -0.3 * C."""

import math
from collections import Counter
from fractions import Fraction
from functools import reduce

from .arithmetic import fold
from .tree import Call, Expr, Num, reduce_tree

_MOST_TERMS = 8  # a product is multiplied out only if it stays this short
_Sum = dict[frozenset[tuple[Expr, int]], Fraction]  # factors with their powers -> coefficient
_ONE: frozenset[tuple[Expr, int]] = frozenset()


def collect(expr: Expr) -> Expr:
    seen: dict[Expr, int] = {}  # factors are written in the order in which they came

    def factor(node: Expr) -> _Sum:
        value = fold(node)
        if value is not None and math.isfinite(value):
            return {_ONE: Fraction(repr(value))} if value else {}
        seen.setdefault(node, len(seen))
        return {frozenset({(node, 1)}): Fraction(1)}

    def written(terms: _Sum) -> Expr:
        total: Expr | None = None
        for powers, coefficient in terms.items():
            ordered = sorted(powers, key=lambda pair: seen[pair[0]])
            factors = [x if n == 1 else Call("^", (x, Num(n))) for x, n in ordered]
            number = float(coefficient if total is None else abs(coefficient))
            if number == -1 and factors:
                factors[0] = Call("neg", (factors[0],))
            elif number != 1 or not factors:
                factors.insert(0, Num(number))
            term = reduce(lambda a, b: Call("*", (a, b)), factors)
            total = term if total is None else Call("+" if coefficient > 0 else "-", (total, term))
        return Num(0) if total is None else total

    def visit(node: Expr, args: list[_Sum]) -> _Sum:
        if not isinstance(node, Call):
            return factor(node)
        if node.op in ("+", "-"):
            return _add(args[0], _times(args[1], {_ONE: Fraction(1 if node.op == "+" else -1)}))
        if node.op == "neg":
            return _times(args[0], {_ONE: Fraction(-1)})
        if node.op == "*":
            first, second = map(len, args)
            if first * second <= _MOST_TERMS or [_ONE] in map(list, args):
                return _times(*args)
        if node.op == "/" and list(args[1]) == [_ONE]:
            return _times(args[0], {_ONE: 1 / args[1][_ONE]})
        call = Call(node.op, tuple(map(written, args)))
        if node.op[0] in "<>":  # a comparison has to stay one
            seen.setdefault(call, len(seen))
            return {frozenset({(call, 1)}): Fraction(1)}
        return factor(call)

    return written(reduce_tree(expr, visit))


def _add(first: _Sum, second: _Sum) -> _Sum:
    return {key: n for key in first | second if (n := first.get(key, 0) + second.get(key, 0))}  # pyright: ignore[reportReturnType]


def _times(first: _Sum, second: _Sum) -> _Sum:
    product: _Sum = {}
    for a, m in first.items():
        row = {
            frozenset((Counter(dict(a)) + Counter(dict(b))).items()): m * n
            for b, n in second.items()
        }
        product = _add(product, row)
    return product
