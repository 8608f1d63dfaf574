"""Build, differentiate and run expression trees whose definitions are written out.

Such trees share their nodes, so they are only ever visited by `reduce_tree`. A number means the
decimal that it prints as: 0.1 is one tenth.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np

from hybridmodels.expressions import COMPARISONS, GAS_CONSTANT, Call, Expr, Name, Num, reduce_tree
from hybridmodels.expressions.arithmetic import apply

from . import interval
from .interval import Interval

ZERO, ONE = Num(0), Num(1)


class Operator(str):
    """An operation that the model language lacks, such as a network, with its own rules.

    Operators of the same name must be the same function.
    """

    number: Callable[..., float]
    enclose: Callable[..., Interval]
    slope: Callable[[Sequence[Expr], int], Expr]
    exact: Fraction | None = None

    @staticmethod
    def make(name: str, number: Any, enclose: Any, slope: Any = None) -> "Operator":
        op = Operator(name)
        op.number, op.enclose, op.slope = number, enclose, slope or (lambda args, i: UNKNOWN)
        return op


UNKNOWN = Call(Operator.make("unknown", lambda: math.nan, lambda: interval.UNDEFINED))
# The slope of a step: 0 wherever the gap in its condition stays clear of zero.
_STEP = Operator.make(
    "step", lambda gap: 0.0, lambda gap: interval.ZERO.only((gap.lo > 0) | (gap.hi < 0))
)


def decimal(value: float) -> Fraction:
    return Fraction(repr(float(value)))


def rational(value: Fraction | int) -> Expr:
    value = Fraction(value)
    near = interval.round_down(value) if abs(value) > 1e300 else float(value)
    if math.isfinite(near) and decimal(near) == value:
        return Num(near)
    name = f"{value.numerator:x}/{value.denominator:x}"
    op = Operator.make(name, lambda: near, lambda: interval.between(value, value))
    op.exact = value
    return Call(op)


def call(op: str, *args: Expr) -> Expr:
    return Call(op, args)


def add(*terms: Expr) -> Expr:
    return reduce(partial(call, "+"), [term for term in terms if term != ZERO] or [ZERO])


def neg(a: Expr) -> Expr:
    return a if a == ZERO else call("neg", a)


def sub(a: Expr, b: Expr) -> Expr:
    return a if b == ZERO else neg(b) if a == ZERO else call("-", a, b)


def mul(*factors: Expr) -> Expr:
    if ZERO in factors:
        return ZERO
    return reduce(partial(call, "*"), [factor for factor in factors if factor != ONE] or [ONE])


def div(a: Expr, b: Expr) -> Expr:
    return a if a == ZERO else call("/", a, b)


def combine(weights: Mapping[str, Fraction]) -> Expr:
    return add(*(mul(rational(weight), Name(name)) for name, weight in weights.items()))


def nodes(*expressions: Expr) -> list[Expr]:
    """Every node once, each after its arguments."""
    found: list[Expr] = []
    reduce_tree(Call("all", expressions), lambda node, _: found.append(node))
    return found[:-1]


def variables(*expressions: Expr) -> list[str]:
    return list(dict.fromkeys(n.name for n in nodes(*expressions) if isinstance(n, Name)))


def gap(comparison: Any) -> Expr:
    """What is positive where a comparison holds, and negative where it does not."""
    left, right = comparison.args
    return sub(left, right) if comparison.op[0] == ">" else sub(right, left)


def write_out(expr: Expr, meanings: Mapping[str, Expr]) -> Expr:
    """Replace names by their meanings, and the rarer functions by the commoner."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if not isinstance(node, Call):
            return meanings.get(node.name, node) if isinstance(node, Name) else node
        if node.op == "sqrt":
            return call("^", args[0], Num(0.5))
        if node.op == "log10":
            return call("/", call("log", args[0]), call("log", Num(10)))
        if node.op == "arrhenius":
            k, energy, temperature, reference = args
            change = sub(div(ONE, reference), div(ONE, temperature))
            return mul(k, call("exp", mul(div(energy, Num(GAS_CONSTANT)), change)))
        if all(a is b for a, b in zip(args, node.args)) and node.op != "if":
            return node
        return _guarded(*args) if node.op == "if" else Call(node.op, tuple(args))

    return reduce_tree(expr, visit)


def _guarded(condition: Any, *branches: Expr) -> Expr:
    """Tell a branch what its condition says, where it needs that: `if(S > 1, log(S), 0)`."""
    subject, limit = sorted(condition.args, key=lambda side: isinstance(side, Num))
    above = (condition.op[0] == ">") == (subject is condition.args[0])
    new = list(branches)
    for i, branch in enumerate(branches if isinstance(limit, Num) else ()):
        held = call("max" if above != bool(i) else "min", subject, limit)
        inside = {hash(node) for node in nodes(*delicate(branch, ("/", "log")))}
        if hash(subject) in inside and hash(held) not in inside:
            new[i] = swap(branch, subject, held)
    return call("if", condition, *new)


def delicate(expr: Expr, ops: Sequence[str]) -> list[Expr]:
    """The last arguments of these operations, such as denominators."""
    return [node.args[-1] for node in nodes(expr) if isinstance(node, Call) and node.op in ops]


def swap(expr: Expr, old: Expr, new: Expr) -> Expr:
    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node is old or (isinstance(old, Name) and node == old):
            return new
        if isinstance(node, Call) and any(a is not b for a, b in zip(args, node.args)):
            return Call(node.op, tuple(args))
        return node

    return reduce_tree(expr, visit)


def derivative(expr: Expr, name: str) -> Expr:
    """The slope, which at a kink is that of either side, and is undefined at a step."""

    def visit(node: Expr, slopes: list[Expr]) -> Expr:
        if not isinstance(node, Call):
            return ONE if node == Name(name) else ZERO
        if all(slope == ZERO for slope in slopes):
            return ZERO
        if node.op in COMPARISONS:
            return call(_STEP, gap(node))
        if node.op == "if":
            return add(slopes[0], call("if", node.args[0], *slopes[1:]))
        if node.op in ("min", "max"):
            return call("if", Call("<" if node.op == "min" else ">", node.args), *slopes)
        return add(*(mul(_partial(node, i), s) for i, s in enumerate(slopes) if s != ZERO))

    return reduce_tree(expr, visit)


def _partial(node: Call, i: int) -> Expr:
    if isinstance(node.op, Operator):
        return node.op.slope(node.args, i)
    a, b = node.args[0], node.args[-1]
    match node.op, i:
        case ("+", _) | ("-", 0):
            return ONE
        case ("-", _) | ("neg", _):
            return Num(-1)
        case "*", _:
            return node.args[1 - i]
        case "/", _:
            return neg(div(a, call("^", b, Num(2)))) if i else div(ONE, b)
        case "^", 0:
            less = rational(decimal(b.value) - 1) if isinstance(b, Num) else sub(b, ONE)
            return mul(b, call("^", a, less))
        case "^", _:
            return mul(node, call("log", a))
        case "exp", _:
            return node
        case "log", _:
            return div(ONE, a)
        case "sin", _:
            return call("cos", a)
        case "cos", _:
            return neg(call("sin", a))
        case "tan", _:
            return add(ONE, call("^", node, Num(2)))
        case "tanh", _:
            return sub(ONE, call("^", node, Num(2)))
        case _:  # abs
            return call("if", call(">", a, ZERO), ONE, Num(-1))


def numeric(
    expressions: Iterable[Expr], arguments: Sequence[str], values: Mapping[str, float]
) -> Callable[[Sequence[float]], np.ndarray]:
    """A function of `arguments` in plain floats. Other names take `values`."""
    expressions = list(expressions)
    memory, steps = [math.nan] * len(arguments), []
    places, moving = {name: i for i, name in enumerate(arguments)}, set(range(len(arguments)))
    quick = {"+": float.__add__, "-": float.__sub__, "*": float.__mul__}

    def visit(node: Expr, args: list[int]) -> Any:
        if isinstance(node, Name) and node.name in places:
            return places[node.name]
        if not isinstance(node, Call):
            memory.append(node.value if isinstance(node, Num) else float(values[node.name]))
            return len(memory) - 1
        if node.op == "all":
            return args
        op = node.op
        rule = op.number if isinstance(op, Operator) else quick.get(op, lambda *x: apply(op, x))
        if moving.isdisjoint(args):
            memory.append(float(rule(*(memory[i] for i in args))))
        else:
            moving.add(len(memory))
            steps.append((len(memory), rule, args))
            memory.append(math.nan)
        return len(memory) - 1

    outputs: Any = reduce_tree(Call("all", tuple(expressions)), visit)

    def run(given: Sequence[float]) -> np.ndarray:
        m = memory.copy()
        m[: len(arguments)] = map(float, given)
        for place, rule, args in steps:
            two = len(args) == 2
            m[place] = rule(m[args[0]], m[args[1]]) if two else rule(*[m[i] for i in args])
        return np.array([m[i] for i in outputs])

    return run
