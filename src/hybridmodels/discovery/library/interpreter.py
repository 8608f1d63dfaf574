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
# Every call copies each register with all its derivatives, so they are few, and are used again.
_REGISTERS = 32


class TooLong(ValueError):
    """The expressions need more room than the program has."""


class Bytecode(NamedTuple):
    """Instructions `(operation, register, register, register of the result)`.

    The first registers hold the arguments. The others start as `registers`, which has the numbers
    of the expressions. `code` is padded beyond `length`, and `outputs` lists where the results are.
    """

    code: Any
    length: Any
    registers: Any
    outputs: Any


class _Result(NamedTuple):
    """That of an instruction, before it has a register."""

    instruction: int


_Operand = str | float | _Result
"""The name of an argument, a number, or a result."""
_Instruction = tuple[str, _Operand, _Operand]


def lower(expressions: Sequence[Expr], arguments: Sequence[str], size: int) -> Bytecode:
    """A program padded to `size` instructions, in which what is repeated is computed once."""
    instructions: dict[_Instruction, _Result] = {}

    def whole_power(base: _Operand, n: int) -> _Operand:
        if n == 1:
            return base
        return emit("*", [whole_power(base, n // 2), whole_power(base, n - n // 2)])

    def emit(op: str, args: list[_Operand]) -> _Operand:
        numbers = [arg for arg in args if isinstance(arg, float)]
        if len(numbers) == len(args):
            return apply(op, numbers)
        if op == "^" and isinstance(args[1], float) and args[1] in _MULTIPLIED_POWERS:
            return whole_power(args[0], int(args[1]))
        if op not in _CODES:
            return OPERATORS[op].by_definition(args, emit, float)
        return instructions.setdefault((op, args[0], args[-1]), _Result(len(instructions)))

    def visit(node: Expr, args: list[_Operand]) -> _Operand:
        if isinstance(node, Name):
            return node.name
        return node.value if isinstance(node, Num) else emit(node.op, args)

    outputs = [reduce_tree(expr, visit) for expr in expressions]
    if len(instructions) > size:
        raise TooLong(f"The formulas need {len(instructions)} operations.")
    return _allocate(list(instructions), outputs, arguments, size)


def _allocate(
    instructions: Sequence[_Instruction],
    outputs: Sequence[_Operand],
    arguments: Sequence[str],
    size: int,
) -> Bytecode:
    """Give each operand a register. That of a result is free again after its last use."""
    last_use = {operand: i for i, (_, *operands) in enumerate(instructions) for operand in operands}
    last_use |= dict.fromkeys(outputs, len(instructions))
    places: dict[_Operand, int] = {name: i for i, name in enumerate(arguments)}
    scratch, *free = range(len(arguments), len(arguments) + _REGISTERS)

    def take(operand: _Operand) -> int:
        if not free:
            raise TooLong(f"The formulas need over {_REGISTERS} registers.")
        places[operand] = free.pop()
        return places[operand]

    registers = np.zeros(_REGISTERS)
    for operand in last_use:
        if isinstance(operand, float):
            registers[take(operand) - len(arguments)] = operand
    code = np.full((size, 4), (0, 0, 0, scratch), np.int32)
    for i, (op, a, b) in enumerate(instructions):
        done = (x for x in dict.fromkeys((a, b)) if isinstance(x, _Result) and last_use[x] == i)
        free += [places[operand] for operand in done]
        code[i] = _CODES[op], places[a], places[b], take(_Result(i))
    results = np.array([places[output] for output in outputs], np.int32)
    return Bytecode(code, np.int32(len(instructions)), registers, results)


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
    code, length, registers, outputs = program

    def step(i: Array, registers: Array) -> Array:
        op, a, b, result = _read(code, i)
        value = _operate(op, _read(registers, a), _read(registers, b))
        return lax.dynamic_update_index_in_dim(
            registers, value, result, 0, allow_negative_indices=False
        )

    registers = jnp.concatenate([arguments, registers])
    registers = lax.fori_loop(0, len(code) if length is None else length, step, registers)
    return jnp.stack([_read(registers, output) for output in outputs])
