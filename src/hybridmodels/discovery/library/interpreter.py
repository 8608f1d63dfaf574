"""Expressions as arrays, and the one interpreter that runs them.

A search tries hundreds of formulas. Passed as data, they all share one compiled program.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.expressions import GAS_CONSTANT, Call, Expr, Name, Num, fold, reduce_tree
from hybridmodels.expressions.evaluate import evaluate

_BINARY = ("+", "-", "*", "/", "^", "min", "max")
OPERATIONS = (*_BINARY, "neg", "exp", "log", "log10", "sqrt", "sin", "cos", "tan", "tanh", "abs")
_CODES = {op: code for code, op in enumerate(OPERATIONS)}


class TooLong(ValueError):
    """The expressions need more room than the program has."""


class Bytecode(NamedTuple):
    """Instructions `(operation, register, register)`, each of which fills the next register.

    The first registers hold the arguments, and then `literals`.
    """

    code: Any
    length: Any
    literals: Any
    outputs: Any


def lower(
    expressions: Sequence[Expr], arguments: Sequence[str], size: int, literals: int = 8
) -> Bytecode:
    """A program padded to `size` instructions, in which what is repeated is computed once."""
    places = {name: i for i, name in enumerate(arguments)}
    numbers: dict[float, int] = {}
    steps: dict[tuple[int, int, int], int] = {}

    def number(value: float) -> int:
        return len(arguments) + numbers.setdefault(value, len(numbers))

    def emit(op: str, a: int, b: int | None = None) -> int:
        step = (_CODES[op], a, a if b is None else b)
        return len(arguments) + literals + steps.setdefault(step, len(steps))

    def power(base: int, n: int) -> int:
        return base if n == 1 else emit("*", power(base, n // 2), power(base, n - n // 2))

    def visit(node: Expr, args: list[Any]) -> int | float:
        """A register, or a float for a number that has not needed one yet."""
        if isinstance(node, Name):
            return places[node.name]
        if isinstance(node, Num) or not args:
            return float(fold(node) or 0.0)
        if node.op == "^" and isinstance(args[1], float) and args[1] in range(1, 9):
            return power(place(args[0]), int(args[1]))
        args = [place(arg) for arg in args]
        if node.op == "arrhenius":
            k, energy, now, reference = args
            gap = emit("/", emit("-", now, reference), emit("*", now, reference))
            exponent = emit("*", emit("/", energy, number(GAS_CONSTANT)), gap)
            return emit("*", k, emit("exp", exponent))
        return emit(node.op, *args)

    def place(value: int | float) -> int:
        return number(value) if isinstance(value, float) else value

    outputs = [place(reduce_tree(expr, visit)) for expr in expressions]
    if len(steps) > size or len(numbers) > literals:
        raise TooLong(f"The formulas need {len(steps)} operations and {len(numbers)} numbers.")
    code = np.array([*steps, *[(0, 0, 0)] * (size - len(steps))], np.int32)
    values = np.array([*numbers, *[0.0] * (literals - len(numbers))])
    return Bytecode(code, np.int32(len(steps)), values, np.array(outputs, np.int32))


def _with_slopes(op: str) -> Any:
    expr = Call(op, (Name("a"), Name("b"))[: 1 + (op in _BINARY)])

    def branch(a: Array, b: Array) -> Array:
        value, slope = jax.linearize(lambda a, b: evaluate(expr, {"a": a, "b": b}), a, b)
        return jnp.stack([value, slope(1.0, 0.0), slope(0.0, 1.0)])

    return branch


_BRANCHES = [_with_slopes(op) for op in OPERATIONS]


@jax.custom_jvp
def _operate(op: Array, a: Array, b: Array) -> Array:
    return lax.switch(op, _BRANCHES, a, b)[0]


@_operate.defjvp
def _operate_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The branches stay scalar, however many tangents there are."""
    value, by_a, by_b = lax.switch(primals[0], _BRANCHES, *primals[1:])
    return value, by_a * tangents[1] + by_b * tangents[2]


def _read(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


@jax.jit  # so that the stages of a solver share one trace
def run(program: Bytecode, arguments: Array) -> Array:
    """The outputs. Without a `length` the padding runs too, which allows reverse mode."""
    code, length, literals, outputs = program
    first = len(arguments) + len(literals)

    def step(i: Array, registers: Array) -> Array:
        op, a, b = _read(code, i)
        value = _operate(op, _read(registers, a), _read(registers, b))
        return lax.dynamic_update_index_in_dim(
            registers, value, first + i, 0, allow_negative_indices=False
        )

    registers = jnp.concatenate([arguments, literals, jnp.zeros(len(code))])
    registers = lax.fori_loop(0, len(code) if length is None else length, step, registers)
    return jnp.stack([_read(registers, output) for output in outputs])
