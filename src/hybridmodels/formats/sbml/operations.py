"""The operations of MathML and of PEtab's formulas, in terms of the expression tree.

The tree has comparisons only inside `if`, so a truth value is written `if(a > b, 1, 0)`.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise

from hybridmodels.equations import ModelError
from hybridmodels.expressions import Call, Expr, Name, Num, reduce_tree
from hybridmodels.formats.extra import unsupported

ZERO, ONE, TIME = Num(0), Num(1), Name("t")
MAX_NODES = 20_000
_UNDEFINED = Call("/", (ZERO, ZERO))
_RESERVED = ("t", "time", "pi", "inf", "experiment")


def own_name(identifier: str) -> str:
    """An id that the language reserves gets one more `_`, and so do those it could become."""
    return f"{identifier}_" if identifier.rstrip("_") in _RESERVED else identifier


def call(op: str, *args: Expr) -> Expr:
    return Call(op, args)


def times(a: Expr, b: Expr) -> Expr:
    return b if a == ONE else a if b == ONE else call("*", a, b)


def over(a: Expr, b: Expr) -> Expr:
    """`a / b`, cancelled where `b` is a factor: a kinetic law often has its compartment."""
    factors, rest = [], a
    while isinstance(rest, Call) and rest.op == "*":
        rest, factor = rest.args
        factors.insert(0, factor)
    factors.insert(0, rest)
    if b not in factors:
        return a if b == ONE else call("/", a, b)
    factors.remove(b)
    return reduce(times, factors, ONE)


def choose(truth: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(truth, Num):
        return then if truth.value else otherwise
    if isinstance(truth, Call) and truth.op == "if":
        test, *branches = truth.args
        return call("if", test, *(choose(branch, then, otherwise) for branch in branches))
    return call("if", call(">", call("abs", truth), ZERO), then, otherwise)


def check_size(expr: Expr, place: str) -> Expr:
    """Functions that call functions can stand for more text than there is memory."""
    if reduce_tree(expr, lambda _, sizes: 1 + sum(sizes)) > MAX_NODES:
        raise ModelError(
            f"{place}: written out, the formula has more than {MAX_NODES:,} terms. Give parts of "
            "it names, with assignment rules."
        )
    return expr


def _not(a: Expr) -> Expr:
    return choose(a, ZERO, ONE)


def _and(a: Expr, b: Expr) -> Expr:
    return choose(a, b, ZERO)


def _compare(op: str) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: call("if", call(op, a, b), ONE, ZERO)


def _equal(a: Expr, b: Expr) -> Expr:
    return _and(_compare(">=")(a, b), _compare("<=")(a, b))


def _hyperbolic(sign: str) -> Callable[[Expr], Expr]:
    return lambda x: call("/", call(sign, call("exp", x), call("exp", call("neg", x))), Num(2))


def _inverse(name: str) -> Callable[[Expr], Expr]:
    return lambda x: call("/", ONE, _UNARY[name](x))


def _log(base: Expr, x: Expr) -> Expr:
    return call("log10", x) if base == Num(10) else call("/", call("log", x), call("log", base))


def _plain(op: str) -> Callable[..., Expr]:
    return lambda *args: Call(op, args)


_CONSTANTS = {"true": ONE, "false": ZERO, "pi": Call("pi"), "exponentiale": Num(math.e)}
_UNARY: dict[str, Callable[[Expr], Expr]] = {
    **{op: _plain(op) for op in ("exp", "log10", "sqrt", "sin", "cos", "tan", "tanh", "abs")},
    **{"sec": _inverse("cos"), "csc": _inverse("sin"), "cot": _inverse("tan")},
    **{"sech": _inverse("cosh"), "csch": _inverse("sinh"), "coth": _inverse("tanh")},
    **{"sinh": _hyperbolic("-"), "cosh": _hyperbolic("+"), "ln": _plain("log"), "not": _not},
    "minus": lambda x: Num(-x.value) if isinstance(x, Num) else call("neg", x),
    "log2": lambda x: _log(Num(2), x),
}
_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    **{"minus": _plain("-"), "divide": _plain("/"), "power": _plain("^"), "log": _log},
    "root": lambda n, x: call("sqrt", x) if n == Num(2) else call("^", x, call("/", ONE, n)),
    "neq": lambda a, b: _not(_equal(a, b)),
    "implies": lambda a, b: choose(a, b, ONE),
}
# Each with its value for no arguments.
_FOLDS: dict[str, tuple[Callable[[Expr, Expr], Expr], Expr]] = {
    **{"plus": (_plain("+"), ZERO), "times": (_plain("*"), ONE), "and": (_and, ONE)},
    **{"min": (_plain("min"), _UNDEFINED), "max": (_plain("max"), _UNDEFINED)},
    "or": (lambda a, b: choose(a, ONE, b), ZERO),
    "xor": (lambda a, b: choose(a, _not(b), b), ZERO),
}
_CHAINS = {"lt": _compare("<"), "leq": _compare("<="), "gt": _compare(">"), "geq": _compare(">=")}
_CHAINS["eq"] = _equal


def operation(name: str, args: Sequence[Expr], place: str) -> Expr:
    """The operation with this name in MathML."""
    if name in ("and", "or", "xor", "implies"):  # any number but 0 is true, and true is 1
        args = [choose(arg, ONE, ZERO) for arg in args]
    if name in _CONSTANTS and not args:
        return _CONSTANTS[name]
    if name in _UNARY and len(args) == 1:
        return _UNARY[name](*args)
    if name in _BINARY and len(args) == 2:
        return _BINARY[name](*args)
    if name in _CHAINS and len(args) > 1:
        return operation("and", [_CHAINS[name](a, b) for a, b in pairwise(args)], place)
    if name in _FOLDS:
        join, empty = _FOLDS[name]
        if name in ("and", "or", "xor"):  # each joins copies, so the size can double
            return reduce(lambda a, b: check_size(join(a, b), place), args or [empty])
        return reduce(join, args or [empty])
    if name == "piecewise":
        found = args[-1] if len(args) % 2 else _UNDEFINED
        for value, truth in reversed(list(zip(args[::2], args[1::2]))):
            found = choose(check_size(truth, place), value, found)
        return found
    if name in (*_UNARY, *_BINARY, *_CHAINS):
        raise ModelError(
            f"{place}: {name!r} cannot take {len(args)} arguments. Correct the formula."
        )
    raise unsupported(place, f"the function {name!r}", "Write the formula without it.")
