"""The rates of a large system, with all terms of one form evaluated as one array.

Written out one by one, a hundred reactions and their derivatives take a minute to compile.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.equations import System
from hybridmodels.expressions import Call, Expr, Name, Num, is_call, reduce_tree, walk
from hybridmodels.expressions.evaluate import evaluate_all

_FEW = 16  # terms; so few run faster written out
_Kind = Literal["constant", "state", "other"]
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


class _Slot(NamedTuple):
    """A leaf of a form, with what stands there in each of the form's terms."""

    kind: _Kind
    leaves: tuple[Expr, ...]


def _slot_name(place: int) -> str:
    return f"slot{place}"


def _form(term: Expr) -> tuple[Expr, list[Expr]]:
    """The term with numbered slots for its leaves, and those leaves.

    So `k1 * A` and `k2 * B` share the form `slot0 * slot1`. Literal exponents stay.
    """
    leaves: list[Expr] = []

    def slot(node: Expr, form: Expr | None) -> Expr:
        """The `form` of a node if it has one; else a new slot, with the node as its leaf."""
        if form is not None:
            return form
        leaves.append(node)
        return Name(_slot_name(len(leaves) - 1))

    def visit(node: Expr, forms: list[Expr | None]) -> Expr | None:
        """The form of a call, from the `forms` of its arguments; None for a leaf."""
        if not isinstance(node, Call):
            return None
        if node.op == "^" and isinstance(node.args[1], Num):
            forms = [forms[0], node.args[1]]
        return Call(node.op, tuple(map(slot, node.args, forms)))

    if any(is_call(node, "if") for node in walk(term)):
        return slot(term, None), leaves  # whole, so that it guards the definitions that it uses
    return slot(term, reduce_tree(term, visit)), leaves


class _Group(NamedTuple):
    """Terms of one form, whose leaves are of the same kind at each slot."""

    form: Expr
    terms: list[Expr]
    slots: list[_Slot]


def _groups(system: System, terms: Iterable[Expr]) -> list[_Group]:
    """Group the terms that differ only in their leaves, so that each group is one array operation.

    The leaves at one place must be all constants, all states, or all something else.
    """
    states, steady = set(system.states), {*system.constants, *system.fixed}

    def kind(leaf: Expr) -> _Kind:
        if isinstance(leaf, Num) or (isinstance(leaf, Name) and leaf.name in steady):
            return "constant"
        return "state" if isinstance(leaf, Name) and leaf.name in states else "other"

    alike: dict[tuple[Expr, tuple[_Kind, ...]], dict[Expr, list[Expr]]] = defaultdict(dict)
    for term in terms:
        form, leaves = _form(term)
        kinds: tuple[_Kind, ...] = tuple(kind(leaf) for leaf in leaves)
        alike[form, kinds][term] = leaves
    return [
        _Group(form, list(members), list(map(_Slot, kinds, zip(*members.values()))))
        for (form, kinds), members in alike.items()
    ]


def grouped_field(
    system: System, values: Values, reverse: bool = False
) -> Callable[[Array, Array, Any], Array] | None:
    """`(t, y, inputs) -> dy/dt`, with all terms of one form evaluated as one array.

    That compiles far faster. `values` evaluates expressions at a time, states and inputs. None if
    the system is too small or too varied to gain.
    """
    terms = _terms(system)
    groups = _groups(system, terms)
    if len(terms) < max(_FEW, 2 * len(groups)):
        return None
    position: dict[Expr, int] = {Name(name): i for i, name in enumerate(system.states)}
    slots = list(dict.fromkeys(slot for group in groups for slot in group.slots))
    # Constants are gathered once, outside the solver's loop.
    constant_columns = {
        s: jnp.stack(values(s.leaves, 0.0, None, {})) for s in slots if s.kind == "constant"
    }
    others = list(dict.fromkeys(leaf for s in slots if s.kind == "other" for leaf in s.leaves))
    changes = [terms[term] for group in groups for term in group.terms]
    index, weights = _incidence(changes, len(position))

    def field(t: Array, y: Array, inputs: Mapping[str, Any]) -> Array:
        """dy/dt: the value of every term, group by group, summed by the sparse stoichiometry."""
        found = dict(zip(others, values(others, t, y, inputs)))

        def column(slot: _Slot) -> Array:
            """The values that stand at this slot in each term of a group."""
            if slot.kind == "state":
                return y[np.array([position[leaf] for leaf in slot.leaves])]
            if slot.kind == "constant":
                return constant_columns[slot]
            return jnp.stack([found[leaf] for leaf in slot.leaves])

        def rates(group: _Group) -> Array:
            columns = {_slot_name(i): column(slot) for i, slot in enumerate(group.slots)}
            [terms] = evaluate_all([group.form], columns, reverse=reverse)
            return jnp.broadcast_to(terms, len(group.terms))

        padded = jnp.concatenate([*map(rates, groups), np.zeros(1)])
        return sum((padded[i] * w for i, w in zip(index, weights)), jnp.zeros_like(y))

    return field


def _incidence(changes: list[dict[int, float]], states: int) -> tuple[np.ndarray, np.ndarray]:
    """The sparse stoichiometry: which terms change each state, and by how much.

    `changes` has, for each term, its coefficient by the index of the state.
    Both arrays have a column for each state. Short columns are padded with a zero weight, on the
    term after the last.
    """
    own: list[list[tuple[int, float]]] = [[] for _ in range(states)]
    for term, change in enumerate(changes):
        for state, coefficient in change.items():
            own[state].append((term, coefficient))
    width = max(map(len, own))
    table = np.array([pairs + [(len(changes), 0.0)] * (width - len(pairs)) for pairs in own]).T
    return table[0].astype(int), table[1]
