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
    names,
    reduce_tree,
    written_size,
)
from hybridmodels.expressions.arithmetic import apply
from hybridmodels.expressions.builders import ONE, ZERO, add, call, div, minus, mul, neg, sub
from hybridmodels.formats.extra import unsupported

TIME, INFINITY, UNDEFINED = Name("t"), Num(math.inf), Call("/", (ZERO, ZERO))
RATE_OF = "rateOf"
"""The operator of a call that stands in a tree only until the whole model is read."""
MAX_NODES = 20_000
_RESERVED = ("t", "time", "pi", "inf", "experiment", "all")
_HALF = Num(0.5)
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680


def own_name(identifier: str) -> str:
    """An id that the language reserves gets one more `_`, and so do those it could become."""
    return f"{identifier}_" if identifier.rstrip("_") in _RESERVED else identifier


def is_number(value: Expr | None) -> bool:
    """Whether it is a plain, finite number."""
    return isinstance(value, Num) and math.isfinite(value.value)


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


def holds(op: str, a: Expr, b: Expr) -> Expr:
    """The truth of a comparison, as 1 or 0."""
    if isinstance(a, Num) and isinstance(b, Num):
        return Num(apply(op, [a.value, b.value]))
    return call("if", call(op, a, b), ONE, ZERO)


def is_set(flag: Expr) -> Expr:
    """The truth of a value that is 0 or 1, with a threshold that is clear of both."""
    return holds(">", flag, _HALF)


def _equal(a: Expr, b: Expr) -> Expr:
    return _and(holds(">=", a, b), holds("<=", a, b))


def time_of(comparison: Expr) -> Expr | None:
    """T, if this compares the time with it."""
    if not (is_call(comparison, *COMPARISONS) and TIME in comparison.args):
        return None
    return comparison.args[comparison.args[0] == TIME]


def instant(truth: Expr) -> Expr | None:
    """T, if this is the truth of `time == T`."""
    if not (is_call(truth, "if") and is_call(test := truth.args[0], ">=")):
        return None
    return time_of(test) if truth == _equal(*test.args) else None


def root_if_linear(expr: Expr, name: str) -> Expr | None:
    """The value of `name` at which `expr` is 0, if it has the form `a * name + b`."""

    def visit(node: Expr, args: list[tuple[Expr, Expr] | None]) -> tuple[Expr, Expr] | None:
        """a and b."""
        parts = [each for each in args if each]
        if len(parts) < len(args):
            return None
        if all(a == ZERO for a, _ in parts):
            return (ONE, ZERO) if node == Name(name) else (ZERO, node)
        (a, b), (c, d) = parts[0], parts[-1]
        if is_call(node, "neg"):
            return _negated(a), _negated(b)
        if is_call(node, "+", "-"):
            join = add if node.op == "+" else sub
            return join(a, c), join(b, d)
        if is_call(node, "*") and ZERO in (a, c):
            return add(mul(a, d), mul(b, c)), mul(b, d)
        return (div(a, d), div(b, d)) if is_call(node, "/") and c == ZERO else None

    found = reduce_tree(expr, visit) if name in names(expr) else None
    if found is None or found[0] == ZERO:
        return None
    a, b = found if is_call(found[0], "neg") else map(_negated, found)  # the root is b / -a
    return b if _negated(a) == ONE else div(b, _negated(a))


def _negated(a: Expr) -> Expr:
    return a.args[0] if is_call(a, "neg") else neg(a)


def _hyperbolic(sign: str) -> Callable[[Expr], Expr]:
    """(exp(x) - exp(-x)) / 2 for the sign `-`, and the same with `+`."""
    return lambda x: call("/", call(sign, call("exp", x), call("exp", call("neg", x))), Num(2))


def _reciprocal(name: str) -> Callable[[Expr], Expr]:
    return lambda x: call("/", ONE, _UNARY[name](x))


def _log(base: Expr, x: Expr) -> Expr:
    return call("log10", x) if base == Num(10) else call("/", call("log", x), call("log", base))


def _of_reciprocal(name: str) -> Callable[[Expr], Expr]:
    return lambda x: _UNARY[name](call("/", ONE, x))


def _odd(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """The function with f(-x) = -f(x) that is this one from 0 up."""
    return lambda x: choose(holds("<", x, ZERO), call("neg", function(minus(x))), function(x))


def _root(degree: Expr, x: Expr) -> Expr:
    """One of odd degree is real for a negative x too."""
    if degree == Num(2):
        return call("sqrt", x)

    def power(x: Expr) -> Expr:
        return call("^", x, call("/", ONE, degree))

    if isinstance(degree, Num):
        return _odd(power)(x) if degree.value % 2 == 1 else power(x)
    return choose(_equal(call("abs", _remainder(degree, Num(2))), ONE), _odd(power)(x), power(x))


def _quotient(a: Expr, b: Expr) -> Expr:
    """Rounded towards 0."""
    return _odd(partial(call, "floor"))(call("/", a, b))


def _remainder(a: Expr, b: Expr) -> Expr:
    return call("-", a, call("*", b, _quotient(a, b)))


def _factorial(x: Expr) -> Expr:
    """Of the whole part n, by Stirling's series. Rounded, it is exact up to 15!, and else to 1e-13.

    n! = sqrt(2 pi n) (n / e)^n exp(1 / (12 n) - 1 / (360 n^3) + ...)
    """
    if isinstance(x, Num) and 0 <= x.value <= 170:
        return Num(math.factorial(int(x.value)))
    n = call("max", call("floor", x), ONE)
    series = add(*(div(Num(c), call("^", n, 2 * i + 1)) for i, c in enumerate(_STIRLING)))
    logarithm = add(sub(mul(add(n, _HALF), call("log", n)), n), series)
    return call("floor", add(mul(Num(math.sqrt(math.tau)), call("exp", logarithm)), _HALF))


def _up_to(least: Expr, most: Expr, value: Expr) -> Expr:
    """`value` where least <= most. A root of less than 0 would hide that it is undefined."""
    return choose(holds("<=", least, most), value, UNDEFINED)


def _arcsin(x: Expr) -> Expr:
    cosine = call("sqrt", sub(ONE, call("^", x, 2)))
    return _up_to(call("abs", x), ONE, mul(Num(2), call("atan", div(x, add(ONE, cosine)))))


def _area(sign: str) -> Callable[[Expr], Expr]:
    """log(x + sqrt(x^2 + 1)) for the sign `+`, and the same with `-`."""
    return lambda x: call("log", add(x, call("sqrt", call(sign, call("^", x, 2), ONE))))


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
    "arcsin": _arcsin,
    "arccos": lambda x: sub(div(call("pi"), Num(2)), _arcsin(x)),
    "arcsinh": _odd(_area("+")),
    "arccosh": lambda x: _up_to(ONE, x, _area("-")(x)),
    "arctanh": lambda x: mul(_HALF, call("log", call("/", add(ONE, x), sub(ONE, x)))),
    "arcsec": _of_reciprocal("arccos"),
    "arccsc": _of_reciprocal("arcsin"),
    "arccot": _of_reciprocal("arctan"),
    "arcsech": _of_reciprocal("arccosh"),
    "arccsch": _of_reciprocal("arcsinh"),
    "arccoth": _of_reciprocal("arctanh"),
    "ceiling": lambda x: call("neg", call("floor", minus(x))),
    "factorial": _factorial,
    "not": _not,
    "sign": lambda x: sub(holds(">", x, ZERO), holds("<", x, ZERO)),  # from here on, PEtab's
    "log2": partial(_log, Num(2)),
    "log10": partial(call, "log10"),
    "sqrt": partial(call, "sqrt"),
    **_shared(1),
    "minus": minus,
}
_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    **_shared(2),
    "log": _log,
    "root": _root,
    "quotient": _quotient,
    "rem": _remainder,
    "neq": lambda a, b: _not(_equal(a, b)),
    "implies": lambda a, b: choose(a, b, ONE),
}
# These take any number of arguments. Each comes with its value for none.
_FOLDS: dict[str, tuple[Callable[[Expr, Expr], Expr], Expr]] = {
    "plus": (_BINARY["plus"], ZERO),
    "times": (_BINARY["times"], ONE),
    "min": (_BINARY["min"], UNDEFINED),
    "max": (_BINARY["max"], UNDEFINED),
    "and": (_and, ONE),
    "or": (lambda a, b: choose(a, ONE, b), ZERO),
    "xor": (lambda a, b: choose(a, _not(b), b), ZERO),
}
# These hold between each argument and the next.
_CHAINS = {OPERATORS[op].mathml: partial(holds, op) for op in COMPARISONS} | {"eq": _equal}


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
        found = args[-1] if len(args) % 2 else UNDEFINED
        for value, truth in reversed(list(zip(args[::2], args[1::2]))):
            found = choose(check_size(truth, place), value, found)
        return found
    if name in (*_UNARY, *_BINARY, *_CHAINS):
        raise ModelError(
            f"{place}: {name!r} cannot take {len(args)} arguments. Correct the formula."
        )
    raise unsupported(place, f"the function {name!r}", "Write the formula without it.")
