"""Exact polynomials, in which whatever is not polynomial stands as a variable of its own."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from hashlib import blake2b

from hybridmodels.expressions import Call, Expr, Name, Num, reduce_tree

from .trees import ONE, Operator, add, call, decimal, mul, rational

Monomial = tuple[str, ...]  # sorted, with a name for each power
_MOST_TERMS, _HIGHEST_DEGREE, _MOST_BITS = 4000, 24, 20_000


class Subexpression(str):
    """A variable that stands for an expression. Its name is a digest of what that means."""

    expr: Call
    args: list[Polynomial]


class TooLarge(ArithmeticError):
    """Multiplying out would take too long."""


class Polynomial(dict[Monomial, Fraction]):
    """The nonzero coefficient of each monomial."""

    @staticmethod
    def of(terms: Iterable[tuple[Monomial, Fraction]]) -> Polynomial:
        total: dict[Monomial, Fraction] = {}
        for monomial, c in terms:
            total[monomial] = total[monomial] + c if monomial in total else c
        return Polynomial({monomial: c for monomial, c in total.items() if c})

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of([*self.items(), *other.items()])

    def __neg__(self) -> Polynomial:
        return Polynomial({monomial: -c for monomial, c in self.items()})

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        if (
            len(self) * len(other) > _MOST_TERMS
            or self.degree + other.degree > _HIGHEST_DEGREE
            or self._bits() + other._bits() > _MOST_BITS
        ):
            raise TooLarge
        return Polynomial.of(
            (tuple(sorted(m + n)), a * b) for m, a in self.items() for n, b in other.items()
        )

    def __pow__(self, n: int) -> Polynomial:
        result = constant(1)
        for _ in range(n):
            result = result * self
        return result

    def _bits(self) -> int:
        return max(
            (abs(c.numerator) + c.denominator for c in self.values()), default=0
        ).bit_length()

    @property
    def degree(self) -> int:
        return max(map(len, self), default=0)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for monomial in self for name in monomial))

    @property
    def number(self) -> Fraction | None:
        return None if self.degree else self.get((), Fraction(0))

    def replace(self, new: Mapping[str, Polynomial]) -> Polynomial:
        terms = []
        for monomial, c in self.items():
            term = Polynomial({tuple(name for name in monomial if name not in new): c})
            for name in monomial:
                term = term * new[name] if name in new else term
            terms += term.items()
        return Polynomial.of(terms)

    def ratio(self, other: Polynomial) -> Fraction | None:
        """The number c for which this is c * other, if there is one."""
        ratios = {c / other[m] for m, c in self.items()} if self.keys() == other.keys() else ()
        return next(iter(ratios)) if len(ratios) == 1 else None

    def tree(self) -> Expr:
        def factor(name: str, n: int) -> Expr:
            base = name.expr if isinstance(name, Subexpression) else Name(name)
            return base if n == 1 else call("^", base, Num(n))

        return add(
            *(
                mul(rational(c), *(factor(name, m.count(name)) for name in dict.fromkeys(m)))
                for m, c in self.items()
            )
        )


def constant(value: Fraction | int) -> Polynomial:
    return Polynomial({(): Fraction(value)} if value else {})


def variable(name: str) -> Polynomial:
    return Polynomial({(name,): Fraction(1)})


def quotient(a: Monomial, b: Monomial) -> Monomial | None:
    rest = list(a)
    for name in b:
        if name not in rest:
            return None
        rest.remove(name)
    return tuple(rest)


def _atom(node: Call, args: list[Polynomial]) -> Polynomial:
    terms = [sorted((m, hex(c.numerator), hex(c.denominator)) for m, c in a.items()) for a in args]
    name = Subexpression("#" + blake2b(repr((node.op, terms)).encode(), digest_size=16).hexdigest())
    name.expr, name.args = node, args
    return variable(name)


def _operate(node: Call, args: list[Polynomial]) -> Polynomial:
    numbers = [arg.number for arg in args]
    match node.op:
        case "+":
            return args[0] + args[1]
        case "-":
            return args[0] - args[1]
        case "neg":
            return -args[0]
        case "*":
            return args[0] * args[1]
        case "/":
            return args[0] * _inverse(node.args[1], args[1])
        case "^" if (n := numbers[1]) is not None and n % 1 == 0 and abs(n) <= _HIGHEST_DEGREE:
            return (args[0] if n >= 0 else _inverse(node.args[0], args[0])) ** abs(int(n))
        case "min" | "max" if numbers[0] is not None and numbers[1] is not None:
            return args[(numbers[0] < numbers[1]) == (node.op == "max")]
        case "abs" if numbers[0] is not None:
            return constant(abs(numbers[0]))
    exact = node.op.exact if isinstance(node.op, Operator) else None
    return _atom(node, args) if exact is None else constant(exact)


def _inverse(expr: Expr, poly: Polynomial) -> Polynomial:
    if number := poly.number:
        return constant(1 / number)
    return _atom(Call("/", (ONE, expr)), [constant(1), poly])


def expand(expr: Expr, values: Mapping[str, Fraction] | None = None) -> Polynomial:
    """The polynomial that equals `expr` wherever that is defined."""
    known = values or {}

    def visit(node: Expr, args: list[Polynomial]) -> Polynomial:
        if isinstance(node, Name):
            return constant(known[node.name]) if node.name in known else variable(node.name)
        if isinstance(node, Num):
            finite = math.isfinite(node.value)
            return constant(decimal(node.value)) if finite else _atom(Call("+", (node, node)), [])
        try:
            return _operate(node, args)
        except TooLarge:
            return _atom(node, args)

    return reduce_tree(expr, visit)
