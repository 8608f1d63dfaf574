"""The rates of a large system, with all terms of one form evaluated as one array.

Written out one by one, a hundred reactions and their derivatives take a minute to compile.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.equations import System
from hybridmodels.expressions import Call, Expr, Name, Num, reduce_tree, walk
from hybridmodels.expressions.evaluate import evaluate

_FEW = 16  # terms; so few run faster written out
Values = Callable[[Sequence[Expr], Any, Any, Mapping[str, Any]], list[Array]]
"""Evaluates expressions at a time, a state and inputs."""


def _terms(system: System) -> dict[Expr, dict[int, float]]:
    """Each distinct term of the rates, and its coefficient in the rate of each state."""
    found: dict[Expr, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for i, state in enumerate(system.states):
        waiting = [(system.rates[state], 1.0)]
        while waiting:
            expr, factor = waiting.pop()
            op, args = (expr.op, [*expr.args]) if isinstance(expr, Call) else ("", [])
            if op in ("+", "-", "neg"):
                waiting += [(arg, factor) for arg in args[:-1]]
                waiting.append((args[-1], factor if op == "+" else -factor))
            elif op == "*" and isinstance(args[0], Num):
                waiting.append((args[1], factor * args[0].value))
            else:
                found[expr][i] += factor
    return found


def _form(term: Expr, kind: Callable[[Expr], str]) -> tuple[Expr, list[Expr]]:
    """The term with numbered slots for its leaves, and those leaves. Literal powers stay."""
    if any(isinstance(node, Call) and node.op == "if" for node in walk(term)):
        return Name("other 0"), [term]  # whole, so that it guards the definitions that it uses
    leaves: list[Expr] = []

    def slot(node: Expr, form: Expr | None) -> Expr:
        if form is None:
            leaves.append(node)
        return form or Name(f"{kind(node)} {len(leaves) - 1}")

    def visit(node: Expr, forms: list[Expr | None]) -> Expr | None:
        if not isinstance(node, Call):
            return None
        if node.op == "^" and isinstance(node.args[1], Num):
            forms = [forms[0], node.args[1]]
        return Call(node.op, tuple(map(slot, node.args, forms)))

    return slot(term, reduce_tree(term, visit)), leaves


def grouped_field(system: System, values: Values) -> Callable[[Array, Array, Any], Array] | None:
    """The vector field, or None if the system is too small or too varied to gain."""
    terms, position = _terms(system), {name: i for i, name in enumerate(system.states)}
    steady = {*system.constants, *system.fixed}

    def kind(leaf: Expr) -> str:
        if isinstance(leaf, Name) and leaf.name not in steady:
            return "state" if leaf.name in position else "other"
        return "constant"

    groups: dict[Expr, list[tuple[Expr, list[Expr]]]] = defaultdict(list)
    for term in terms:
        form, leaves = _form(term, kind)
        groups[form].append((term, leaves))
    if len(terms) < max(_FEW, 2 * len(groups)):
        return None
    slots = {
        form: {node.name: [leaves[int(node.name.split()[1])] for _, leaves in members]
               for node in walk(form) if isinstance(node, Name)}
        for form, members in groups.items()
    }  # fmt: skip
    columns = {tuple(c): name.split()[0] for own in slots.values() for name, c in own.items()}
    # Constants are gathered once, outside the solver's loop.
    ready = {c: jnp.stack(values(c, 0.0, None, {})) for c, k in columns.items() if k == "constant"}
    others = list(dict.fromkeys(leaf for c, k in columns.items() if k == "other" for leaf in c))
    index, weights = _incidence([terms[t] for g in groups.values() for t, _ in g], len(position))

    def field(t: Array, y: Array, inputs: Mapping[str, Any]) -> Array:
        found = dict(zip(others, values(others, t, y, inputs)))

        def column(leaves: tuple[Any, ...]) -> Array:
            if columns[leaves] == "state":
                return y[np.array([position[leaf.name] for leaf in leaves])]
            return ready[leaves] if leaves in ready else jnp.stack([found[x] for x in leaves])

        rates = [
            jnp.broadcast_to(
                evaluate(form, {name: column(tuple(c)) for name, c in own.items()}),
                len(groups[form]),
            )
            for form, own in slots.items()
        ]
        padded = jnp.concatenate([*rates, np.zeros(1)])
        return sum((padded[i] * w for i, w in zip(index, weights)), jnp.zeros_like(y))

    return field


def _incidence(changes: list[dict[int, float]], states: int) -> tuple[np.ndarray, np.ndarray]:
    """A column for each state: the terms that change it, and by how much. Padded with a zero."""
    own: list[list[tuple[int, float]]] = [[] for _ in range(states)]
    for term, change in enumerate(changes):
        for state, coefficient in change.items():
            own[state].append((term, coefficient))
    width = max(map(len, own))
    table = np.array([pairs + [(len(changes), 0.0)] * (width - len(pairs)) for pairs in own]).T
    return table[0].astype(int), table[1]
