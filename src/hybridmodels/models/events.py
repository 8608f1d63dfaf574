"""Hand a model's `when` and `solve` statements to its solver, as functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.equations import Algebraic, Event
from hybridmodels.expressions import (
    COMPARISONS,
    Call,
    Expr,
    Name,
    Num,
    is_call,
    names,
    reduce_trees,
)
from hybridmodels.solvers.events import AlgebraicStates, Clocks, Events, clock_input
from hybridmodels.solvers.schedule import VectorField
from hybridmodels.solvers.solver import Solver

_TIME = Name("t")
_TURNED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Scope(NamedTuple):
    """What the names in the statements mean."""

    states: Sequence[str]
    evaluate: Callable[[Sequence[Expr], Any, Any, Mapping[str, Any]], list[Array]]
    """`(expressions, t, y, inputs)`"""
    is_fixed: Callable[[str], bool]
    """Whether a name that is no definition has one value throughout the experiment."""
    definitions: Mapping[str, Expr]
    """In dependency order."""
    guessed: Sequence[str] = ()
    """The algebraic states whose start is a guess even if it is 0."""


def with_statements(
    solver: Solver, events: Sequence[Event], algebraic: Sequence[Algebraic], scope: Scope, y0: Array
) -> Solver:
    """The solver whose every solve has these events and algebraic states."""
    if solver.calculus != "ode" and (events or algebraic):
        what = "Events ('when')" if events else "Algebraic states ('solve')"
        raise ValueError(
            f"{what} need the calculus 'ode', not {solver.calculus!r}. Use that, or remove them."
        )
    return replace(
        solver,
        events=_events(events, scope, y0, solver.inputs(0.0)) if events else None,
        algebraic=_algebraic(algebraic, scope) if algebraic else None,
    )


def _function(expressions: Sequence[Expr], scope: Scope) -> VectorField:
    def values(t: Array, y: Array, inputs: Mapping[str, Any]) -> Array:
        if y.size != len(scope.states):
            raise ValueError(
                f"solver.solve is given {y.size} states, but events and algebraic states need all "
                f"of {', '.join(scope.states)}. Solve for them together, in that order."
            )
        found = scope.evaluate(expressions, t, y.ravel(), inputs)
        return jnp.stack([jnp.asarray(value, float).reshape(()) for value in found])

    return values


def _events(events: Sequence[Event], scope: Scope, y0: Array, inputs: dict[str, Array]) -> Events:
    # Values have clocks too, so that t > T holds for them once it has fired their event.
    timed, clocks = _with_clocks([x for event in events for x in event.expressions], scope)
    remaining = iter(timed)
    statements = [list(islice(remaining, len(event.expressions))) for event in events]
    conditions = [each[0] for each in statements]
    times = _function([x for x, _ in clocks], scope)(jnp.zeros(()), y0, inputs) if clocks else ()
    read = [[clock_input(i) in own for i in range(len(clocks))] for own in map(names, conditions)]

    def test(condition: Expr) -> VectorField:
        return lambda *at: _function([condition], scope)(*at)[0]

    return Events(
        tuple(map(test, conditions)),
        tuple(np.array([*map(scope.states.index, event.targets)]) for event in events),
        tuple(_function(each[1:], scope) for each in statements),
        Clocks(
            jnp.asarray(times, float),
            np.array([strict for _, strict in clocks], bool),
            np.array(read, bool),
        ),
    )


def _with_clocks(
    expressions: Sequence[Expr], scope: Scope
) -> tuple[list[Expr], list[tuple[Expr, bool]]]:
    """The same with a clock for each comparison of t with a fixed T; and `(T, is t > T)`."""
    clocks: dict[tuple[Expr, bool], Name] = {}
    meanings: dict[str, Expr] = {}  # of the definitions that have a clock, or are the time
    fixed: set[str] = set()

    def visit(node: Expr, args: list[tuple[Expr, bool]]) -> tuple[Expr, bool]:
        """The node with clocks, and whether it is fixed."""
        if isinstance(node, Name):
            if node.name in scope.definitions:
                return meanings.get(node.name, node), node.name in fixed
            return node, node != _TIME and scope.is_fixed(node.name)
        if isinstance(node, Num):
            return node, True
        if node.op in COMPARISONS:
            for op, (one, _), (time, is_fixed) in (
                (node.op, *args),
                (_TURNED[node.op], *args[::-1]),
            ):
                if one == _TIME and is_fixed:
                    new = Name(clock_input(len(clocks)))
                    clock = clocks.setdefault((time, op in (">", "<=")), new)
                    return (clock if op[0] == ">" else Call("-", (Num(1), clock))), False
        if any(new is not old for (new, _), old in zip(args, node.args)):
            node = Call(node.op, tuple(new for new, _ in args))
        return node, all(is_fixed for _, is_fixed in args)

    needed = set(names(*expressions))
    for name, expr in reversed(list(scope.definitions.items())):
        needed.update(names(expr) if name in needed else ())
    for name, expr in scope.definitions.items():
        if name in needed:
            [(new, is_fixed)] = reduce_trees([expr], visit)
            meanings |= {name: new} if new is not expr or new == _TIME else {}
            fixed |= {name} if is_fixed else set()
    return [new for new, _ in reduce_trees(expressions, visit)], list(clocks)


def _size(expr: Expr) -> Expr:
    """The sum of the sizes of its terms."""
    terms, waiting = [], [expr]
    while waiting:
        node = waiting.pop()
        if is_call(node, "+", "-", "neg"):
            waiting += node.args
        else:
            terms.append(Call("abs", (node,)))
    total = terms[0]
    for term in terms[1:]:
        total = Call("+", (total, term))
    return total


def _algebraic(equations: Sequence[Algebraic], scope: Scope) -> AlgebraicStates:
    residuals = [equation.residual for equation in equations]
    plain, both = (
        _function(residuals, scope),
        _function([*residuals, *map(_size, residuals)], scope),
    )
    return AlgebraicStates(
        np.array([scope.states.index(equation.state) for equation in equations]),
        plain,
        lambda *at: both(*at).reshape(2, -1),
        np.array([equation.state in scope.guessed for equation in equations]),
    )
