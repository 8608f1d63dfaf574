"""Polynomials with exact coefficients, and multiplying an expression out into one.

Whatever is not polynomial stands in them as a variable of its own, a `Subexpression`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction

from .tree import Call, Expr, reduce_tree

Monomial = tuple[str, ...]
"""The names of its variables, sorted and repeated: x^2 y is ("x", "x", "y")."""

# Beyond these, one product takes too long.
_MOST_TERMS, HIGHEST_DEGREE, _MOST_BITS = 4000, 24, 20_000


class TooLarge(ArithmeticError):
    """Multiplying out would take too long."""


class Subexpression(str):
    """The name of a variable that stands for `expr`. `args` are its arguments, multiplied out."""

    expr: Expr
    args: Sequence[Polynomial]

    @staticmethod
    def named(name: str, expr: Expr, args: Sequence[Polynomial] = ()) -> Subexpression:
        found = Subexpression(name)
        found.expr, found.args = expr, args
        return found

    @staticmethod
    def numbered(number: int, expr: Expr) -> Subexpression:
        """One that a monomial sorts by `number`."""
        return Subexpression.named(f"#{number:09}", expr)


class Polynomial(dict[Monomial, Fraction]):
    """The nonzero coefficient of each monomial. `*` and `**` may raise `TooLarge`."""

    @staticmethod
    def of(terms: Iterable[tuple[Monomial, Fraction]]) -> Polynomial:
        """The sum of these terms."""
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
        if not self.can_multiply(other):
            raise TooLarge
        return self.times(other)

    def __pow__(self, n: int) -> Polynomial:
        result = constant(1)
        for _ in range(n):
            result = result * self
        return result

    def times(self, other: Polynomial) -> Polynomial:
        """The product, however large it is."""
        return Polynomial.of(
            (tuple(sorted(m + n)), a * b) for m, a in self.items() for n, b in other.items()
        )

    def can_multiply(self, other: Polynomial) -> bool:
        """Whether the product is small enough to be worked out quickly."""
        return (
            len(self) * len(other) <= _MOST_TERMS
            and self.degree + other.degree <= HIGHEST_DEGREE
            and self._bits() + other._bits() <= _MOST_BITS
        )

    def _bits(self) -> int:
        """The length of the longest coefficient."""
        sizes = (abs(c.numerator) + c.denominator for c in self.values())
        return max(sizes, default=0).bit_length()

    @property
    def degree(self) -> int:
        return max(map(len, self), default=0)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for monomial in self for name in monomial))

    @property
    def number(self) -> Fraction | None:
        """Its value, if it has no variables."""
        return None if self.degree else self.get((), Fraction(0))

    def replace(self, new: Mapping[str, Polynomial]) -> Polynomial:
        """With polynomials in the place of these variables."""
        terms = []
        for monomial, c in self.items():
            term = Polynomial({tuple(name for name in monomial if name not in new): c})
            for name in monomial:
                if name in new:
                    term = term * new[name]
            terms += term.items()
        return Polynomial.of(terms)

    def ratio(self, other: Polynomial) -> Fraction | None:
        """The number c for which this is c * other, if there is one."""
        if self.keys() != other.keys():
            return None
        ratios = {c / other[monomial] for monomial, c in self.items()}
        return ratios.pop() if len(ratios) == 1 else None


def constant(value: Fraction | int) -> Polynomial:
    return Polynomial({(): Fraction(value)} if value else {})


def variable(name: str) -> Polynomial:
    return Polynomial({(name,): Fraction(1)})


def quotient(a: Monomial, b: Monomial) -> Monomial | None:
    """a / b, or None if b does not divide a."""
    rest = list(a)
    for name in b:
        if name not in rest:
            return None
        rest.remove(name)
    return tuple(rest)


def decimal(value: float) -> Fraction:
    """The number that a float stands for in exact arithmetic, as it prints: 0.1 is one tenth."""
    return Fraction(repr(float(value)))


def multiply_out(
    expr: Expr,
    other: Callable[[Expr, list[Polynomial]], Polynomial],
    is_small: Callable[[Polynomial, Polynomial], bool] = Polynomial.can_multiply,
) -> Polynomial:
    """The expression as a polynomial, as far as it is one.

    It expands sums, negations, divisions by a number, and the products whose factors pass
    `is_small`. `other` gives the polynomial for each other node, leaves included, from those of its
    arguments.
    """

    def visit(node: Expr, args: list[Polynomial]) -> Polynomial:
        """The polynomial of a node, from those of its arguments."""
        match node.op if isinstance(node, Call) else None, args:
            case "+", [a, b]:
                return a + b
            case "-", [a, b]:
                return a - b
            case "neg", [a]:
                return -a
            case "*", [a, b] if is_small(a, b):
                return a.times(b)
            case "/", [a, b] if b.number and is_small(a, b):
                return a.times(constant(1 / b.number))
        return other(node, args)

    return reduce_tree(expr, visit)
