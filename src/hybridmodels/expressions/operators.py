"""The operators of the language, each defined once, in the table `OPERATORS`.

The parser, the printer and every evaluator read that table. It only names the functions of other
libraries, so that reading a model imports none of them. There are two kinds of entry:

- A *composite* has a `definition` in terms of other operators, and needs nothing else. A back end
  uses the definition unless the entry has a rule for that back end.
- A *primitive* has a rule for every back end, and one for intervals in
  `proofs/arithmetic/enclosures.py`.

`tests/expressions/test_operators.py` names any rule that is missing, and checks that all agree.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

from .builders import ONE, ZERO, add, call, div, mul, neg, sub
from .tree import Call, Expr, Name, Num, reduce_tree

T = TypeVar("T")

GAS_CONSTANT = 8.31446261815324  # J/(mol K)


class Precedence(IntEnum):
    """How tightly an operator binds in text. A `PRIMARY` one is written `name(arguments)`."""

    COMPARISON = 0
    SUM = 1
    PRODUCT = 2
    SIGN = 3
    POWER = 4
    PRIMARY = 5


@dataclass(frozen=True)
class Operator:
    """What an operator means. `arguments` names its arguments, as error messages show them."""

    arguments: tuple[str, ...]
    definition: Expr | None = None
    """Its value in terms of `arguments`."""
    floats: Callable[..., Any] | None = None
    """On Python floats. It may raise `OverflowError` for inf and `ValueError` for nan."""
    derivative: Callable[..., Expr] | None = None
    """The chain rule, from the call `y`, its arguments and then their derivatives, all as trees."""
    numpy: str | None = None
    """The name of the function in NumPy."""
    lax: str | None = None
    """The name of the function, and of the primitive, in `jax.lax`."""
    sympy: str | None = None
    """The name of the function in SymPy."""
    mathml: str | None = None
    """The name of the element in MathML, as SBML has it."""
    precedence: Precedence = Precedence.PRIMARY
    associative: bool = False
    """Whether text may give it further arguments, as in `min(a, b, c)`."""
    unbounded: bool = False
    """Whether ordinary arguments can make it infinite, which derivatives have to allow for."""

    @property
    def arity(self) -> int:
        return len(self.arguments)

    def by_definition(
        self, args: Sequence[T], apply: Callable[[str, list[T]], T], number: Callable[[float], T]
    ) -> T:
        """Evaluate this composite operator on `args`, by its definition in simpler operators.

        The values may be of any type, such as floats, arrays or text: `apply(op, values)` performs
        one operator on that type, and `number` converts a float to it.
        """

        def visit(node: Expr, values: list[T]) -> T:
            if isinstance(node, Name):
                return args[self.arguments.index(node.name)]
            return number(node.value) if isinstance(node, Num) else apply(node.op, values)

        if self.definition is None:
            raise NotImplementedError(f"{self} needs a definition, or a rule for this back end.")
        return reduce_tree(self.definition, visit)


def _divide(a: float, b: float) -> float:
    """As IEEE 754 has it: a division by 0 gives inf or nan."""
    return a / b if b else a * math.copysign(math.inf, b)


def _log(x: float) -> float:
    return math.log(x) if x else -math.inf


def _power(base: float, exponent: float) -> float:
    """base^exponent in floats, where a negative base gives 0 unless the exponent is whole.

    A solver that takes an amount slightly below 0 must not meet a nan there. An overflow gives inf.
    """
    if base < 0 and exponent % 1 > 0:
        return 0.0
    try:
        return base**exponent
    except (OverflowError, ZeroDivisionError):
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


def _power_derivative(y: Expr, a: Expr, b: Expr, da: Expr, db: Expr) -> Expr:
    """The tree of d(a^b) = b a^(b - 1) da + a^b log(a) db, where y is a^b itself."""
    lowered = sub(b, ONE)
    if isinstance(b, Num) and b.value.is_integer() and abs(b.value) < 2**53:  # so it is exact
        lowered = Num(b.value - 1)
    return add(mul(b, call("^", a, lowered), da), mul(y, call("log", a), db))


def _arrhenius() -> Expr:
    """k_ref exp(Ea / R (1 / T_ref - 1 / T)): the rate constant that is k_ref at T_ref."""
    change = sub(div(ONE, Name("T_ref")), div(ONE, Name("T")))
    exponent = mul(div(Name("Ea"), Num(GAS_CONSTANT)), change)
    return mul(Name("k_ref"), call("exp", exponent))


def _comparison(rule: Callable[..., Any], numpy: str, lax: str, mathml: str) -> Operator:
    """The table entry for a comparison, from its float `rule` and its names in each library.

    It stands only as the condition of an `if`, so it has no derivative of its own.
    """
    return Operator(
        ("a", "b"),
        floats=rule,
        numpy=numpy,
        lax=lax,
        sympy=lax.capitalize(),
        mathml=mathml,
        precedence=Precedence.COMPARISON,
    )


# fmt: off
OPERATORS: dict[str, Operator] = {
    "+": Operator(
        ("a", "b"), floats=operator.add, numpy="add", lax="add", sympy="Add", mathml="plus",
        derivative=lambda y, a, b, da, db: add(da, db),
        precedence=Precedence.SUM,
    ),
    "-": Operator(
        ("a", "b"), floats=operator.sub, numpy="subtract", lax="sub", mathml="minus",
        derivative=lambda y, a, b, da, db: sub(da, db),
        precedence=Precedence.SUM,
    ),
    "*": Operator(
        ("a", "b"), floats=operator.mul, numpy="multiply", lax="mul", sympy="Mul",
        mathml="times",
        derivative=lambda y, a, b, da, db: add(mul(b, da), mul(a, db)),
        precedence=Precedence.PRODUCT,
    ),
    "/": Operator(
        ("a", "b"), floats=_divide, numpy="divide", lax="div", mathml="divide",
        derivative=lambda y, a, b, da, db: sub(
            mul(div(ONE, b), da), mul(div(a, call("^", b, 2)), db)
        ),
        precedence=Precedence.PRODUCT, unbounded=True,
    ),
    "^": Operator(
        ("a", "b"), floats=_power, numpy="power", lax="pow", sympy="Pow", mathml="power",
        derivative=_power_derivative,
        precedence=Precedence.POWER,
    ),
    "neg": Operator(
        ("x",), floats=operator.neg, numpy="negative", lax="neg", mathml="minus",
        derivative=lambda y, x, dx: neg(dx),
        precedence=Precedence.SIGN,
    ),
    "<": _comparison(operator.lt, "less", "lt", "lt"),
    "<=": _comparison(operator.le, "less_equal", "le", "leq"),
    ">": _comparison(operator.gt, "greater", "gt", "gt"),
    ">=": _comparison(operator.ge, "greater_equal", "ge", "geq"),
    "pi": Operator((), floats=lambda: math.pi, mathml="pi"),
    "exp": Operator(
        ("x",), floats=math.exp, numpy="exp", lax="exp", sympy="exp", mathml="exp",
        derivative=lambda y, x, dx: mul(y, dx),
        unbounded=True,
    ),
    "log": Operator(
        ("x",), floats=_log, numpy="log", lax="log", sympy="log", mathml="ln",
        derivative=lambda y, x, dx: mul(div(ONE, x), dx),
        unbounded=True,
    ),
    "log10": Operator(
        ("x",), definition=div(call("log", Name("x")), call("log", 10)),
        floats=lambda x: math.log10(x) if x else -math.inf,  # exact at the powers of 10
        mathml="log", unbounded=True,
    ),
    "sqrt": Operator(
        ("x",), definition=call("^", Name("x"), 0.5),
        floats=lambda x: 0.0 if x < 0 else math.sqrt(x), lax="sqrt", sympy="sqrt", mathml="root",
    ),
    "sin": Operator(
        ("x",), floats=math.sin, numpy="sin", lax="sin", sympy="sin", mathml="sin",
        derivative=lambda y, x, dx: mul(call("cos", x), dx),
    ),
    "cos": Operator(
        ("x",), floats=math.cos, numpy="cos", lax="cos", sympy="cos", mathml="cos",
        derivative=lambda y, x, dx: mul(neg(call("sin", x)), dx),
    ),
    "tan": Operator(
        ("x",), floats=math.tan, numpy="tan", lax="tan", sympy="tan", mathml="tan",
        derivative=lambda y, x, dx: mul(add(ONE, call("^", y, 2)), dx),
    ),
    "tanh": Operator(
        ("x",), floats=math.tanh, numpy="tanh", lax="tanh", sympy="tanh", mathml="tanh",
        derivative=lambda y, x, dx: mul(sub(ONE, call("^", y, 2)), dx),
    ),
    "atan": Operator(
        ("x",), floats=math.atan, numpy="arctan", lax="atan", sympy="atan", mathml="arctan",
        derivative=lambda y, x, dx: mul(div(ONE, add(ONE, call("^", x, 2))), dx),
    ),
    "floor": Operator(
        ("x",), floats=lambda x: math.floor(x) if math.isfinite(x) else x, numpy="floor",
        lax="floor", sympy="floor", mathml="floor",
        derivative=lambda y, x, dx: ZERO,  # between its jumps, which proofs allow for
    ),
    "abs": Operator(
        ("x",), floats=abs, numpy="abs", lax="abs", sympy="Abs", mathml="abs",
        derivative=lambda y, x, dx: mul(call("if", call(">", x, ZERO), 1, -1), dx),
    ),
    "min": Operator(
        ("a", "b"), floats=lambda a, b: b if math.isnan(b) else min(a, b), numpy="minimum",
        lax="min", sympy="Min", mathml="min",
        derivative=lambda y, a, b, da, db: call("if", call("<", a, b), da, db),
        associative=True,
    ),
    "max": Operator(
        ("a", "b"), floats=lambda a, b: b if math.isnan(b) else max(a, b), numpy="maximum",
        lax="max", sympy="Max", mathml="max",
        derivative=lambda y, a, b, da, db: call("if", call(">", a, b), da, db),
        associative=True,
    ),
    "if": Operator(
        ("a > b", "x", "y"), floats=lambda test, x, y: x if test else y, numpy="where",
        derivative=lambda _, test, x, y, jump, dx, dy: add(jump, call("if", test, dx, dy)),
    ),
    "arrhenius": Operator(("k_ref", "Ea", "T", "T_ref"), definition=_arrhenius()),
}
# fmt: on

COMPARISONS = tuple(op for op, x in OPERATORS.items() if x.precedence is Precedence.COMPARISON)
FUNCTIONS = {
    op: x.arity for op, x in OPERATORS.items() if x.precedence is Precedence.PRIMARY and x.arity
}
"""What is written `name(arguments)`, with the number of arguments."""


def primitive_call(op: str, args: Sequence[Expr]) -> Expr:
    """`op` applied to `args`, with a composite written out down to primitives."""
    entry = OPERATORS.get(op)
    if entry is None or entry.definition is None:
        return Call(op, tuple(args))
    return entry.by_definition(args, primitive_call, Num)
