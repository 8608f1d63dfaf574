"""The operations of MathML and of PEtab's formulas, in terms of the expression tree.

The tree has comparisons only inside `if`, so a truth value is written `if(a > b, 1, 0)`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise

from hybridmodels.equations import ModelError
from hybridmodels.expressions import (
    COMPARISONS,
    OPERATORS,
    Call,
    Expr,
    Name,
    Num,
    is_call,
    written_size,
)
from hybridmodels.expressions.builders import ONE, ZERO, call, minus
from hybridmodels.formats.extra import unsupported

TIME = Name("t")
MAX_NODES = 20_000
_UNDEFINED = Call("/", (ZERO, ZERO))
_RESERVED = ("t", "time", "pi", "inf", "experiment")


def own_name(identifier: str) -> str:
    """An id that the language reserves gets one more `_`, and so do those it could become."""
    return f"{identifier}_" if identifier.rstrip("_") in _RESERVED else identifier


def choose(truth: Expr, then: Expr, otherwise: Expr) -> Expr:
    """`then` where `truth` is not 0, and else `otherwise`, with comparisons only in conditions."""
    if isinstance(truth, Num):
        return then if truth.value else otherwise
    if is_call(truth, "if"):
        test, *branches = truth.args
        return call("if", test, *(choose(branch, then, otherwise) for branch in branches))
    return call("if", call(">", call("abs", truth), ZERO), then, otherwise)


def check_size(expr: Expr, place: str) -> Expr:
    """Return `expr`, or refuse it if it is too long when written out.

    Functions that call functions can stand for more text than there is memory.
    """
    if written_size(expr) > MAX_NODES:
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
    """The comparison as a function whose value is 1 or 0."""
    return lambda a, b: call("if", call(op, a, b), ONE, ZERO)


def _equal(a: Expr, b: Expr) -> Expr:
    return _and(_compare(">=")(a, b), _compare("<=")(a, b))


def _hyperbolic(sign: str) -> Callable[[Expr], Expr]:
    """(exp(x) - exp(-x)) / 2 for the sign `-`, and the same with `+`."""
    return lambda x: call("/", call(sign, call("exp", x), call("exp", call("neg", x))), Num(2))


def _reciprocal(name: str) -> Callable[[Expr], Expr]:
    return lambda x: call("/", ONE, _UNARY[name](x))


def _log(base: Expr, x: Expr) -> Expr:
    return call("log10", x) if base == Num(10) else call("/", call("log", x), call("log", base))


def _root(degree: Expr, x: Expr) -> Expr:
    return call("sqrt", x) if degree == Num(2) else call("^", x, call("/", ONE, degree))


def _shared(arity: int) -> dict[str, Callable[..., Expr]]:
    """The operators with this many arguments that MathML has too, by their names there.

    Its `log` and `root` take a base and a degree, and its comparisons give truth values.
    """
    return {
        entry.mathml: partial(call, op)
        for op, entry in OPERATORS.items()
        if entry.mathml and entry.arity == arity
        if entry.mathml not in ("log", "root") and op not in COMPARISONS
    }


_CONSTANTS = {"true": ONE, "false": ZERO, "pi": call("pi"), "exponentiale": Num(math.e)}
_UNARY: dict[str, Callable[[Expr], Expr]] = {
    "sec": _reciprocal("cos"),
    "csc": _reciprocal("sin"),
    "cot": _reciprocal("tan"),
    "sech": _reciprocal("cosh"),
    "csch": _reciprocal("sinh"),
    "coth": _reciprocal("tanh"),
    "sinh": _hyperbolic("-"),
    "cosh": _hyperbolic("+"),
    "not": _not,
    "log2": partial(_log, Num(2)),  # this and the next two are PEtab's
    "log10": partial(call, "log10"),
    "sqrt": partial(call, "sqrt"),
    **_shared(1),
    "minus": minus,
}
_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    **_shared(2),
    "log": _log,
    "root": _root,
    "neq": lambda a, b: _not(_equal(a, b)),
    "implies": lambda a, b: choose(a, b, ONE),
}
# These take any number of arguments. Each comes with its value for none.
_FOLDS: dict[str, tuple[Callable[[Expr, Expr], Expr], Expr]] = {
    "plus": (_BINARY["plus"], ZERO),
    "times": (_BINARY["times"], ONE),
    "min": (_BINARY["min"], _UNDEFINED),
    "max": (_BINARY["max"], _UNDEFINED),
    "and": (_and, ONE),
    "or": (lambda a, b: choose(a, ONE, b), ZERO),
    "xor": (lambda a, b: choose(a, _not(b), b), ZERO),
}
# These hold between each argument and the next.
_CHAINS = {OPERATORS[op].mathml: _compare(op) for op in COMPARISONS} | {"eq": _equal}


def operation(name: str, args: Sequence[Expr], place: str) -> Expr:
    """The tree for MathML's operation `name` on these arguments. `place` is for errors."""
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
