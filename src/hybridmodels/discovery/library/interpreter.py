"""Expressions as arrays, and the one interpreter that runs them.

A search tries hundreds of formulas. Passed as data, they all share one compiled program.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.expressions import COMPARISONS, OPERATORS, Call, Expr, Name, Num, reduce_tree
from hybridmodels.expressions.arithmetic import apply
from hybridmodels.expressions.evaluate import evaluate

OPERATIONS = tuple(op for op, entry in OPERATORS.items() if entry.lax and op not in COMPARISONS)
"""The instruction set. Other operators run by their definitions, and `if` does not run."""
_CODES = {op: code for code, op in enumerate(OPERATIONS)}
_MULTIPLIED_POWERS = range(1, 9)  # these are cheaper as products

_Operand = int | float
"""A register, or a float for a number that has not needed one yet."""


class TooLong(ValueError):
    """The expressions need more room than the program has."""


class Bytecode(NamedTuple):
    """Instructions `(operation, register, register)`, each of which fills the next register.

    The first registers hold the arguments, and then `literals`. `code` is padded beyond `length`,
    and `outputs` lists the registers of the results.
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

    def register(operand: _Operand) -> int:
        if isinstance(operand, float):
            return len(arguments) + numbers.setdefault(operand, len(numbers))
        return operand

    def whole_power(base: _Operand, n: int) -> _Operand:
        if n == 1:
            return base
        return emit("*", [whole_power(base, n // 2), whole_power(base, n - n // 2)])

    def emit(op: str, args: list[_Operand]) -> _Operand:
        if all(isinstance(arg, float) for arg in args):
            return apply(op, args)
        if op == "^" and isinstance(args[1], float) and args[1] in _MULTIPLIED_POWERS:
            return whole_power(args[0], int(args[1]))
        if op not in _CODES:
            return OPERATORS[op].by_definition(args, emit, float)
        step = _CODES[op], register(args[0]), register(args[-1])
        return len(arguments) + literals + steps.setdefault(step, len(steps))

    def visit(node: Expr, args: list[_Operand]) -> _Operand:
        if isinstance(node, Name):
            return places[node.name]
        return node.value if isinstance(node, Num) else emit(node.op, args)

    outputs = [register(reduce_tree(expr, visit)) for expr in expressions]
    if len(steps) > size or len(numbers) > literals:
        raise TooLong(f"The formulas need {len(steps)} operations and {len(numbers)} numbers.")
    code = np.array([*steps, *[(0, 0, 0)] * (size - len(steps))], np.int32)
    values = np.array([*numbers, *[0.0] * (literals - len(numbers))])
    return Bytecode(code, np.int32(len(steps)), values, np.array(outputs, np.int32))


def _with_partials(op: str) -> Callable[[Array, Array], Array]:
    """An instruction as a function of its two registers: its value and both partial derivatives."""
    expr = Call(op, (Name("a"), Name("b"))[: OPERATORS[op].arity])

    def branch(a: Array, b: Array) -> Array:
        value, slope = jax.linearize(lambda a, b: evaluate(expr, {"a": a, "b": b}), a, b)
        return jnp.stack([value, slope(1.0, 0.0), slope(0.0, 1.0)])

    return branch


_BRANCHES = [_with_partials(op) for op in OPERATIONS]


@jax.custom_jvp
def _operate(op: Array, a: Array, b: Array) -> Array:
    return lax.switch(op, _BRANCHES, a, b)[0]


@_operate.defjvp
def _operate_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The chain rule, outside the switch, so that its branches stay scalar for any tangents."""
    value, by_a, by_b = lax.switch(primals[0], _BRANCHES, *primals[1:])
    return value, by_a * tangents[1] + by_b * tangents[2]


def _read(array: Array, index: Array) -> Array:
    """`array[index]`, without the cost of allowing for a negative index."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


@jax.jit  # so that the stages of a solver share one trace
def run(program: Bytecode, arguments: Array) -> Array:
    """Run the program, and return its outputs.

    Without a `length` the padding runs too, which allows reverse mode.
    """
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
