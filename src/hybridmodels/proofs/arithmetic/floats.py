"""Trees as functions of plain floats, quick enough to be the right-hand side of a solver."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from hybridmodels.expressions import OPERATORS, Expr, Name, Num, reduce_trees
from hybridmodels.expressions.arithmetic import apply

from .custom import CustomOperator

FloatFunction = Callable[[Sequence[float]], np.ndarray]


def _rule(op: str) -> Callable[..., float]:
    """The function that evaluates an operator on floats, without raising on a domain error."""
    if isinstance(op, CustomOperator):
        return op.number
    unguarded = OPERATORS[op].floats
    if unguarded and op in ("+", "-", "*"):  # the commonest, which never raise
        return unguarded
    return lambda *args: apply(op, args)


def float_function(
    expressions: Iterable[Expr], arguments: Sequence[str], values: Mapping[str, float]
) -> FloatFunction:
    """The expressions as one function of a list of `arguments`. Other names take `values`.

    Each node has a register. Those that no argument reaches are filled once, here.
    """
    places = {name: i for i, name in enumerate(arguments)}
    registers = [math.nan] * len(arguments)
    varying = set(range(len(arguments)))
    steps: list[tuple[int, Callable[..., float], list[int]]] = []

    def visit(node: Expr, args: list[int]) -> int:
        """Give a node a register and return its index. `args` are its arguments' registers.

        A node that depends on no argument is evaluated now, and any other is added to `steps`.
        """
        if isinstance(node, Name) and node.name in places:
            return places[node.name]
        if isinstance(node, Name):
            value = values[node.name]
        elif isinstance(node, Num):
            value = node.value
        elif varying.isdisjoint(args):
            value = _rule(node.op)(*(registers[i] for i in args))
        else:
            value = math.nan
            varying.add(len(registers))
            steps.append((len(registers), _rule(node.op), args))
        registers.append(float(value))
        return len(registers) - 1

    outputs = reduce_trees(expressions, visit)

    def run(argument_values: Sequence[float]) -> np.ndarray:
        """The expressions' values at these arguments, by running the recorded steps in order."""
        memory = registers.copy()
        memory[: len(arguments)] = map(float, argument_values)
        for place, rule, args in steps:
            if len(args) == 2:  # most are, and this is quicker
                memory[place] = rule(memory[args[0]], memory[args[1]])
            else:
                memory[place] = rule(*[memory[i] for i in args])
        return np.array([memory[i] for i in outputs])

    return run


def float_values(expressions: Iterable[Expr], values: Mapping[str, float]) -> np.ndarray:
    """The value of each expression, where `values` has every name."""
    return float_function(expressions, [], values)([])
