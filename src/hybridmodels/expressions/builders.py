"""Build trees. All but `call` leave out what changes nothing, such as `+ 0` and `* 1`."""

from collections.abc import Callable
from functools import partial, reduce

from .tree import Call, Expr, Num, is_call

ZERO, ONE = Num(0), Num(1)


def call(op: str, *args: Expr | float) -> Call:
    """The operator applied to exactly these arguments."""
    return Call(op, tuple(arg if isinstance(arg, Expr) else Num(arg) for arg in args))


def add(*terms: Expr) -> Expr:
    kept = [term for term in terms if term != ZERO]
    return reduce(partial(call, "+"), kept) if kept else ZERO


def neg(a: Expr) -> Expr:
    return a if a == ZERO else call("neg", a)


def sub(a: Expr, b: Expr) -> Expr:
    if b == ZERO:
        return a
    return neg(b) if a == ZERO else call("-", a, b)


def mul(*factors: Expr) -> Expr:
    """The product, which is 0 if a factor is, even where another is undefined."""
    if ZERO in factors:
        return ZERO
    kept = [factor for factor in factors if factor != ONE]
    return reduce(partial(call, "*"), kept) if kept else ONE


def div(a: Expr, b: Expr) -> Expr:
    """`a / b`, which is 0 if `a` is, even where `b` is 0 too."""
    return a if a == ZERO else call("/", a, b)


def power(base: Expr, exponent: float) -> Expr:
    """`base^exponent`, or `1 / base^-exponent` for a negative exponent."""
    if exponent < 0:
        return call("/", ONE, power(base, -exponent))
    return base if exponent == 1 else call("^", base, exponent)


def minus(a: Expr) -> Expr:
    """`-a` as the parser reads it: the sign of a number is part of the number."""
    return Num(-a.value) if isinstance(a, Num) else call("neg", a)


def cancel(a: Expr, b: Expr) -> Expr:
    """`a / b`, without the division where `b` is a factor of `a`: `V * k * x / V` is `k * x`."""
    factors: list[Expr] = []
    rest = a
    while is_call(rest, "*"):
        rest, last = rest.args
        factors.insert(0, last)
    factors.insert(0, rest)
    if b not in factors:
        return a if b == ONE else call("/", a, b)
    factors.remove(b)
    return mul(*factors)


def append_factor(product: Expr, factor: Expr) -> Expr:
    """`product * factor`, arranged as one would write it.

    That is `k * x / (K + x)`, not `k * x * (1 / (K + x))`, and `arrhenius(k, ...) * x`, not
    `k * x * arrhenius(1, ...)`.
    """
    if is_call(factor, "*", "/"):
        first, last = factor.args
        return call(factor.op, append_factor(product, first), last)
    if is_call(factor, "arrhenius") and factor.args[0] == ONE:
        others = factor.args[1:]
        return map_first_factor(product, lambda k: call("arrhenius", k, *others))
    return product if factor == ONE else call("*", product, factor)


def map_first_factor(product: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` to the leftmost factor: `k * x / y` becomes `change(k) * x / y`."""
    if is_call(product, "*", "/"):
        first, last = product.args
        return call(product.op, map_first_factor(first, change), last)
    return change(product)
