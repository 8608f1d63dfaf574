"""Evaluate expressions with JAX, safely under differentiation of any order and mode.

The solver takes each top-level comparison in a trace for a switch. The guards in this module
therefore compare only inside `custom_jvp` functions.
"""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from .arithmetic import apply
from .operators import OPERATORS
from .tree import Call, Expr, Name, Num, is_call, walk

Lookup = Callable[[str], Any] | Mapping[str, Any]
_Value = Any  # a float where the value is known while tracing, else an array
NOTHING = 1e-100  # a base below this counts as 0, since higher derivatives would overflow
ROOT = "fractional power"
"""The name scope by which the solver knows a square root, or a power that may be below 1."""
_NEAR_THE_ROOT = 30  # nodes: enough for formulas as people write them, and tracing stays linear
_MOST_UNROLLED = 1024  # the highest whole power that is computed by multiplying


@jax.custom_jvp
def _sqrt(x: Array) -> Array:
    """The square root, which is 0 for a negative number."""
    return lax.sqrt(lax.max(x, 0.0))


@_sqrt.defjvp
def _sqrt_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """d sqrt(x) = dx / (2 sqrt(x)), and 0 from x = 0 down."""
    root = _sqrt(*primals)
    flat = primals[0] < NOTHING
    return root, jnp.where(flat, 0.0, 0.5 / jnp.where(flat, 1.0, root)) * tangents[0]


@jax.custom_jvp
def _real_power(x: Array, n: Array) -> Array:
    """x^n, which is 0 for a negative x unless n is a whole number."""
    return jnp.where((x < 0) & (n != jnp.floor(n)), 0.0, lax.pow(x, n))


def _real_power_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    """d(x^n) = n x^(n - 1) dx + x^n log(x) dn, with 0 for the parts that are not finite."""
    (x, n), (dx, dn) = primals, tangents
    value = _real_power(x, n)
    terms = []
    if not isinstance(dx, SymbolicZero):
        # Below the power 1 the slope at 0 is infinite; take that of the flat, negative side.
        flat = (jnp.abs(x) < NOTHING) & (n < 1)
        # From 0 down nothing varies with n; nor may this slope, or Hessians would be asymmetric.
        m = jnp.where(x > 0, n, lax.stop_gradient(n))
        terms.append(jnp.where(flat, 0.0, m * _real_power(jnp.where(flat, 1.0, x), m - 1)) * dx)
    if not isinstance(dn, SymbolicZero):
        terms.append(value * lax.log(jnp.where(x > 0, x, 1.0)) * dn)
    return value, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(value)


_real_power.defjvp(_real_power_jvp, symbolic_zeros=True)


def _root(*args: _Value) -> Array:
    """sqrt(x), or x^n for two arguments, in the scope that tells the solver to watch x = 0."""
    with jax.named_scope(ROOT):
        return _sqrt(*args) if len(args) == 1 else _real_power(*args)


def _power(x: _Value, n: _Value) -> Array:
    """x^n in JAX, by the cheapest form that is safe. A Python float is known while tracing.

    A whole n multiplies. An n that may lie in (0, 1) goes through `_root`, since the slope at x = 0
    is then infinite.
    """
    if isinstance(n, float) and n.is_integer() and abs(n) <= _MOST_UNROLLED:
        return lax.integer_pow(x, int(n))
    if isinstance(n, float) and n == 0.5:
        return _root(x)
    if isinstance(x, float) and x > 0:
        return lax.pow(x, n)
    if isinstance(n, float) and not 0 < n < 1:
        return _real_power(x, n)
    return _root(x, n)


_GUARDED: dict[str, Callable[..., Array]] = {"pow": _power, "sqrt": _root}
"""What takes the place of the functions of `lax` that give nan at or below 0."""


def _apply(op: str, args: Sequence[_Value]) -> _Value:
    """One operator on its arguments: in plain floats if all are floats, and otherwise in JAX."""
    if all(isinstance(arg, float) for arg in args):
        return apply(op, args)
    operator = OPERATORS[op]
    if operator.lax is None:
        return operator.by_definition(args, _apply, float)
    rule = _GUARDED.get(operator.lax) or getattr(lax, operator.lax)
    return rule(*args)


@dataclass
class _Scope:
    """The whole evaluation, or the branch of an `if` that is taken when `condition == side`.

    Selecting a branch's result is not enough in reverse mode, where the other branch sends back
    0 * NaN. So each branch reads its own copy of every name, which passes derivatives on only
    while the branch is taken.
    """

    outer: "_Scope | None" = None
    condition: Any = None
    side: bool = True
    values: dict[Expr, _Value] = field(default_factory=dict)

    def guard(self, value: _Value) -> _Value:
        """The same value, with derivatives that vanish unless this branch is taken."""
        if isinstance(value, float):
            return value
        frozen = lax.stop_gradient(value)
        if self.side:
            return jnp.where(self.condition, value, frozen)
        return jnp.where(self.condition, frozen, value)


class _Evaluation:
    """The values of nodes so far, so that each is traced once in each branch."""

    def __init__(self, lookup: Lookup, definitions: Mapping[str, Expr], reverse: bool) -> None:
        self.reverse = reverse
        self.lookup = lookup.__getitem__ if isinstance(lookup, Mapping) else lookup
        self.definitions = definitions
        self.root = _Scope()

    def value(self, expr: Expr) -> _Value:
        """The value of an expression, with each node's value cached in its scope.

        It drives the generators of `_steps` on a stack of its own, since trees can be deeper than
        Python's.
        """
        stack = [(expr, self.root, self._steps(expr, self.root))]
        result = None
        while stack:
            node, scope, steps = stack[-1]
            try:
                node, scope = steps.send(result)
            except StopIteration as finished:
                result = scope.values[node] = finished.value
                stack.pop()
            else:
                result = scope.values.get(node)
                if result is None:
                    stack.append((node, scope, self._steps(node, scope)))
        return result

    def _steps(self, node: Expr, scope: _Scope) -> Generator[tuple[Expr, _Scope], _Value, _Value]:
        """Evaluate one node, as a generator that stands in for recursion.

        It yields each (node, scope) whose value it needs, is sent that value, and returns its own.
        A scope is a branch of an `if`, whose names pass on derivatives only while it is taken.
        """
        if isinstance(node, Num):
            return node.value
        if isinstance(node, Name):
            definition = self.definitions.get(node.name)
            # A definition is worked out again inside a branch, whose condition may be what keeps
            # it finite. Not so one with an `if` of its own: chains of them would double each time.
            if definition is not None and (scope.outer is None or not _has_if(definition)):
                return (yield definition, scope)
            if scope.outer is not None:
                return scope.guard((yield node, scope.outer))
            return _as_real(self.lookup(node.name))
        if node.op == "if":
            test, then, otherwise = node.args
            condition = yield test, self.root
            if isinstance(condition, float):
                return (yield then if condition else otherwise, scope)
            if_true = yield then, _Scope(scope, condition, side=True)
            if_false = yield otherwise, _Scope(scope, condition, side=False)
            return jnp.where(condition, if_true, if_false)
        args = []
        for arg in node.args:
            args.append((yield arg, scope))
        if node.op in ("/", "exp") and self._can_be_infinite(node.args[-1]):
            last = node.args[-1]
            if self.reverse and not isinstance(args[-1], float):
                # Going backwards, 0 * inf arises inside it, and has to be cut off at its names.
                is_finite = lax.is_finite((yield last, self.root))
                args[-1] = yield last, _Scope(scope, is_finite, True)
            args[-1] = _still_at_infinity(args[-1])
        return _apply(node.op, args)

    def _can_be_infinite(self, expr: Expr) -> bool:
        """Whether `expr` may be infinite for ordinary inputs, judged by its first few nodes.

        It may if they hold an operator such as `/` or `log`, or a definition that could hide one.
        """
        for node in islice(walk(expr), _NEAR_THE_ROOT):
            if isinstance(node, Call) and OPERATORS[node.op].unbounded:
                return True
            if isinstance(node, Name) and node.name in self.definitions:
                return True
        return False


def _still_at_infinity(x: _Value) -> _Value:
    """The same value, with no derivatives where it is infinite.

    `1 / (1 + K / S)` and `exp(-K / S)` are 0 at S = 0, where the chain rule gives inf * 0.
    """
    return x if isinstance(x, float) else jnp.where(lax.is_finite(x), x, lax.stop_gradient(x))


def _has_if(expr: Expr) -> bool:
    return any(is_call(node, "if") for node in walk(expr))


def _as_real(value: Any) -> _Value:
    """A Python number as a float, and an array as one of the default float type."""
    if isinstance(value, int | float):
        return float(value)
    return value if value.dtype == float else jnp.asarray(value, float)


def evaluate_all(
    expressions: Iterable[Expr],
    lookup: Lookup,
    definitions: Mapping[str, Expr] | None = None,
    *,
    reverse: bool = False,
) -> list[Array]:
    """Evaluate several expressions, tracing what they have in common only once.

    `lookup`, a mapping or a function, gives the value of each name that is not in `definitions`.
    Pass definitions here, not through `lookup`, so that an `if` also guards those that it uses.
    With `reverse`, gradients in reverse mode pass an infinite part too, as in `1 / (1 + K / 0)`.
    """
    evaluation = _Evaluation(lookup, definitions or {}, reverse)
    values = [evaluation.value(expr) for expr in expressions]
    return [value if isinstance(value, Array) else jnp.asarray(value, float) for value in values]


def evaluate(expr: Expr, lookup: Lookup, definitions: Mapping[str, Expr] | None = None) -> Array:
    """Evaluate one expression; see `evaluate_all`."""
    return evaluate_all([expr], lookup, definitions)[0]
